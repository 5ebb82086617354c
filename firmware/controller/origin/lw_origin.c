/* Moves the odometers' origins: every value that the controller keeps of them becomes relative to the new ones. */
#include "lw_control.h"

#include "lw_odometers.h"

/* A reference that is held through many shifts would accumulate their rounding errors, so its sum is compensated. */
static void shift_references(lw_control_t *control, const float *offsets)
{
    for (int i = 0; i < LW_NR; i++) {
        for (int k = 0; k < LW_PREVIEW; k++) {
            control->reference[k * LW_NR + i] -= offsets[i];
        }
        float *const held = &control->reference[LW_PREVIEW * LW_NR + i];
        /* A reference that has been set since the last shift has no remainder. */
        const float remainder = *held == control->shifted_reference[i] ? control->reference_remainder[i] : 0.0f;
        const float increment = remainder - offsets[i];
        const float sum = *held + increment;
        control->reference_remainder[i] = increment - (sum - *held);
        control->shifted_reference[i] = sum;
        *held = sum;
    }
}

static inline void subtract_offsets(float *values, const float *offsets, int count)
{
    for (int i = 0; i < count; i++) {
        values[i] -= offsets[i];
    }
}

static void shift_law(lw_control_t *control, const float *offsets, const float *state_offsets)
{
#if LW_SHIFTS_PLAN
    (void)offsets;
    for (int i = 0; i < LW_STATES; i++) {
        lw_mpc_map_state(&control->law.mpc, i, 1.0f, -state_offsets[i]);
    }
#else
    (void)state_offsets;
    float memory_offsets[LW_AT_LEAST_ONE(LW_SHIFTED_MEMORY)];
    lw_compute_memory_offsets(offsets, control->settings, control->law.memory, memory_offsets);
    subtract_offsets(control->law.memory, memory_offsets, LW_SHIFTED_MEMORY);
#endif
}

void lw_control_shift_origin(lw_control_t *control, const float *offsets)
{
    float state_offsets[LW_STATES];
    float reference_offsets[LW_AT_LEAST_ONE(LW_NR)];
    lw_compute_state_offsets(offsets, state_offsets);
    lw_compute_reference_offsets(offsets, reference_offsets);
    shift_references(control, reference_offsets);
    shift_law(control, offsets, state_offsets);
#if LW_ESTIMATES > 0
    /* Before the first sample, the estimate is only an initial value near whichever origin is in use. */
    if (control->has_first_sample) {
        subtract_offsets(control->ekf.estimate, state_offsets, LW_STATES);
    }
#endif
#if LW_PREDICTIONS > 0
    for (int i = 0; i < LW_PREDICTIONS; i++) {
        subtract_offsets(control->predictions[i], state_offsets, LW_STATES);
    }
#endif
}
