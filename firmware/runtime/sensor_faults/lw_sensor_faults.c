#include "lw_sensor_faults.h"

#include "lw_ieee.h"

void lw_init_sensor_monitor(lw_state_t *state)
{
    lw_monitor_init(&state->monitor);
}

void lw_restart_sensor_monitor(lw_state_t *state)
{
    lw_monitor_restart(&state->monitor);
}

void lw_detect_sensor_faults(lw_state_t *state, const float *samples)
{
    const lw_monitor_context_t context = {
        .inputs = state->supervisor.outputs,
        .estimate = lw_estimate(state),
        .parameters = state->control.settings,
        .reference = state->control.reference,
    };
    bool has_failed[LW_MEASUREMENTS];
    lw_monitor_check_samples(&state->monitor, samples, &context, has_failed);
    for (uint16_t i = 0; i < LW_MEASUREMENTS; i++) {
        if (has_failed[i]) {
            lw_supervisor_reject_sensor(&state->supervisor, i);
        }
    }
}
