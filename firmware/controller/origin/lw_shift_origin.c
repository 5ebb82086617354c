/* Moves the origins of the design's controller and of its fallback together. */
#include "lw_controller.h"

#include "lw_odometer_map.h"

bool lw_shift_origin(lw_state_t *state, const float *offsets)
{
    if (!lw_are_all_finite(offsets, LW_ODOMETERS)) {
        return false;
    }
    lw_control_shift_origin(&state->control, offsets);
#if LW_SUPERVISED
    for (int i = 0; i < LW_ODOMETERS; i++) {
        for (int j = 0; j < LW_MEASUREMENTS; j++) {
            state->monitor.samples[j] -= lw_measurement_offsets[i][j] * offsets[i];
            state->monitor.origins[j] += lw_measurement_offsets[i][j] * offsets[i];
        }
    }
#endif
#if LW_SHIFTED_FALLBACK_ODOMETERS > 0
    if (state->has_fallback_started) {
        float fallback_offsets[LW_SHIFTED_FALLBACK_ODOMETERS] = {0};
        for (int i = 0; i < LW_ODOMETERS; i++) {
            for (int j = 0; j < LW_SHIFTED_FALLBACK_ODOMETERS; j++) {
                fallback_offsets[j] += lw_offsets_in_fallback[i][j] * offsets[i];
            }
        }
        lw_fallback_control_shift_origin(&state->fallback, fallback_offsets);
    }
#endif
    return true;
}
