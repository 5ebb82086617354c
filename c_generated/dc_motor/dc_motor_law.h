/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* MPC as a control law: the references, the warm start's shift and the model's signals, around the solver. */
#ifndef DC_MOTOR_LAW_H
#define DC_MOTOR_LAW_H

#include "dc_motor_mpc_interface.h"

typedef struct {
    dc_motor_mpc_solver_t mpc;
    float previous_state[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_HAS_ROTATIONS * DC_MOTOR_MPC_NX)]; /* the initial state of the last solution */
    uint32_t iterations;
} dc_motor_law_t;

void dc_motor_law_init(dc_motor_law_t *law, const float *settings);
void dc_motor_law_change_setting(dc_motor_law_t *law, float *settings, int32_t index, float value, const float *last_input);
void dc_motor_law_skip_step(dc_motor_law_t *law, bool is_input_held);

/* Sets `input`, unless it fails. It may move an angle in `reference` by full turns, or negate a quaternion. */
dc_motor_status_t dc_motor_law_step(dc_motor_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input);

#endif
