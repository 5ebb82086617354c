/* MPC as a control law: the references, the warm start's shift and the model's signals, around the solver. */
#ifndef LW_LAW_H
#define LW_LAW_H

#include "lw_mpc_interface.h"

typedef struct {
    lw_mpc_solver_t mpc;
    float previous_state[LW_AT_LEAST_ONE(LW_HAS_ROTATIONS * LW_MPC_NX)]; /* the initial state of the last solution */
    uint32_t iterations;
} lw_law_t;

void lw_law_init(lw_law_t *law, const float *settings);
void lw_law_change_setting(lw_law_t *law, float *settings, int32_t index, float value, const float *last_input);
void lw_law_skip_step(lw_law_t *law, bool is_input_held);

/* Sets `input`, unless it fails. It may move an angle in `reference` by full turns, or negate a quaternion. */
lw_status_t lw_law_step(lw_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input);

#endif
