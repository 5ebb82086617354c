/* A control law that is one generated function with a memory: PID, LQR, an adaptive law or a custom one. */
#ifndef LW_LAW_H
#define LW_LAW_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_sizes.h"

typedef struct {
    float memory[LW_AT_LEAST_ONE(LW_MEMORY + LW_NETWORK_OUTPUTS)]; /* ends with the adaptive networks' outputs */
    float remainders[LW_AT_LEAST_ONE(LW_REMAINDERS)]; /* the rounding errors of the sums in the memory */
    float weights[LW_AT_LEAST_ONE(LW_WEIGHTS)]; /* each network's, followed by their rounding errors if it is compensated */
    uint32_t iterations;
    bool has_failed; /* the last step */
    bool has_stepped;
} lw_law_t;

void lw_law_init(lw_law_t *law, const float *settings);

/* Sets settings[slot], and adjusts the memory to it. */
void lw_law_change_setting(lw_law_t *law, float *settings, int32_t slot, float value, const float *last_input);

/* Counts a period in which the law made no step. `is_input_held` is whether its last input went on acting. */
void lw_law_skip_step(lw_law_t *law, bool is_input_held);

/* Sets `input`, unless it fails. */
lw_status_t lw_law_step(lw_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input);

#endif
