#include "lw_law.h"

#include "lw_formula.h"

#define RESULT_COUNT (LW_INPUTS + LW_MEMORY + LW_WEIGHT_UPDATES)

void lw_law_init(lw_law_t *law, const float *settings)
{
    (void)settings;
    lw_copy(law->memory, lw_initial_memory, LW_MEMORY);
    for (int i = 0; i < LW_REMAINDERS; i++) {
        law->remainders[i] = 0.0f;
    }
    for (int i = 0; i < LW_WEIGHTS; i++) {
        law->weights[i] = 0.0f;
    }
    law->iterations = 0;
    law->has_failed = false;
    law->has_stepped = false;
}

void lw_law_change_setting(lw_law_t *law, float *settings, int32_t slot, float value, const float *last_input)
{
    if (!LW_ADJUSTS_MEMORY) {
        settings[slot] = value;
        return;
    }
    float previous_settings[LW_AT_LEAST_ONE(LW_SETTINGS)];
    float memory[LW_AT_LEAST_ONE(LW_MEMORY)];
    lw_copy(previous_settings, settings, LW_SETTINGS);
    settings[slot] = value;
    lw_adjust_memory(previous_settings, settings, law->memory, last_input, memory);
    if (lw_are_all_finite(memory, LW_MEMORY)) {
        lw_copy(law->memory, memory, LW_MEMORY);
    }
}

void lw_law_skip_step(lw_law_t *law, bool is_input_held)
{
    /* Before the first step, the input that is held is not the law's. */
    lw_count_skipped_step(law->memory, is_input_held && law->has_stepped);
}

lw_status_t lw_law_step(lw_law_t *law, const float *observed, float *reference, const float *settings,
                        const float *last_input, float *input)
{
    float result[RESULT_COUNT + LW_REMAINDERS];
    float activity[LW_AT_LEAST_ONE(LW_UNITS)];
    (void)last_input;
    if (LW_WEIGHTS > 0) {
        lw_evaluate_networks(observed, reference, settings, law->memory, law->weights, activity);
    }
    lw_evaluate_law(observed, reference, settings, law->memory, law->remainders, result);
    if (!lw_are_all_finite(result, RESULT_COUNT)) {
        /* One extreme sample must not erase the memory. After two failures, the memory may be the cause. */
        if (law->has_failed) {
            lw_law_init(law, settings);
        }
        law->has_failed = true;
        return LW_FAILED;
    }
    law->has_failed = false;
    law->has_stepped = true;
    lw_copy(law->remainders, result + RESULT_COUNT, LW_REMAINDERS);
    lw_copy(input, result, LW_INPUTS);
    lw_copy(law->memory, result + LW_INPUTS, LW_MEMORY);
    if (LW_WEIGHTS > 0) {
        lw_update_networks(law->weights, activity, result + LW_INPUTS + LW_MEMORY);
    }
    return lw_get_law_status(law->memory);
}
