/* The QP with path constraints, by Mehrotra's predictor-corrector interior-point method.
 *
 * Each soft inequality has two complementarity pairs, `bound` and `violation`, with
 *     sign * (row - limit) + bound.slack = violation.slack,    bound.multiplier + violation.multiplier = penalty.
 * Eliminating them leaves a gradient and a Hessian weight on the row, so a Newton step is one Riccati recursion. */
#include "lw_ocp_problem.h"

/* Of an inequality's sensitivity: a dual regularisation, without which the weights exceed float32's precision. */
#define REGULARISATION 1e-5f
/* Of the cost: the initial complementarity gap of a warm start. */
#define WARM_GAP_FRACTION 0.003f
/* Of violation / sensitivity: the largest multiplier that a warm start expects for a new violation. */
#define WARM_MULTIPLIER_RATIO 1e3f

/* Visits the index j of each inequality that is enforced at stage k. */
#define FOR_EACH_INEQUALITY(j, k) \
    LW_UNROLL(8) for (int j = 0; j < LW_OCP_INEQUALITY_COUNT; j++) if (is_enforced(&lw_inequalities[j], k))

LW_INLINE float get_complementarity(const lw_ocp_pair_t *pair) { return pair->slack * pair->multiplier; }

void lw_ocp_linearise_barrier(lw_ocp_solver_t *solver, const lw_ocp_stage_t *stage, int k, const float *z,
                              float *multipliers, float *weights)
{
    lw_ocp_barrier_t *const barrier = &solver->barrier[k];
    float violations[LW_OCP_INEQUALITY_COUNT];
    lw_compute_linear_violations(z, stage, solver->output_model[k], violations);
    FOR_EACH_ROW(i) {
        weights[i] = 0.0f;
        multipliers[i] = 0.0f;
    }
    FOR_EACH_INEQUALITY(j, k) {
        const lw_inequality_t *const inequality = &lw_inequalities[j];
        float inverse_weight = barrier->bound[j].slack / barrier->bound[j].multiplier;
        if (j >= HARD_COUNT) {
            const lw_ocp_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
            inverse_weight += violation->slack / violation->multiplier + REGULARISATION * inequality->sensitivity;
        }
        barrier->weight[j] = 1.0f / inverse_weight;
        barrier->multiplier_step[j] = barrier->weight[j] * violations[j];
        weights[inequality->row] += barrier->weight[j];
        multipliers[inequality->row] += inequality->sign * (barrier->bound[j].multiplier + barrier->multiplier_step[j]);
    }
}

void lw_ocp_add_barrier_multipliers(const lw_ocp_solver_t *solver, int k, float *multipliers)
{
    FOR_EACH_INEQUALITY(j, k) {
        multipliers[lw_inequalities[j].row] += lw_inequalities[j].sign * solver->barrier[k].bound[j].multiplier;
    }
}

void lw_ocp_shift_barrier(lw_ocp_solver_t *solver, const float *fractions)
{
    for (int j = 0; j < LW_OCP_INEQUALITY_COUNT; j++) {
        for (int k = lw_inequalities[j].first_stage; k < lw_inequalities[j].last_stage; k++) {
            float *const multiplier = &solver->barrier[k].bound[j].multiplier;
            const float next = solver->barrier[k + 1].bound[j].multiplier;
            *multiplier = fractions ? lw_fma(fractions[k], next - *multiplier, *multiplier) : next;
        }
    }
}

/* Returns the penalty cost of a trajectory, or with `is_warm` the part that the previous multipliers do not cover. */
static float compute_penalty_cost(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory, bool is_warm)
{
    const lw_ocp_solver_t *const solver = context->solver;
    float cost = 0.0f;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        float violations[LW_OCP_INEQUALITY_COUNT];
        lw_compute_linear_violations(trajectory->z[k], &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const lw_inequality_t *const inequality = &lw_inequalities[j];
            if (j >= HARD_COUNT && violations[j] > 0.0f) {
                float multiplier = inequality->penalty;
                if (is_warm) {
                    const float maximum = WARM_MULTIPLIER_RATIO * violations[j] / inequality->sensitivity;
                    multiplier = lw_clamp(multiplier - solver->barrier[k].bound[j].multiplier, 0.0f, maximum);
                }
                cost += violations[j] * multiplier;
            }
        }
    }
    return cost;
}

/* Sets every pair near the complementarity `mu`. With `is_warm`, it keeps the previous multipliers. */
static void init_barrier(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory, float mu, bool is_warm)
{
    lw_ocp_solver_t *const solver = context->solver;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        float violations[LW_OCP_INEQUALITY_COUNT];
        lw_compute_linear_violations(trajectory->z[k], &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const float penalty = lw_inequalities[j].penalty;
            const float distance = violations[j];
            const float min_slack = 0.3f * sqrtf(mu * lw_inequalities[j].sensitivity);
            lw_ocp_pair_t *const bound = &barrier->bound[j];
            bound->multiplier = lw_max(mu / lw_max(-distance, min_slack), is_warm ? bound->multiplier : 0.0f);
            if (j >= HARD_COUNT) {
                lw_ocp_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                const float min_multiplier = lw_min(mu / lw_max(distance, min_slack), 0.5f * penalty);
                violation->multiplier = lw_max(penalty - bound->multiplier, min_multiplier);
                bound->multiplier = lw_min(bound->multiplier, penalty - min_multiplier);
                const float expected_violation = bound->multiplier > violation->multiplier ? distance : 0.0f;
                violation->slack = lw_max(mu / violation->multiplier, expected_violation);
            }
            bound->slack = lw_max(-distance, mu / bound->multiplier);
        }
    }
}

/* The forward sweep. It sets the primal direction, or adds to it for the corrector, and adds to the dual one. */
static void compute_direction(const lw_context_t *context, const lw_ocp_trajectory_t *defects, bool is_corrector)
{
    lw_ocp_solver_t *const solver = context->solver;
    float step[LW_OCP_NZ];
    FOR_EACH_VARIABLE(i) { step[i] = 0.0f; }
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        float *const direction = solver->direction.z[k];
        float row_steps[LW_OCP_ROW_COUNT];
        float next_step[LW_OCP_NX];
        if (k < LW_OCP_HORIZON) {
            FOR_EACH_INPUT(i) {
                step[i] = solver->policy[k].feedforward[i];
                FOR_EACH_STATE(j) { step[i] = lw_fma(solver->policy[k].gain[i][j], step[LW_OCP_NU + j], step[i]); }
            }
        }
        FOR_EACH_VARIABLE(i) { direction[i] = is_corrector ? direction[i] + step[i] : step[i]; }
        lw_compute_row_steps(step, &stage, solver->output_model[k], row_steps);
        FOR_EACH_INEQUALITY(j, k) {
            const float violation_step = lw_inequalities[j].sign * row_steps[lw_inequalities[j].row];
            barrier->multiplier_step[j] = lw_fma(barrier->weight[j], violation_step, barrier->multiplier_step[j]);
        }
        if (k < LW_OCP_HORIZON) {
            lw_propagate_step(&stage, solver->jacobian[k], step, next_step);
            FOR_EACH_STATE(i) {
                step[LW_OCP_NU + i] = defects ? next_step[i] + defects->z[k + 1][LW_OCP_NU + i] : next_step[i];
            }
        }
    }
}

typedef struct {
    float max_decrease;     /* of any slack or multiplier, as a fraction of its value */
    float gap;              /* the sum of the complementarity products */
    float second_order_sum; /* of their second-order changes */
} prediction_t;

/* Adds a pair to the prediction, and stores its second-order change under the predictor step in `target`. */
LW_INLINE void predict_pair(lw_ocp_pair_t *pair, float multiplier_step, prediction_t *prediction)
{
    const float ratio = multiplier_step / pair->multiplier;
    prediction->max_decrease = lw_max(prediction->max_decrease, fabsf(ratio + 0.5f) + 0.5f);
    prediction->gap += get_complementarity(pair);
    pair->target = get_complementarity(pair) * lw_fma(ratio, ratio, ratio);
    prediction->second_order_sum += pair->target;
}

/* Sets each pair's complementarity target from the predictor's progress, and the corrector's feedforward terms.
 * Mehrotra's heuristic can cycle, so `is_safeguarded` selects a fixed centring parameter and no second-order term. */
static void prepare_corrector(const lw_context_t *context, float min_mu, bool is_safeguarded)
{
    lw_ocp_solver_t *const solver = context->solver;
    prediction_t prediction = {1.0f, 0.0f, 0.0f};
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        FOR_EACH_INEQUALITY(j, k) {
            predict_pair(&barrier->bound[j], barrier->multiplier_step[j], &prediction);
            if (j >= HARD_COUNT) {
                predict_pair(&barrier->violation[j - HARD_COUNT], -barrier->multiplier_step[j], &prediction);
            }
        }
    }
    const float max_length = 1.0f / prediction.max_decrease;
    const float second_order = max_length * max_length * prediction.second_order_sum / prediction.gap;
    const float gap_ratio = lw_clamp(1.0f - max_length - second_order, 0.0f, 1.0f);
    const float centring = is_safeguarded ? 0.3f : gap_ratio * gap_ratio * gap_ratio;
    const float mu = lw_max(centring * prediction.gap / LW_OCP_PAIR_COUNT, min_mu);

    float gradient[LW_OCP_NZ];
    FOR_EACH_VARIABLE(i) { gradient[i] = 0.0f; }
    for (int k = LW_OCP_HORIZON; k >= 0; k--) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        float multipliers[LW_OCP_ROW_COUNT];
        float costate[LW_OCP_NX];
        FOR_EACH_ROW(i) { multipliers[i] = 0.0f; }
        FOR_EACH_INEQUALITY(j, k) {
            lw_ocp_pair_t *const bound = &barrier->bound[j];
            bound->target = is_safeguarded ? mu : bound->target + mu;
            float margin = bound->target / bound->multiplier;
            if (j >= HARD_COUNT) {
                lw_ocp_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                violation->target = is_safeguarded ? mu : violation->target + mu;
                margin -= violation->target / violation->multiplier;
            }
            const float correction = barrier->weight[j] * margin;
            barrier->multiplier_step[j] += correction;
            multipliers[lw_inequalities[j].row] += lw_inequalities[j].sign * correction;
        }
        if (k < LW_OCP_HORIZON) {
            lw_copy(costate, gradient + LW_OCP_NU, LW_OCP_NX);
            lw_pull_back_gradient(&stage, solver->jacobian[k], costate, gradient);
        }
        lw_add_row_gradients(&stage, solver->output_model[k], multipliers, gradient);
        if (k < LW_OCP_HORIZON) {
            lw_ocp_solve_input_step(&barrier->factor, gradient, solver->policy[k].feedforward);
            add_feedback_gradient(&solver->policy[k], gradient);
        }
    }
}

/* Replaces the pair's `target` by the step of its slack. Returns `max_decrease`, updated with this pair. */
LW_INLINE float compute_slack_step(lw_ocp_pair_t *pair, float multiplier_step, float max_decrease)
{
    const float inverse = 1.0f / get_complementarity(pair);
    const float multiplier_ratio = multiplier_step * pair->slack * inverse;
    const float slack_ratio = lw_fma(pair->target, inverse, -1.0f - multiplier_ratio);
    pair->target = slack_ratio * pair->slack;
    return lw_max(max_decrease, -lw_min(multiplier_ratio, slack_ratio));
}

/* Returns the new complementarity product. */
LW_INLINE float update_pair(lw_ocp_pair_t *pair, float multiplier_step, float length)
{
    pair->multiplier = lw_fma(length, multiplier_step, pair->multiplier);
    pair->slack = lw_fma(length, pair->target, pair->slack);
    return get_complementarity(pair);
}

/* The fraction-to-the-boundary rule. */
static float compute_interior_step_length(lw_ocp_solver_t *solver)
{
    float max_decrease = 0.5f;
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        FOR_EACH_INEQUALITY(j, k) {
            const float multiplier_step = barrier->multiplier_step[j];
            max_decrease = compute_slack_step(&barrier->bound[j], multiplier_step, max_decrease);
            if (j >= HARD_COUNT) {
                max_decrease = compute_slack_step(&barrier->violation[j - HARD_COUNT], -multiplier_step, max_decrease);
            }
        }
    }
    /* A shorter step stays further from the boundary, or the next would be shorter still. */
    const float max_length = 1.0f / max_decrease;
    return lw_min(max_length * (0.9f + 0.095f * lw_min(max_length, 1.0f)), 1.0f);
}

typedef struct {
    float duality_gap; /* bounds the cost that is due to the barrier and to unmet inequalities */
    float penalty_cost;
    bool has_active_constraints;
} progress_t;

static progress_t take_step(const lw_context_t *context, float length, lw_ocp_trajectory_t *trajectory)
{
    lw_ocp_solver_t *const solver = context->solver;
    progress_t progress = {0.0f, 0.0f, false};
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        lw_ocp_barrier_t *const barrier = &solver->barrier[k];
        float *const z = trajectory->z[k];
        float violations[LW_OCP_INEQUALITY_COUNT];
        FOR_EACH_VARIABLE(i) { z[i] = lw_fma(length, solver->direction.z[k][i], z[i]); }
        lw_compute_linear_violations(z, &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const lw_inequality_t *const inequality = &lw_inequalities[j];
            lw_ocp_pair_t *const bound = &barrier->bound[j];
            progress.duality_gap += update_pair(bound, barrier->multiplier_step[j], length);
            if (j >= HARD_COUNT) {
                lw_ocp_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                progress.duality_gap += update_pair(violation, -barrier->multiplier_step[j], length);
                /* The regularisation leaves a primal residual of either sign. */
                const float residual = violations[j] - violation->slack;
                const float rounding = 4.0f * FLT_EPSILON * inequality->size;
                progress.duality_gap += lw_max(residual - rounding, 0.0f) * violation->multiplier;
                progress.duality_gap += lw_max(-residual - bound->slack - rounding, 0.0f) * bound->multiplier;
                progress.penalty_cost += violation->slack * inequality->penalty;
                progress.has_active_constraints |= bound->multiplier * inequality->sensitivity > bound->slack;
            }
        }
    }
    return progress;
}

lw_qp_status_t lw_ocp_solve_interior_qp(lw_context_t *context, const lw_ocp_trajectory_t *start,
                                        lw_ocp_trajectory_t *defects, uint32_t iteration_limit)
{
    lw_ocp_solver_t *const solver = context->solver;
    lw_ocp_trajectory_t *const trajectory = context->qp_solution;
    const bool is_warm = solver->has_active_constraints;
    solver->qp_method = LW_OCP_QP_INTERIOR;
    for (int k = 0; trajectory != start && k <= LW_OCP_HORIZON; k++) {
        FOR_EACH_VARIABLE(i) { trajectory->z[k][i] = start->z[k][i]; }
    }
    context->cost = lw_ocp_compute_cost(context, trajectory);
    float cost_scale = fabsf(context->cost) + lw_ocp_compute_cost_tolerance(context, 0.0f);
    float residual_fraction = 1.0f;
    float previous_gap = INFINITY;
    bool is_safeguarded = false;
    const float penalty_cost = compute_penalty_cost(context, trajectory, is_warm);
    const float initial_gap = (is_warm ? WARM_GAP_FRACTION * cost_scale : cost_scale) + penalty_cost;
    init_barrier(context, trajectory, initial_gap / LW_OCP_PAIR_COUNT, is_warm);
    do {
        lw_ocp_sweep_riccati(context, trajectory, defects, true);
        compute_direction(context, defects, false);
        const float min_mu = 0.01f * lw_ocp_compute_cost_tolerance(context, context->cost) / LW_OCP_PAIR_COUNT;
        prepare_corrector(context, min_mu, is_safeguarded);
        compute_direction(context, NULL, true);
        const float length = compute_interior_step_length(solver);
        const progress_t progress = take_step(context, length, trajectory);
        solver->iterations++;
        solver->has_active_constraints = progress.has_active_constraints;
        context->penalty_cost = progress.penalty_cost;
        for (int k = 1; defects && k <= LW_OCP_HORIZON; k++) {
            FOR_EACH_STATE(i) { defects->z[k][LW_OCP_NU + i] *= 1.0f - length; }
        }
        /* All residuals shrink by the same factor, and their cost is proportional to its square. */
        residual_fraction *= 1.0f - length;
        context->cost = lw_ocp_compute_cost(context, trajectory);
        cost_scale = lw_max(cost_scale, fabsf(context->cost));
        const float tolerance =
            lw_ocp_compute_cost_tolerance(context, context->cost) + REGULARISATION * progress.penalty_cost;
        if (progress.duality_gap + residual_fraction * residual_fraction * cost_scale <= tolerance) {
            return QP_SOLVED;
        }
        is_safeguarded = !is_safeguarded && progress.duality_gap > previous_gap;
        previous_gap = progress.duality_gap;
    } while (solver->iterations < iteration_limit && lw_is_finite(context->cost)
             && consume_budget(solver, LW_OCP_INTERIOR_CYCLES));
    return QP_LIMIT_REACHED;
}
