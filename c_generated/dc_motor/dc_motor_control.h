/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The estimator and the control law, without supervision.
 * dc_motor_controller.h documents the public functions of the same names. */
#ifndef DC_MOTOR_CONTROL_H
#define DC_MOTOR_CONTROL_H

#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_law.h"

#if DC_MOTOR_ESTIMATES > 0
#include "dc_motor_ekf.h"
#endif

typedef struct {
    dc_motor_law_t law;
#if DC_MOTOR_ESTIMATES > 0
    dc_motor_ekf_t ekf;
#endif
    float reference[DC_MOTOR_AT_LEAST_ONE((DC_MOTOR_PREVIEW + 1) * DC_MOTOR_NR)];
#if DC_MOTOR_ODOMETERS > 0
    float shifted_reference[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_NR)], reference_remainder[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_NR)];
#endif
    float settings[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_SETTINGS)];
    float inputs[DC_MOTOR_INPUT_HISTORY][DC_MOTOR_INPUTS]; /* the newest first */
#if DC_MOTOR_PREDICTIONS > 0
    float predictions[DC_MOTOR_PREDICTIONS][DC_MOTOR_STATES];
    uint32_t newest_prediction, prediction_count;
#endif
    uint32_t unusable_steps, steps_since_sample;
    uint8_t sample_status; /* of the last step that had a sample */
    bool has_first_sample; /* the estimator has been initialised from one */
} dc_motor_control_t;

void dc_motor_control_init(dc_motor_control_t *control);
void dc_motor_control_restart(dc_motor_control_t *control, const float *inputs);
bool dc_motor_control_set_reference(dc_motor_control_t *control, uint32_t steps_ahead, const float *values);
bool dc_motor_control_set_parameters(dc_motor_control_t *control, const float *values);
bool dc_motor_control_set_tunable(dc_motor_control_t *control, uint32_t index, float value);
float dc_motor_control_get_tunable(const dc_motor_control_t *control, uint32_t index);
const float *dc_motor_control_get_estimate(const dc_motor_control_t *control);
void dc_motor_control_note_applied(dc_motor_control_t *control, const float *inputs);
void dc_motor_control_skip_step(dc_motor_control_t *control);
void dc_motor_control_shift_origin(dc_motor_control_t *control, const float *offsets);

/* A step of the estimator alone, under another controller. Follow it with dc_motor_control_note_applied. */
void dc_motor_control_run_estimator(dc_motor_control_t *control, const float *measurements);

/* `tick` counts periods. After DC_MOTOR_RIDE_THROUGH_STEPS unusable steps, `inputs` is the fault output. */
dc_motor_status_t dc_motor_control_run_step(dc_motor_control_t *control, const float *measurements, float *inputs, uint32_t tick);

#endif
