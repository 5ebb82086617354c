/* Internal to the library. Its public API is in dc_motor_controller.h. */
#include "dc_motor_sensor_faults.h"

#include "dc_motor_ieee.h"

void dc_motor_init_sensor_monitor(dc_motor_state_t *state)
{
    dc_motor_monitor_init(&state->monitor);
}

void dc_motor_restart_sensor_monitor(dc_motor_state_t *state)
{
    dc_motor_monitor_restart(&state->monitor);
}

void dc_motor_detect_sensor_faults(dc_motor_state_t *state, const float *samples)
{
    const dc_motor_monitor_context_t context = {
        .inputs = state->supervisor.outputs,
        .estimate = dc_motor_estimate(state),
        .parameters = state->control.settings,
        .reference = state->control.reference,
    };
    bool has_failed[DC_MOTOR_MEASUREMENTS];
    dc_motor_monitor_check_samples(&state->monitor, samples, &context, has_failed);
    for (uint16_t i = 0; i < DC_MOTOR_MEASUREMENTS; i++) {
        if (has_failed[i]) {
            dc_motor_supervisor_reject_sensor(&state->supervisor, i);
        }
    }
}
