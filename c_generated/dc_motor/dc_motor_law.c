/* Internal to the library. Its public API is in dc_motor_controller.h. */
#include "dc_motor_law.h"

#include <stddef.h>

#include "dc_motor_law_kernels.h"

#define MAX_HARD_VIOLATION 1e-3f /* as a fraction of the constraint's scale */

static void configure_solver(dc_motor_law_t *law, const float *settings)
{
    const dc_motor_mpc_options_t options = {
        .max_qp_iterations = (uint32_t)settings[DC_MOTOR_SOLVER_ITERATIONS_INDEX],
        .tolerance = settings[DC_MOTOR_SOLVER_TOLERANCE_INDEX],
        .trust = settings[DC_MOTOR_SOLVER_TRUST_INDEX],
    };
    dc_motor_mpc_configure_solver(&law->mpc, settings, &options);
}

void dc_motor_law_init(dc_motor_law_t *law, const float *settings)
{
    dc_motor_mpc_init_solver(&law->mpc);
    configure_solver(law, settings);
    for (int i = 0; i < DC_MOTOR_HAS_ROTATIONS * DC_MOTOR_MPC_NX; i++) {
        law->previous_state[i] = 0.0f;
    }
    law->iterations = 0;
}

void dc_motor_law_change_setting(dc_motor_law_t *law, float *settings, int32_t index, float value, const float *last_input)
{
    (void)last_input;
    settings[index] = value;
    configure_solver(law, settings);
}

void dc_motor_law_skip_step(dc_motor_law_t *law, bool is_input_held) { (void)law, (void)is_input_held; }

#if DC_MOTOR_HAS_ROTATIONS
/* Replaces each rotation in the warm start and the references by its equivalent nearest to the state. The cost is
 * then a Euclidean distance along the shorter rotation. */
static void align_rotations(dc_motor_law_t *law, const float *state, float *reference, const float *settings)
{
    float scale[DC_MOTOR_MPC_NX];
    float offset[DC_MOTOR_MPC_NX];
    float anchor[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MPC_NR)];
    dc_motor_compute_state_map(law->previous_state, state, scale, offset);
    for (int i = 0; i < DC_MOTOR_MPC_NX; i++) {
        if (scale[i] != 1.0f || offset[i] != 0.0f) {
            dc_motor_mpc_map_state(&law->mpc, i, scale[i], offset[i]);
        }
    }
    dc_motor_copy(law->previous_state, state, DC_MOTOR_MPC_NX);
    dc_motor_select_tracked_states(state, anchor);
    dc_motor_align_reference(anchor, settings, reference);
    for (int k = 0; k < DC_MOTOR_LAW_PREVIEW; k++, reference += DC_MOTOR_MPC_NR) {
        dc_motor_align_reference(reference, settings, reference + DC_MOTOR_MPC_NR);
    }
}
#endif

static bool violates_hard_constraint(const dc_motor_law_t *law, const float *reference, const float *settings)
{
    for (int k = 0; DC_MOTOR_HARD_CONSTRAINT_COUNT > 0 && k <= DC_MOTOR_MPC_HORIZON; k++) {
        const dc_motor_mpc_stage_t stage = dc_motor_mpc_get_stage(reference, settings, k);
        float values[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MPC_NC)];
        float violations[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_HARD_CONSTRAINT_COUNT)];
        dc_motor_mpc_get_constraint_values(&law->mpc, k, values);
        dc_motor_compute_hard_violations(values, &stage, violations);
        for (int j = 0; j < DC_MOTOR_HARD_CONSTRAINT_COUNT; j++) {
            const bool is_enforced = k >= dc_motor_hard_constraint_stages[j][0] && k <= dc_motor_hard_constraint_stages[j][1];
            if (violations[j] > MAX_HARD_VIOLATION && is_enforced) {
                return true;
            }
        }
    }
    return false;
}

dc_motor_status_t dc_motor_law_step(dc_motor_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input)
{
    float initial_state[DC_MOTOR_MPC_NX];
    float solver_input[DC_MOTOR_MPC_NU];
    dc_motor_compute_initial_state(observed, last_input, reference, settings, initial_state);
#if DC_MOTOR_HAS_ROTATIONS
    align_rotations(law, initial_state, reference, settings);
#endif
#if DC_MOTOR_IS_GRID_UNIFORM
    dc_motor_mpc_shift_solution(&law->mpc, NULL);
#else
    float stage_references[DC_MOTOR_AT_LEAST_ONE((DC_MOTOR_MPC_HORIZON + 1) * DC_MOTOR_MPC_NR)];
    dc_motor_resample_reference(reference, stage_references);
    reference = stage_references;
    dc_motor_mpc_shift_solution(&law->mpc, dc_motor_shift_fractions);
#endif
    dc_motor_mpc_prepare_step(&law->mpc, reference, settings, settings[DC_MOTOR_SOLVER_BUDGET_INDEX] - DC_MOTOR_FIXED_CYCLES);
    const dc_motor_status_t status = dc_motor_mpc_compute_feedback(&law->mpc, initial_state, solver_input);
    law->iterations = law->mpc.iterations;
    if (status == DC_MOTOR_FAILED) {
        return status;
    }
    const dc_motor_mpc_stage_t first_stage = dc_motor_mpc_get_stage(reference, settings, 0);
    dc_motor_clip_solver_input(solver_input, last_input, &first_stage, input);
    return status == DC_MOTOR_SOLVED && violates_hard_constraint(law, reference, settings) ? DC_MOTOR_INFEASIBLE : status;
}
