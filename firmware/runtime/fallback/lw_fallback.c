#include "lw_fallback.h"

#include "lw_map_fallback.h"

void lw_prepare_fallback(lw_state_t *state)
{
    float reference[LW_AT_LEAST_ONE(LW_FALLBACK_REFERENCES)] = {0};
    if (!state->has_fallback_started) {
        lw_fallback_control_init(&state->fallback);
        lw_fallback_control_restart(&state->fallback, state->supervisor.outputs);
        state->has_fallback_started = true;
    }
    lw_map_fallback_reference(state->control.reference, reference);
    (void)lw_fallback_control_set_reference(&state->fallback, 0, reference);
    for (int i = 0; i < LW_FALLBACK_TUNABLES; i++) {
        const float value = lw_tunable(state, (uint32_t)lw_fallback_tunable_indices[i]);
        if (lw_is_finite(value) && value != lw_fallback_control_get_tunable(&state->fallback, (uint32_t)i)) {
            (void)lw_fallback_control_set_tunable(&state->fallback, (uint32_t)i, value);
        }
    }
}

void lw_run_fallback(lw_state_t *state, lw_step_t *step)
{
    float measurements[LW_FALLBACK_MEASUREMENTS];
    for (int i = 0; i < LW_FALLBACK_MEASUREMENTS; i++) {
        measurements[i] = step->samples[lw_fallback_measurement_indices[i]];
    }
    const uint32_t tick = state->supervisor.step;
    step->status = (lw_status_t)lw_fallback_control_run_step(&state->fallback, measurements, step->inputs, tick);
    for (int i = 0; i < LW_INPUTS; i++) {
        /* A bound that is not a tunable reads as NaN, which lw_clamp ignores. */
        const float low = lw_tunable(state, (uint32_t)lw_bound_tunable_indices[i][0]);
        const float high = lw_tunable(state, (uint32_t)lw_bound_tunable_indices[i][1]);
        step->inputs[i] = lw_clamp(step->inputs[i], low, high);
    }
}

void lw_note_fallback_applied(lw_state_t *state)
{
    lw_fallback_control_note_applied(&state->fallback, state->supervisor.outputs);
}

uint32_t lw_get_fallback_iterations(const lw_state_t *state)
{
    return state->fallback.law.iterations;
}
