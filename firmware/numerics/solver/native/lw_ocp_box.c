/* The QP under input bounds alone, by a projected Newton method. Each iteration fixes the inputs that the backward
 * sweep finds active, and clips the others in the forward sweep. It is exact if that active set was right. */
#include "lw_ocp_problem.h"

#define ARMIJO_FRACTION 0.1f /* of the predicted reduction */

/* Computes one stage's inputs. Returns whether the policy's active set is confirmed. */
LW_INLINE bool apply_stage_policy(const lw_ocp_policy_t *policy, const lw_ocp_stage_t *stage, const float *old_input,
                                  float step_length, const float *state_step, float *input)
{
    float low[LW_OCP_NU];
    float high[LW_OCP_NU];
    lw_get_input_bounds(stage, low, high);
    bool is_confirmed = true;
    FOR_EACH_INPUT(i) {
        const float excess = policy->bound_excess[i];
        float correction = excess;
        FOR_EACH_STATE(j) { correction = lw_fma(policy->gain[i][j], state_step[j], correction); }
        /* Interpolated from the feedforward term, so that a full step ends exactly on a bound. */
        input[i] = lw_fma(1.0f - step_length, old_input[i] - policy->feedforward[i], policy->feedforward[i]);
        /* An active input stays at its bound until the feedback exceeds its excess. */
        if (excess == 0.0f) {
            input[i] += correction;
        } else if ((excess > 0.0f) != (correction > 0.0f)) {
            input[i] += correction;
            is_confirmed = false;
        }
        if (input[i] < low[i] || input[i] > high[i]) {
            input[i] = lw_clamp(input[i], low[i], high[i]);
            is_confirmed = false;
        }
    }
    return is_confirmed;
}

/* The forward sweep, with `step_length` times the feedforward step. With `has_defects`, `to` holds them on entry.
 * Returns whether the active set is confirmed at every stage. */
static bool apply_policy(const lw_context_t *context, const lw_ocp_trajectory_t *from, float step_length,
                         bool has_defects, lw_ocp_trajectory_t *to)
{
    const lw_ocp_solver_t *const solver = context->solver;
    bool is_confirmed = true;
    float step[LW_OCP_NZ];
    FOR_EACH_STATE(i) { step[LW_OCP_NU + i] = 0.0f; }
    lw_copy(to->z[0] + LW_OCP_NU, from->z[0] + LW_OCP_NU, LW_OCP_NX);
    for (int k = 0; k < LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        float input[LW_OCP_NU];
        float next_step[LW_OCP_NX];
        float *const next_state = to->z[k + 1] + LW_OCP_NU;
        const lw_ocp_policy_t *const policy = &solver->policy[k];
        is_confirmed &= apply_stage_policy(policy, &stage, from->z[k], step_length, step + LW_OCP_NU, input);
        FOR_EACH_INPUT(i) {
            step[i] = input[i] - from->z[k][i];
            to->z[k][i] = input[i];
        }
        lw_propagate_step(&stage, solver->jacobian[k], step, next_step);
        if (has_defects) {
            FOR_EACH_STATE(i) { next_step[i] += next_state[i]; }
        }
        FOR_EACH_STATE(i) {
            step[LW_OCP_NU + i] = next_step[i];
            next_state[i] = from->z[k + 1][LW_OCP_NU + i] + next_step[i];
        }
    }
    lw_copy(to->z[LW_OCP_HORIZON], to->z[LW_OCP_HORIZON - 1], LW_OCP_NU);
    return is_confirmed;
}

static bool violates_path_constraint(const lw_context_t *context, const lw_ocp_trajectory_t *trajectory)
{
    for (int k = 0; LW_OCP_NC > 0 && k <= LW_OCP_HORIZON; k++) {
        const lw_ocp_stage_t stage = get_stage(context, k);
        float violations[LW_AT_LEAST_ONE(LW_OCP_INEQUALITY_COUNT)];
        lw_compute_linear_violations(trajectory->z[k], &stage, context->solver->output_model[k], violations);
        LW_UNROLL(8)
        for (int j = HARD_COUNT; j < LW_OCP_INEQUALITY_COUNT; j++) {
            if (violations[j] > 0.0f && is_enforced(&lw_inequalities[j], k)) {
                return true;
            }
        }
    }
    return false;
}

typedef enum { BOX_CONVERGED, BOX_IMPROVED, BOX_STALLED } box_result_t;

/* One iteration with a backtracking line search. It replaces the QP solution only by a better one. */
static box_result_t improve_solution(lw_context_t *context)
{
    lw_ocp_trajectory_t *const from = context->qp_solution;
    lw_ocp_trajectory_t *const to = context->scratch;
    const float predicted_reduction = lw_ocp_sweep_riccati(context, from, NULL, false);
    const float tolerance = lw_ocp_compute_cost_tolerance(context, context->cost);
    float step_length = 1.0f;
    for (int attempt = 0; attempt <= LW_OCP_MAX_BACKTRACKS; attempt++) {
        const bool is_exact = apply_policy(context, from, step_length, false, to) && attempt == 0;
        const float cost = lw_ocp_compute_cost(context, to);
        const float reduction = context->cost - cost;
        if (is_exact || reduction >= ARMIJO_FRACTION * predicted_reduction * step_length) {
            context->qp_solution = to;
            context->scratch = from;
            context->cost = cost;
            return is_exact || predicted_reduction <= tolerance ? BOX_CONVERGED : BOX_IMPROVED;
        }
        if (predicted_reduction <= tolerance) {
            return BOX_CONVERGED;
        }
        if (!consume_budget(context->solver, LW_OCP_FORWARD_CYCLES)) {
            break;
        }
        /* The minimum of the parabola that has the predicted derivative and passes through the trial point. */
        const float ratio = predicted_reduction * step_length / (2.0f * predicted_reduction * step_length - reduction);
        step_length *= ratio > 0.1f ? lw_min(ratio, 0.5f) : 0.1f;
    }
    return BOX_STALLED;
}

lw_qp_status_t lw_ocp_solve_box_qp(lw_context_t *context, uint32_t iteration_limit)
{
    lw_ocp_solver_t *const solver = context->solver;
    solver->qp_method = LW_OCP_QP_BOX;
    context->penalty_cost = 0.0f;
    lw_ocp_sweep_riccati(context, context->iterate, context->qp_solution, false);
    const bool is_exact = apply_policy(context, context->iterate, 1.0f, true, context->qp_solution);
    box_result_t result = is_exact ? BOX_CONVERGED : BOX_IMPROVED;
    context->cost = lw_ocp_compute_cost(context, context->qp_solution);
    for (solver->iterations++; !violates_path_constraint(context, context->qp_solution); solver->iterations++) {
        if (result != BOX_IMPROVED || solver->iterations >= iteration_limit || !lw_is_finite(context->cost)
            || !consume_budget(solver, LW_OCP_BOX_CYCLES)) {
            return result == BOX_CONVERGED ? QP_SOLVED : QP_LIMIT_REACHED;
        }
        result = improve_solution(context);
    }
    return QP_NEEDS_OTHER_METHOD;
}
