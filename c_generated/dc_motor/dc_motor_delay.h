/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* Delay compensation: predicts the state at the time when the next input will act. */
#ifndef DC_MOTOR_DELAY_H
#define DC_MOTOR_DELAY_H

#include "dc_motor_task.h"

#if DC_MOTOR_PREDICTIONS > 0
/* The ring buffer has an entry for each period. Returns whether it is full. */
static inline bool store_prediction(dc_motor_control_t *control, const float *predicted)
{
    control->newest_prediction = (control->newest_prediction + 1u) % DC_MOTOR_PREDICTIONS;
    dc_motor_copy(control->predictions[control->newest_prediction], predicted, DC_MOTOR_STATES);
    if (control->prediction_count + 1u < DC_MOTOR_PREDICTIONS) {
        control->prediction_count++;
        return false;
    }
    return true;
}

/* The two oldest predictions were made for the current time. Their error is added to `predicted`. */
static inline void correct_prediction(dc_motor_control_t *control, const float *state, float *predicted)
{
    if (!store_prediction(control, predicted)) {
        return;
    }
    const uint32_t newest = control->newest_prediction;
    const float *const older = control->predictions[(newest + 1u) % DC_MOTOR_PREDICTIONS];
    const float *const newer = control->predictions[(newest + 2u) % DC_MOTOR_PREDICTIONS];
    dc_motor_add_prediction_error(state, control->predictions[newest], newer, older, predicted);
}

/* Keeps the ring buffer aligned with the periods through a step without a state. */
static inline void repeat_prediction(dc_motor_control_t *control)
{
    if (control->prediction_count > 0) {
        (void)store_prediction(control, control->predictions[control->newest_prediction]);
    }
}

static inline void clear_predictions(dc_motor_control_t *control) { control->prediction_count = 0; }
#else
static inline void correct_prediction(dc_motor_control_t *control, const float *state, float *predicted)
{
    (void)control;
    (void)state;
    (void)predicted;
}

static inline void repeat_prediction(dc_motor_control_t *control) { (void)control; }
static inline void clear_predictions(dc_motor_control_t *control) { (void)control; }
#endif

/* Returns `state` if the design has no delay, and otherwise `predicted`, which holds DC_MOTOR_STATES values. */
static inline const float *compensate_delay(dc_motor_control_t *control, const float *state, float *predicted)
{
#if DC_MOTOR_DELAYED
    float next_state[DC_MOTOR_STATES];
    dc_motor_predict_fraction(state, DC_MOTOR_DELAYED_INPUT(control), control->settings, predicted);
    for (int step = 0; step < DC_MOTOR_DELAY_STEPS; step++) {
        dc_motor_load_preview(control, step);
        dc_motor_predict_period(predicted, control->inputs[DC_MOTOR_DELAY_STEPS - 1 - step], control->settings, next_state);
        dc_motor_copy(predicted, next_state, DC_MOTOR_STATES);
    }
    dc_motor_load_preview(control, 0);
    correct_prediction(control, state, predicted);
    return predicted;
#else
    (void)control;
    (void)predicted;
    return state;
#endif
}

#endif
