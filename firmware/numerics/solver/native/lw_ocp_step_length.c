/* Step length selection for the SQP iteration. The step is shortened when the costate-weighted linearisation error
 * exceeds MAX_ERROR_RATIO times the predicted reduction of the Lagrangian, or `trust` times the cost. */
#include "lw_ocp_problem.h"

#define MAX_ERROR_RATIO 0.3f
#define VIOLATION_WEIGHT 100.0f /* of the cost of unpredicted violations, in the convergence test */
#define MIN_LENGTH_RATIO 0.1f   /* for a shorter step, the quadratic error model is evaluated again */
#define STALL_RATIO 10.0f       /* of the cost tolerance: a smaller predicted reduction may count as stalled */
#define COST_JUMP_RATIO 100.0f  /* of the previous cost: a larger cost indicates a new reference */

/* Sets the interior-point method's multipliers at stage k, or zeros if no path constraint is active. */
static void get_row_multipliers(const lw_ocp_solver_t *solver, int k, float *multipliers)
{
    FOR_EACH_ROW(i) { multipliers[i] = 0.0f; }
#if LW_OCP_NC > 0
    if (solver->has_active_constraints) {
        lw_ocp_add_barrier_multipliers(solver, k, multipliers);
    }
#else
    (void)solver, (void)k;
#endif
}

float lw_ocp_compute_costates(const lw_context_t *context, lw_ocp_multipliers_t *all_multipliers)
{
    const lw_ocp_solver_t *const solver = context->solver;
    float reduction = 0.0f;
    for (int k = LW_OCP_HORIZON; k >= 0; k--) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        const float *const z = context->qp_solution->z[k];
        float step[LW_OCP_NZ];
        float multipliers[LW_OCP_ROW_COUNT];
        float gradient[LW_OCP_NZ];
        FOR_EACH_VARIABLE(i) { step[i] = z[i] - context->iterate->z[k][i]; }
        get_row_multipliers(solver, k, multipliers);
        if (k == LW_OCP_HORIZON) {
            FOR_EACH_VARIABLE(i) { gradient[i] = 0.0f; }
            reduction += lw_add_terminal_gradient(z, &stage, solver->output_model[k], step, gradient);
        } else {
            lw_pull_back_gradient(&stage, solver->jacobian[k], context->scratch->z[k + 1] + LW_OCP_NU, gradient);
            reduction += lw_add_stage_gradient(z, &stage, solver->output_model[k], step, gradient);
        }
        if (LW_OCP_NC > 0) {
            lw_add_row_gradients(&stage, solver->output_model[k], multipliers, gradient);
        }
        if (k < LW_OCP_HORIZON) {
            FOR_EACH_INPUT(i) {
                if (solver->policy[k].bound_excess[i] != 0.0f) {
                    multipliers[i] = -gradient[i];
                    gradient[i] = 0.0f;
                }
                reduction += lw_max(multipliers[i] * step[i], 0.0f);
            }
            /* The free inputs' gradient is only rounding error, but an unstable model would amplify it if omitted. */
            add_feedback_gradient(&solver->policy[k], gradient);
        }
        lw_copy(context->scratch->z[k] + LW_OCP_NU, gradient + LW_OCP_NU, LW_OCP_NX);
        if (all_multipliers) {
            lw_copy(all_multipliers->rows[k], multipliers, LW_OCP_ROW_COUNT);
        }
    }
    return reduction;
}

/* The linearisation error, as a cost. */
typedef struct {
    float signed_sum;     /* over the stages */
    float absolute_sum;
    float violation_cost; /* of removing the violations that the linearised constraints did not predict */
} linearisation_error_t;

static float compute_unpredicted_violation_cost(const lw_ocp_solver_t *solver, const lw_ocp_stage_t *stage, int k,
                                                const float *z)
{
    float predicted[LW_AT_LEAST_ONE(LW_OCP_INEQUALITY_COUNT)];
    float actual[LW_AT_LEAST_ONE(LW_OCP_INEQUALITY_COUNT)];
    float cost = 0.0f;
    lw_compute_linear_violations(z, stage, solver->output_model[k], predicted);
    lw_compute_violations(z, stage, actual);
    LW_UNROLL(8)
    for (int j = HARD_COUNT; j < LW_OCP_INEQUALITY_COUNT; j++) {
        const lw_inequality_t *const inequality = &lw_inequalities[j];
        const float unpredicted = actual[j] - lw_max(predicted[j], 0.0f) - 4.0f * FLT_EPSILON * inequality->size;
        /* The negated comparison includes NaN. */
        if (!(unpredicted <= 0.0f) && is_enforced(inequality, k)) {
            cost += unpredicted * lw_min(unpredicted / inequality->sensitivity, inequality->penalty);
        }
    }
    return cost;
}

static linearisation_error_t compute_linearisation_error(const lw_context_t *context, float step_length)
{
    const lw_ocp_solver_t *const solver = context->solver;
    linearisation_error_t error = {0.0f, 0.0f, 0.0f};
    float next_remainder[LW_OCP_NX] = {0.0f};
    for (int k = 0; k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        const float *z = context->qp_solution->z[k];
        float trial[LW_OCP_NZ];
        float remainder[LW_OCP_NZ];
        float multipliers[LW_OCP_ROW_COUNT];
        float stage_error = 0.0f;
        if (step_length < 1.0f) {
            FOR_EACH_VARIABLE(i) {
                remainder[i] = (1.0f - step_length) * (z[i] - context->iterate->z[k][i]);
                trial[i] = z[i] - remainder[i];
            }
            if (k < LW_OCP_HORIZON) {
                lw_propagate_step(&stage, solver->jacobian[k], remainder, next_remainder);
            }
            z = trial;
        }
        if (LW_OCP_OUTPUT_ENTRY_COUNT > 0) {
            get_row_multipliers(solver, k, multipliers);
            stage_error = k < LW_OCP_HORIZON
                              ? lw_compute_stage_error(z, &stage, solver->output_model[k], multipliers)
                              : lw_compute_terminal_error(z, &stage, solver->output_model[k], multipliers);
            error.violation_cost += LW_OCP_NC > 0 ? compute_unpredicted_violation_cost(solver, &stage, k, z) : 0.0f;
        }
        if (k < LW_OCP_HORIZON) {
            const float *const predicted = context->qp_solution->z[k + 1] + LW_OCP_NU;
            const float *const costate = context->scratch->z[k + 1] + LW_OCP_NU;
            float next_state[LW_OCP_NX];
            lw_compute_next_state(z, &stage, next_state);
            if (step_length < 1.0f) {
                FOR_EACH_STATE(i) { next_state[i] += next_remainder[i]; }
            }
            FOR_EACH_STATE(i) { stage_error = lw_fma(costate[i], next_state[i] - predicted[i], stage_error); }
        }
        error.signed_sum += stage_error;
        error.absolute_sum += fabsf(stage_error);
    }
    return error;
}

/* The error grows with the square of the length. Steps beyond the trust region jump between local minima. */
static float choose_step_length(const lw_context_t *context, float reduction, linearisation_error_t error)
{
    const float cost = lw_max(fabsf(context->cost) + context->penalty_cost, 0.1f * reduction);
    const float max_error = context->solver->options.trust * cost;
    float length = 1.0f;
    for (int attempt = 0; attempt < LW_OCP_MAX_BACKTRACKS; attempt++) {
        const float total_error = error.absolute_sum + error.violation_cost;
        float ratio = total_error <= max_error ? 1.0f : sqrtf(max_error / total_error);
        if (error.signed_sum > MAX_ERROR_RATIO * reduction * length) {
            ratio = lw_min(ratio, reduction * length / (reduction * length * length + error.signed_sum));
        }
        if (ratio >= MIN_LENGTH_RATIO) {
            return length * ratio;
        }
        length *= MIN_LENGTH_RATIO;
        if (!consume_budget(context->solver, LW_OCP_ERROR_CYCLES)) {
            break;
        }
        error = compute_linearisation_error(context, length);
    }
    return length;
}

bool lw_ocp_limit_step(lw_context_t *context)
{
    lw_ocp_solver_t *const solver = context->solver;
    const float cost = fabsf(context->cost) + context->penalty_cost;
    const float reduction = lw_ocp_compute_costates(context, NULL);
    const float tolerance = lw_ocp_compute_cost_tolerance(context, cost);
    /* After a new reference, a step without linearisation error may still change the Jacobian: the steering of a car
     * at rest has no effect. */
    const bool has_cost_jumped = cost > COST_JUMP_RATIO * solver->previous_cost;
    solver->previous_cost = cost;
    if (reduction <= tolerance) {
        return true;
    }
    const linearisation_error_t error = compute_linearisation_error(context, 1.0f);
    if (error.absolute_sum + VIOLATION_WEIGHT * error.violation_cost <= tolerance) {
        return !has_cost_jumped;
    }
    const float length = choose_step_length(context, reduction, error);
    for (int k = 0; length < 1.0f && k <= LW_OCP_HORIZON; k++) {
        const float *const from = context->iterate->z[k];
        float *const to = context->qp_solution->z[k];
        FOR_EACH_VARIABLE(i) { to[i] = lw_fma(length, to[i] - from[i], from[i]); }
    }
    /* At a kink of the model, each one-sided derivative predicts a reduction on the other side, and the iterates would
     * oscillate. */
    const bool is_interior = !solver->has_active_constraints && error.violation_cost <= 0.0f;
    const bool is_stalled = reduction <= STALL_RATIO * tolerance && reduction * length <= 2.0f * tolerance;
    return is_interior && length < 0.5f && is_stalled;
}
