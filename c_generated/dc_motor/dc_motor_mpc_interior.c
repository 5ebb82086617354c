/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The QP with path constraints, by Mehrotra's predictor-corrector interior-point method.
 *
 * Each soft inequality has two complementarity pairs, `bound` and `violation`, with
 *     sign * (row - limit) + bound.slack = violation.slack,    bound.multiplier + violation.multiplier = penalty.
 * Eliminating them leaves a gradient and a Hessian weight on the row, so a Newton step is one Riccati recursion. */
#include "dc_motor_mpc_problem.h"

/* Of an inequality's sensitivity: a dual regularisation, without which the weights exceed float32's precision. */
#define REGULARISATION 1e-5f
/* Of the cost: the initial complementarity gap of a warm start. */
#define WARM_GAP_FRACTION 0.003f
/* Of violation / sensitivity: the largest multiplier that a warm start expects for a new violation. */
#define WARM_MULTIPLIER_RATIO 1e3f

/* Visits the index j of each inequality that is enforced at stage k. */
#define FOR_EACH_INEQUALITY(j, k) \
    DC_MOTOR_UNROLL(8) for (int j = 0; j < DC_MOTOR_MPC_INEQUALITY_COUNT; j++) if (is_enforced(&dc_motor_inequalities[j], k))

DC_MOTOR_INLINE float get_complementarity(const dc_motor_mpc_pair_t *pair) { return pair->slack * pair->multiplier; }

void dc_motor_mpc_linearise_barrier(dc_motor_mpc_solver_t *solver, const dc_motor_mpc_stage_t *stage, int k, const float *z,
                              float *multipliers, float *weights)
{
    dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
    float violations[DC_MOTOR_MPC_INEQUALITY_COUNT];
    dc_motor_compute_linear_violations(z, stage, solver->output_model[k], violations);
    FOR_EACH_ROW(i) {
        weights[i] = 0.0f;
        multipliers[i] = 0.0f;
    }
    FOR_EACH_INEQUALITY(j, k) {
        const dc_motor_inequality_t *const inequality = &dc_motor_inequalities[j];
        float inverse_weight = barrier->bound[j].slack / barrier->bound[j].multiplier;
        if (j >= HARD_COUNT) {
            const dc_motor_mpc_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
            inverse_weight += violation->slack / violation->multiplier + REGULARISATION * inequality->sensitivity;
        }
        barrier->weight[j] = 1.0f / inverse_weight;
        barrier->multiplier_step[j] = barrier->weight[j] * violations[j];
        weights[inequality->row] += barrier->weight[j];
        multipliers[inequality->row] += inequality->sign * (barrier->bound[j].multiplier + barrier->multiplier_step[j]);
    }
}

void dc_motor_mpc_add_barrier_multipliers(const dc_motor_mpc_solver_t *solver, int k, float *multipliers)
{
    FOR_EACH_INEQUALITY(j, k) {
        multipliers[dc_motor_inequalities[j].row] += dc_motor_inequalities[j].sign * solver->barrier[k].bound[j].multiplier;
    }
}

void dc_motor_mpc_shift_barrier(dc_motor_mpc_solver_t *solver, const float *fractions)
{
    for (int j = 0; j < DC_MOTOR_MPC_INEQUALITY_COUNT; j++) {
        for (int k = dc_motor_inequalities[j].first_stage; k < dc_motor_inequalities[j].last_stage; k++) {
            float *const multiplier = &solver->barrier[k].bound[j].multiplier;
            const float next = solver->barrier[k + 1].bound[j].multiplier;
            *multiplier = fractions ? dc_motor_fma(fractions[k], next - *multiplier, *multiplier) : next;
        }
    }
}

/* Returns the penalty cost of a trajectory, or with `is_warm` the part that the previous multipliers do not cover. */
static float compute_penalty_cost(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory, bool is_warm)
{
    const dc_motor_mpc_solver_t *const solver = context->solver;
    float cost = 0.0f;
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        float violations[DC_MOTOR_MPC_INEQUALITY_COUNT];
        dc_motor_compute_linear_violations(trajectory->z[k], &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const dc_motor_inequality_t *const inequality = &dc_motor_inequalities[j];
            if (j >= HARD_COUNT && violations[j] > 0.0f) {
                float multiplier = inequality->penalty;
                if (is_warm) {
                    const float maximum = WARM_MULTIPLIER_RATIO * violations[j] / inequality->sensitivity;
                    multiplier = dc_motor_clamp(multiplier - solver->barrier[k].bound[j].multiplier, 0.0f, maximum);
                }
                cost += violations[j] * multiplier;
            }
        }
    }
    return cost;
}

/* Sets every pair near the complementarity `mu`. With `is_warm`, it keeps the previous multipliers. */
static void init_barrier(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory, float mu, bool is_warm)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
        float violations[DC_MOTOR_MPC_INEQUALITY_COUNT];
        dc_motor_compute_linear_violations(trajectory->z[k], &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const float penalty = dc_motor_inequalities[j].penalty;
            const float distance = violations[j];
            const float min_slack = 0.3f * sqrtf(mu * dc_motor_inequalities[j].sensitivity);
            dc_motor_mpc_pair_t *const bound = &barrier->bound[j];
            bound->multiplier = dc_motor_max(mu / dc_motor_max(-distance, min_slack), is_warm ? bound->multiplier : 0.0f);
            if (j >= HARD_COUNT) {
                dc_motor_mpc_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                const float min_multiplier = dc_motor_min(mu / dc_motor_max(distance, min_slack), 0.5f * penalty);
                violation->multiplier = dc_motor_max(penalty - bound->multiplier, min_multiplier);
                bound->multiplier = dc_motor_min(bound->multiplier, penalty - min_multiplier);
                const float expected_violation = bound->multiplier > violation->multiplier ? distance : 0.0f;
                violation->slack = dc_motor_max(mu / violation->multiplier, expected_violation);
            }
            bound->slack = dc_motor_max(-distance, mu / bound->multiplier);
        }
    }
}

/* The forward sweep. It sets the primal direction, or adds to it for the corrector, and adds to the dual one. */
static void compute_direction(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *defects, bool is_corrector)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    float step[DC_MOTOR_MPC_NZ];
    FOR_EACH_VARIABLE(i) { step[i] = 0.0f; }
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
        float *const direction = solver->direction.z[k];
        float row_steps[DC_MOTOR_MPC_ROW_COUNT];
        float next_step[DC_MOTOR_MPC_NX];
        if (k < DC_MOTOR_MPC_HORIZON) {
            FOR_EACH_INPUT(i) {
                step[i] = solver->policy[k].feedforward[i];
                FOR_EACH_STATE(j) { step[i] = dc_motor_fma(solver->policy[k].gain[i][j], step[DC_MOTOR_MPC_NU + j], step[i]); }
            }
        }
        FOR_EACH_VARIABLE(i) { direction[i] = is_corrector ? direction[i] + step[i] : step[i]; }
        dc_motor_compute_row_steps(step, &stage, solver->output_model[k], row_steps);
        FOR_EACH_INEQUALITY(j, k) {
            const float violation_step = dc_motor_inequalities[j].sign * row_steps[dc_motor_inequalities[j].row];
            barrier->multiplier_step[j] = dc_motor_fma(barrier->weight[j], violation_step, barrier->multiplier_step[j]);
        }
        if (k < DC_MOTOR_MPC_HORIZON) {
            dc_motor_propagate_step(&stage, solver->jacobian[k], step, next_step);
            FOR_EACH_STATE(i) {
                step[DC_MOTOR_MPC_NU + i] = defects ? next_step[i] + defects->z[k + 1][DC_MOTOR_MPC_NU + i] : next_step[i];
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
DC_MOTOR_INLINE void predict_pair(dc_motor_mpc_pair_t *pair, float multiplier_step, prediction_t *prediction)
{
    const float ratio = multiplier_step / pair->multiplier;
    prediction->max_decrease = dc_motor_max(prediction->max_decrease, fabsf(ratio + 0.5f) + 0.5f);
    prediction->gap += get_complementarity(pair);
    pair->target = get_complementarity(pair) * dc_motor_fma(ratio, ratio, ratio);
    prediction->second_order_sum += pair->target;
}

/* Sets each pair's complementarity target from the predictor's progress, and the corrector's feedforward terms.
 * Mehrotra's heuristic can cycle, so `is_safeguarded` selects a fixed centring parameter and no second-order term. */
static void prepare_corrector(const dc_motor_context_t *context, float min_mu, bool is_safeguarded)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    prediction_t prediction = {1.0f, 0.0f, 0.0f};
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
        FOR_EACH_INEQUALITY(j, k) {
            predict_pair(&barrier->bound[j], barrier->multiplier_step[j], &prediction);
            if (j >= HARD_COUNT) {
                predict_pair(&barrier->violation[j - HARD_COUNT], -barrier->multiplier_step[j], &prediction);
            }
        }
    }
    const float max_length = 1.0f / prediction.max_decrease;
    const float second_order = max_length * max_length * prediction.second_order_sum / prediction.gap;
    const float gap_ratio = dc_motor_clamp(1.0f - max_length - second_order, 0.0f, 1.0f);
    const float centring = is_safeguarded ? 0.3f : gap_ratio * gap_ratio * gap_ratio;
    const float mu = dc_motor_max(centring * prediction.gap / DC_MOTOR_MPC_PAIR_COUNT, min_mu);

    float gradient[DC_MOTOR_MPC_NZ];
    FOR_EACH_VARIABLE(i) { gradient[i] = 0.0f; }
    for (int k = DC_MOTOR_MPC_HORIZON; k >= 0; k--) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
        float multipliers[DC_MOTOR_MPC_ROW_COUNT];
        float costate[DC_MOTOR_MPC_NX];
        FOR_EACH_ROW(i) { multipliers[i] = 0.0f; }
        FOR_EACH_INEQUALITY(j, k) {
            dc_motor_mpc_pair_t *const bound = &barrier->bound[j];
            bound->target = is_safeguarded ? mu : bound->target + mu;
            float margin = bound->target / bound->multiplier;
            if (j >= HARD_COUNT) {
                dc_motor_mpc_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                violation->target = is_safeguarded ? mu : violation->target + mu;
                margin -= violation->target / violation->multiplier;
            }
            const float correction = barrier->weight[j] * margin;
            barrier->multiplier_step[j] += correction;
            multipliers[dc_motor_inequalities[j].row] += dc_motor_inequalities[j].sign * correction;
        }
        if (k < DC_MOTOR_MPC_HORIZON) {
            dc_motor_copy(costate, gradient + DC_MOTOR_MPC_NU, DC_MOTOR_MPC_NX);
            dc_motor_pull_back_gradient(&stage, solver->jacobian[k], costate, gradient);
        }
        dc_motor_add_row_gradients(&stage, solver->output_model[k], multipliers, gradient);
        if (k < DC_MOTOR_MPC_HORIZON) {
            dc_motor_mpc_solve_input_step(&barrier->factor, gradient, solver->policy[k].feedforward);
            add_feedback_gradient(&solver->policy[k], gradient);
        }
    }
}

/* Replaces the pair's `target` by the step of its slack. Returns `max_decrease`, updated with this pair. */
DC_MOTOR_INLINE float compute_slack_step(dc_motor_mpc_pair_t *pair, float multiplier_step, float max_decrease)
{
    const float inverse = 1.0f / get_complementarity(pair);
    const float multiplier_ratio = multiplier_step * pair->slack * inverse;
    const float slack_ratio = dc_motor_fma(pair->target, inverse, -1.0f - multiplier_ratio);
    pair->target = slack_ratio * pair->slack;
    return dc_motor_max(max_decrease, -dc_motor_min(multiplier_ratio, slack_ratio));
}

/* Returns the new complementarity product. */
DC_MOTOR_INLINE float update_pair(dc_motor_mpc_pair_t *pair, float multiplier_step, float length)
{
    pair->multiplier = dc_motor_fma(length, multiplier_step, pair->multiplier);
    pair->slack = dc_motor_fma(length, pair->target, pair->slack);
    return get_complementarity(pair);
}

/* The fraction-to-the-boundary rule. */
static float compute_interior_step_length(dc_motor_mpc_solver_t *solver)
{
    float max_decrease = 0.5f;
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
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
    return dc_motor_min(max_length * (0.9f + 0.095f * dc_motor_min(max_length, 1.0f)), 1.0f);
}

typedef struct {
    float duality_gap; /* bounds the cost that is due to the barrier and to unmet inequalities */
    float penalty_cost;
    bool has_active_constraints;
} progress_t;

static progress_t take_step(const dc_motor_context_t *context, float length, dc_motor_mpc_trajectory_t *trajectory)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    progress_t progress = {0.0f, 0.0f, false};
    for (int k = 0; k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        dc_motor_mpc_barrier_t *const barrier = &solver->barrier[k];
        float *const z = trajectory->z[k];
        float violations[DC_MOTOR_MPC_INEQUALITY_COUNT];
        FOR_EACH_VARIABLE(i) { z[i] = dc_motor_fma(length, solver->direction.z[k][i], z[i]); }
        dc_motor_compute_linear_violations(z, &stage, solver->output_model[k], violations);
        FOR_EACH_INEQUALITY(j, k) {
            const dc_motor_inequality_t *const inequality = &dc_motor_inequalities[j];
            dc_motor_mpc_pair_t *const bound = &barrier->bound[j];
            progress.duality_gap += update_pair(bound, barrier->multiplier_step[j], length);
            if (j >= HARD_COUNT) {
                dc_motor_mpc_pair_t *const violation = &barrier->violation[j - HARD_COUNT];
                progress.duality_gap += update_pair(violation, -barrier->multiplier_step[j], length);
                /* The regularisation leaves a primal residual of either sign. */
                const float residual = violations[j] - violation->slack;
                const float rounding = 4.0f * FLT_EPSILON * inequality->size;
                progress.duality_gap += dc_motor_max(residual - rounding, 0.0f) * violation->multiplier;
                progress.duality_gap += dc_motor_max(-residual - bound->slack - rounding, 0.0f) * bound->multiplier;
                progress.penalty_cost += violation->slack * inequality->penalty;
                progress.has_active_constraints |= bound->multiplier * inequality->sensitivity > bound->slack;
            }
        }
    }
    return progress;
}

dc_motor_qp_status_t dc_motor_mpc_solve_interior_qp(dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *start,
                                        dc_motor_mpc_trajectory_t *defects, uint32_t iteration_limit)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    dc_motor_mpc_trajectory_t *const trajectory = context->qp_solution;
    const bool is_warm = solver->has_active_constraints;
    solver->qp_method = DC_MOTOR_MPC_QP_INTERIOR;
    for (int k = 0; trajectory != start && k <= DC_MOTOR_MPC_HORIZON; k++) {
        FOR_EACH_VARIABLE(i) { trajectory->z[k][i] = start->z[k][i]; }
    }
    context->cost = dc_motor_mpc_compute_cost(context, trajectory);
    float cost_scale = fabsf(context->cost) + dc_motor_mpc_compute_cost_tolerance(context, 0.0f);
    float residual_fraction = 1.0f;
    float previous_gap = INFINITY;
    bool is_safeguarded = false;
    const float penalty_cost = compute_penalty_cost(context, trajectory, is_warm);
    const float initial_gap = (is_warm ? WARM_GAP_FRACTION * cost_scale : cost_scale) + penalty_cost;
    init_barrier(context, trajectory, initial_gap / DC_MOTOR_MPC_PAIR_COUNT, is_warm);
    do {
        dc_motor_mpc_sweep_riccati(context, trajectory, defects, true);
        compute_direction(context, defects, false);
        const float min_mu = 0.01f * dc_motor_mpc_compute_cost_tolerance(context, context->cost) / DC_MOTOR_MPC_PAIR_COUNT;
        prepare_corrector(context, min_mu, is_safeguarded);
        compute_direction(context, NULL, true);
        const float length = compute_interior_step_length(solver);
        const progress_t progress = take_step(context, length, trajectory);
        solver->iterations++;
        solver->has_active_constraints = progress.has_active_constraints;
        context->penalty_cost = progress.penalty_cost;
        for (int k = 1; defects && k <= DC_MOTOR_MPC_HORIZON; k++) {
            FOR_EACH_STATE(i) { defects->z[k][DC_MOTOR_MPC_NU + i] *= 1.0f - length; }
        }
        /* All residuals shrink by the same factor, and their cost is proportional to its square. */
        residual_fraction *= 1.0f - length;
        context->cost = dc_motor_mpc_compute_cost(context, trajectory);
        cost_scale = dc_motor_max(cost_scale, fabsf(context->cost));
        const float tolerance =
            dc_motor_mpc_compute_cost_tolerance(context, context->cost) + REGULARISATION * progress.penalty_cost;
        if (progress.duality_gap + residual_fraction * residual_fraction * cost_scale <= tolerance) {
            return QP_SOLVED;
        }
        is_safeguarded = !is_safeguarded && progress.duality_gap > previous_gap;
        previous_gap = progress.duality_gap;
    } while (solver->iterations < iteration_limit && dc_motor_is_finite(context->cost)
             && consume_budget(solver, DC_MOTOR_MPC_INTERIOR_CYCLES));
    return QP_LIMIT_REACHED;
}
