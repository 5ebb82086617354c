/* The estimator and the control law, without supervision.
 * lw_controller.h documents the public functions of the same names. */
#ifndef LW_CONTROL_H
#define LW_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

#include "lw_law.h"

#if LW_ESTIMATES > 0
#include "lw_ekf.h"
#endif

typedef struct {
    lw_law_t law;
#if LW_ESTIMATES > 0
    lw_ekf_t ekf;
#endif
    float reference[LW_AT_LEAST_ONE((LW_PREVIEW + 1) * LW_NR)];
#if LW_ODOMETERS > 0
    float shifted_reference[LW_AT_LEAST_ONE(LW_NR)], reference_remainder[LW_AT_LEAST_ONE(LW_NR)];
#endif
    float settings[LW_AT_LEAST_ONE(LW_SETTINGS)];
    float inputs[LW_INPUT_HISTORY][LW_INPUTS]; /* the newest first */
#if LW_PREDICTIONS > 0
    float predictions[LW_PREDICTIONS][LW_STATES];
    uint32_t newest_prediction, prediction_count;
#endif
    uint32_t unusable_steps, steps_since_sample;
    uint8_t sample_status; /* of the last step that had a sample */
    bool has_first_sample; /* the estimator has been initialised from one */
} lw_control_t;

void lw_control_init(lw_control_t *control);
void lw_control_restart(lw_control_t *control, const float *inputs);
bool lw_control_set_reference(lw_control_t *control, uint32_t steps_ahead, const float *values);
bool lw_control_set_parameters(lw_control_t *control, const float *values);
bool lw_control_set_tunable(lw_control_t *control, uint32_t index, float value);
float lw_control_get_tunable(const lw_control_t *control, uint32_t index);
const float *lw_control_get_estimate(const lw_control_t *control);
void lw_control_note_applied(lw_control_t *control, const float *inputs);
void lw_control_skip_step(lw_control_t *control);
void lw_control_shift_origin(lw_control_t *control, const float *offsets);

/* A step of the estimator alone, under another controller. Follow it with lw_control_note_applied. */
void lw_control_run_estimator(lw_control_t *control, const float *measurements);

/* `tick` counts periods. After LW_RIDE_THROUGH_STEPS unusable steps, `inputs` is the fault output. */
lw_status_t lw_control_run_step(lw_control_t *control, const float *measurements, float *inputs, uint32_t tick);

#endif
