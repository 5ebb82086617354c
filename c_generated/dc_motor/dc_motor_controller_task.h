/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The controller task: from the state to the inputs, by the control law, with a ride-through where that fails. */
#ifndef DC_MOTOR_CONTROLLER_TASK_H
#define DC_MOTOR_CONTROLLER_TASK_H

#include "dc_motor_delay.h"
#include "dc_motor_task.h"

static inline dc_motor_status_t apply_law(dc_motor_control_t *control, const float *state, float *input)
{
    float predicted[DC_MOTOR_STATES];
    const float *observed = compensate_delay(control, state, predicted);
#if DC_MOTOR_DELAYED || DC_MOTOR_ESTIMATES > 0
    float outputs[DC_MOTOR_OBSERVED];
    dc_motor_compute_observed(observed, control->inputs[0], control->settings, outputs);
    observed = outputs;
#endif
    float *const reference = control->reference + (DC_MOTOR_PREVIEW - DC_MOTOR_LAW_PREVIEW) * DC_MOTOR_NR;
    return dc_motor_law_step(&control->law, observed, reference, control->settings, control->inputs[0], input);
}

/* Without an estimator, a slow sensor's status holds until its next sample is due. */
DC_MOTOR_INLINE dc_motor_status_t hold_status(dc_motor_control_t *control, dc_motor_status_t status)
{
    if (DC_MOTOR_ESTIMATES > 0 || DC_MOTOR_SAMPLE_INTERVAL == 1u) {
        return status;
    }
    if (status != DC_MOTOR_BAD_MEASUREMENT) {
        control->sample_status = (uint8_t)status;
        control->steps_since_sample = 0;
    } else if (control->steps_since_sample + 1u < DC_MOTOR_SAMPLE_INTERVAL) {
        control->steps_since_sample++;
        return (dc_motor_status_t)control->sample_status;
    }
    return status;
}

/* Returns whether the ride-through still holds the last input. */
DC_MOTOR_INLINE bool count_unusable_steps(dc_motor_control_t *control, dc_motor_status_t status)
{
    if (status != DC_MOTOR_BAD_MEASUREMENT && status != DC_MOTOR_FAILED) {
        control->unusable_steps = 0;
    } else if (control->unusable_steps < DC_MOTOR_RIDE_THROUGH_STEPS) {
        control->unusable_steps++;
    } else {
        return false;
    }
    return true;
}

DC_MOTOR_INLINE void shift_input_history(dc_motor_control_t *control)
{
    for (int age = DC_MOTOR_INPUT_HISTORY - 1; age > 0; age--) {
        dc_motor_copy(control->inputs[age], control->inputs[age - 1], DC_MOTOR_INPUTS);
    }
}

static inline void run_controller_task(dc_motor_control_t *control, dc_motor_signals_t *signals)
{
    float input[DC_MOTOR_INPUTS];
    dc_motor_copy(input, control->inputs[0], DC_MOTOR_INPUTS);
    control->law.iterations = 0;
    const bool has_state = signals->state != NULL;
    dc_motor_status_t status = signals->state_status;
    if (has_state) {
        const dc_motor_status_t law_status = apply_law(control, signals->state, input);
        status = law_status == DC_MOTOR_FAILED || status == DC_MOTOR_SOLVED ? law_status : status;
    }
    const bool is_law_skipped = !has_state || status == DC_MOTOR_FAILED;
    status = hold_status(control, status);
    const bool is_input_held = count_unusable_steps(control, status);
    if (is_law_skipped) {
        dc_motor_law_skip_step(&control->law, is_input_held);
    }
    if (!is_input_held) {
        dc_motor_copy(input, dc_motor_default_input, DC_MOTOR_INPUTS);
    }
    if (status == DC_MOTOR_FAILED || !is_input_held) {
        clear_predictions(control);
    } else if (!has_state) {
        repeat_prediction(control);
    }
    shift_input_history(control);
    dc_motor_clamp_input(input, control->settings, control->inputs[0]);
    dc_motor_copy(signals->inputs, control->inputs[0], DC_MOTOR_INPUTS);
    signals->status = status;
}

static inline void shift_preview(dc_motor_control_t *control)
{
    for (int k = 0; k < DC_MOTOR_PREVIEW; k++) {
        dc_motor_copy(control->reference + k * DC_MOTOR_NR, control->reference + (k + 1) * DC_MOTOR_NR, DC_MOTOR_NR);
    }
}

static inline void prepare_controller_task(dc_motor_control_t *control, const dc_motor_signals_t *signals)
{
    (void)signals;
    shift_preview(control);
}

static const dc_motor_task_t dc_motor_controller_task = {
    .rate_divisor = 1u,
    .compute_feedback = run_controller_task,
    .prepare_step = prepare_controller_task,
};

#endif
