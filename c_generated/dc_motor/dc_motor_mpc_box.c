/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The QP under input bounds alone, by a projected Newton method. Each iteration fixes the inputs that the backward
 * sweep finds active, and clips the others in the forward sweep. It is exact if that active set was right. */
#include "dc_motor_mpc_problem.h"

#define ARMIJO_FRACTION 0.1f /* of the predicted reduction */

/* Computes one stage's inputs. Returns whether the policy's active set is confirmed. */
DC_MOTOR_INLINE bool apply_stage_policy(const dc_motor_mpc_policy_t *policy, const dc_motor_mpc_stage_t *stage, const float *old_input,
                                  float step_length, const float *state_step, float *input)
{
    float low[DC_MOTOR_MPC_NU];
    float high[DC_MOTOR_MPC_NU];
    dc_motor_get_input_bounds(stage, low, high);
    bool is_confirmed = true;
    FOR_EACH_INPUT(i) {
        const float excess = policy->bound_excess[i];
        float correction = excess;
        FOR_EACH_STATE(j) { correction = dc_motor_fma(policy->gain[i][j], state_step[j], correction); }
        /* Interpolated from the feedforward term, so that a full step ends exactly on a bound. */
        input[i] = dc_motor_fma(1.0f - step_length, old_input[i] - policy->feedforward[i], policy->feedforward[i]);
        /* An active input stays at its bound until the feedback exceeds its excess. */
        if (excess == 0.0f) {
            input[i] += correction;
        } else if ((excess > 0.0f) != (correction > 0.0f)) {
            input[i] += correction;
            is_confirmed = false;
        }
        if (input[i] < low[i] || input[i] > high[i]) {
            input[i] = dc_motor_clamp(input[i], low[i], high[i]);
            is_confirmed = false;
        }
    }
    return is_confirmed;
}

/* The forward sweep, with `step_length` times the feedforward step. With `has_defects`, `to` holds them on entry.
 * Returns whether the active set is confirmed at every stage. */
static bool apply_policy(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *from, float step_length,
                         bool has_defects, dc_motor_mpc_trajectory_t *to)
{
    const dc_motor_mpc_solver_t *const solver = context->solver;
    bool is_confirmed = true;
    float step[DC_MOTOR_MPC_NZ];
    FOR_EACH_STATE(i) { step[DC_MOTOR_MPC_NU + i] = 0.0f; }
    dc_motor_copy(to->z[0] + DC_MOTOR_MPC_NU, from->z[0] + DC_MOTOR_MPC_NU, DC_MOTOR_MPC_NX);
    for (int k = 0; k < DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        float input[DC_MOTOR_MPC_NU];
        float next_step[DC_MOTOR_MPC_NX];
        float *const next_state = to->z[k + 1] + DC_MOTOR_MPC_NU;
        const dc_motor_mpc_policy_t *const policy = &solver->policy[k];
        is_confirmed &= apply_stage_policy(policy, &stage, from->z[k], step_length, step + DC_MOTOR_MPC_NU, input);
        FOR_EACH_INPUT(i) {
            step[i] = input[i] - from->z[k][i];
            to->z[k][i] = input[i];
        }
        dc_motor_propagate_step(&stage, solver->jacobian[k], step, next_step);
        if (has_defects) {
            FOR_EACH_STATE(i) { next_step[i] += next_state[i]; }
        }
        FOR_EACH_STATE(i) {
            step[DC_MOTOR_MPC_NU + i] = next_step[i];
            next_state[i] = from->z[k + 1][DC_MOTOR_MPC_NU + i] + next_step[i];
        }
    }
    dc_motor_copy(to->z[DC_MOTOR_MPC_HORIZON], to->z[DC_MOTOR_MPC_HORIZON - 1], DC_MOTOR_MPC_NU);
    return is_confirmed;
}

static bool violates_path_constraint(const dc_motor_context_t *context, const dc_motor_mpc_trajectory_t *trajectory)
{
    for (int k = 0; DC_MOTOR_MPC_NC > 0 && k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = get_stage(context, k);
        float violations[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MPC_INEQUALITY_COUNT)];
        dc_motor_compute_linear_violations(trajectory->z[k], &stage, context->solver->output_model[k], violations);
        DC_MOTOR_UNROLL(8)
        for (int j = HARD_COUNT; j < DC_MOTOR_MPC_INEQUALITY_COUNT; j++) {
            if (violations[j] > 0.0f && is_enforced(&dc_motor_inequalities[j], k)) {
                return true;
            }
        }
    }
    return false;
}

typedef enum { BOX_CONVERGED, BOX_IMPROVED, BOX_STALLED } box_result_t;

/* One iteration with a backtracking line search. It replaces the QP solution only by a better one. */
static box_result_t improve_solution(dc_motor_context_t *context)
{
    dc_motor_mpc_trajectory_t *const from = context->qp_solution;
    dc_motor_mpc_trajectory_t *const to = context->scratch;
    const float predicted_reduction = dc_motor_mpc_sweep_riccati(context, from, NULL, false);
    const float tolerance = dc_motor_mpc_compute_cost_tolerance(context, context->cost);
    float step_length = 1.0f;
    for (int attempt = 0; attempt <= DC_MOTOR_MPC_MAX_BACKTRACKS; attempt++) {
        const bool is_exact = apply_policy(context, from, step_length, false, to) && attempt == 0;
        const float cost = dc_motor_mpc_compute_cost(context, to);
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
        if (!consume_budget(context->solver, DC_MOTOR_MPC_FORWARD_CYCLES)) {
            break;
        }
        /* The minimum of the parabola that has the predicted derivative and passes through the trial point. */
        const float ratio = predicted_reduction * step_length / (2.0f * predicted_reduction * step_length - reduction);
        step_length *= ratio > 0.1f ? dc_motor_min(ratio, 0.5f) : 0.1f;
    }
    return BOX_STALLED;
}

dc_motor_qp_status_t dc_motor_mpc_solve_box_qp(dc_motor_context_t *context, uint32_t iteration_limit)
{
    dc_motor_mpc_solver_t *const solver = context->solver;
    solver->qp_method = DC_MOTOR_MPC_QP_BOX;
    context->penalty_cost = 0.0f;
    dc_motor_mpc_sweep_riccati(context, context->iterate, context->qp_solution, false);
    const bool is_exact = apply_policy(context, context->iterate, 1.0f, true, context->qp_solution);
    box_result_t result = is_exact ? BOX_CONVERGED : BOX_IMPROVED;
    context->cost = dc_motor_mpc_compute_cost(context, context->qp_solution);
    for (solver->iterations++; !violates_path_constraint(context, context->qp_solution); solver->iterations++) {
        if (result != BOX_IMPROVED || solver->iterations >= iteration_limit || !dc_motor_is_finite(context->cost)
            || !consume_budget(solver, DC_MOTOR_MPC_BOX_CYCLES)) {
            return result == BOX_CONVERGED ? QP_SOLVED : QP_LIMIT_REACHED;
        }
        result = improve_solution(context);
    }
    return QP_NEEDS_OTHER_METHOD;
}
