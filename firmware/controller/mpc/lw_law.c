#include "lw_law.h"

#include <stddef.h>

#include "lw_law_kernels.h"

#define MAX_HARD_VIOLATION 1e-3f /* as a fraction of the constraint's scale */

static void configure_solver(lw_law_t *law, const float *settings)
{
    const lw_mpc_options_t options = {
        .max_qp_iterations = (uint32_t)settings[LW_SOLVER_ITERATIONS_INDEX],
        .tolerance = settings[LW_SOLVER_TOLERANCE_INDEX],
        .trust = settings[LW_SOLVER_TRUST_INDEX],
    };
    lw_mpc_configure_solver(&law->mpc, settings, &options);
}

void lw_law_init(lw_law_t *law, const float *settings)
{
    lw_mpc_init_solver(&law->mpc);
    configure_solver(law, settings);
    for (int i = 0; i < LW_HAS_ROTATIONS * LW_MPC_NX; i++) {
        law->previous_state[i] = 0.0f;
    }
    law->iterations = 0;
}

void lw_law_change_setting(lw_law_t *law, float *settings, int32_t index, float value, const float *last_input)
{
    (void)last_input;
    settings[index] = value;
    configure_solver(law, settings);
}

void lw_law_skip_step(lw_law_t *law, bool is_input_held) { (void)law, (void)is_input_held; }

#if LW_HAS_ROTATIONS
/* Replaces each rotation in the warm start and the references by its equivalent nearest to the state. The cost is
 * then a Euclidean distance along the shorter rotation. */
static void align_rotations(lw_law_t *law, const float *state, float *reference, const float *settings)
{
    float scale[LW_MPC_NX];
    float offset[LW_MPC_NX];
    float anchor[LW_AT_LEAST_ONE(LW_MPC_NR)];
    lw_compute_state_map(law->previous_state, state, scale, offset);
    for (int i = 0; i < LW_MPC_NX; i++) {
        if (scale[i] != 1.0f || offset[i] != 0.0f) {
            lw_mpc_map_state(&law->mpc, i, scale[i], offset[i]);
        }
    }
    lw_copy(law->previous_state, state, LW_MPC_NX);
    lw_select_tracked_states(state, anchor);
    lw_align_reference(anchor, settings, reference);
    for (int k = 0; k < LW_LAW_PREVIEW; k++, reference += LW_MPC_NR) {
        lw_align_reference(reference, settings, reference + LW_MPC_NR);
    }
}
#endif

static bool violates_hard_constraint(const lw_law_t *law, const float *reference, const float *settings)
{
    for (int k = 0; LW_HARD_CONSTRAINT_COUNT > 0 && k <= LW_MPC_HORIZON; k++) {
        const lw_mpc_stage_t stage = lw_mpc_get_stage(reference, settings, k);
        float values[LW_AT_LEAST_ONE(LW_MPC_NC)];
        float violations[LW_AT_LEAST_ONE(LW_HARD_CONSTRAINT_COUNT)];
        lw_mpc_get_constraint_values(&law->mpc, k, values);
        lw_compute_hard_violations(values, &stage, violations);
        for (int j = 0; j < LW_HARD_CONSTRAINT_COUNT; j++) {
            const bool is_enforced = k >= lw_hard_constraint_stages[j][0] && k <= lw_hard_constraint_stages[j][1];
            if (violations[j] > MAX_HARD_VIOLATION && is_enforced) {
                return true;
            }
        }
    }
    return false;
}

lw_status_t lw_law_step(lw_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input)
{
    float initial_state[LW_MPC_NX];
    float solver_input[LW_MPC_NU];
    lw_compute_initial_state(observed, last_input, reference, settings, initial_state);
#if LW_HAS_ROTATIONS
    align_rotations(law, initial_state, reference, settings);
#endif
#if LW_IS_GRID_UNIFORM
    lw_mpc_shift_solution(&law->mpc, NULL);
#else
    float stage_references[LW_AT_LEAST_ONE((LW_MPC_HORIZON + 1) * LW_MPC_NR)];
    lw_resample_reference(reference, stage_references);
    reference = stage_references;
    lw_mpc_shift_solution(&law->mpc, lw_shift_fractions);
#endif
    lw_mpc_prepare_step(&law->mpc, reference, settings, settings[LW_SOLVER_BUDGET_INDEX] - LW_FIXED_CYCLES);
    const lw_status_t status = lw_mpc_compute_feedback(&law->mpc, initial_state, solver_input);
    law->iterations = law->mpc.iterations;
    if (status == LW_FAILED) {
        return status;
    }
    const lw_mpc_stage_t first_stage = lw_mpc_get_stage(reference, settings, 0);
    lw_clip_solver_input(solver_input, last_input, &first_stage, input);
    return status == LW_SOLVED && violates_hard_constraint(law, reference, settings) ? LW_INFEASIBLE : status;
}
