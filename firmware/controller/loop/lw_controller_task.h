/* The controller task: from the state to the inputs, by the control law, with a ride-through where that fails. */
#ifndef LW_CONTROLLER_TASK_H
#define LW_CONTROLLER_TASK_H

#include "lw_delay.h"
#include "lw_task.h"

static inline lw_status_t apply_law(lw_control_t *control, const float *state, float *input)
{
    float predicted[LW_STATES];
    const float *observed = compensate_delay(control, state, predicted);
#if LW_DELAYED || LW_ESTIMATES > 0
    float outputs[LW_OBSERVED];
    lw_compute_observed(observed, control->inputs[0], control->settings, outputs);
    observed = outputs;
#endif
    float *const reference = control->reference + (LW_PREVIEW - LW_LAW_PREVIEW) * LW_NR;
    return lw_law_step(&control->law, observed, reference, control->settings, control->inputs[0], input);
}

/* Without an estimator, a slow sensor's status holds until its next sample is due. */
LW_INLINE lw_status_t hold_status(lw_control_t *control, lw_status_t status)
{
    if (LW_ESTIMATES > 0 || LW_SAMPLE_INTERVAL == 1u) {
        return status;
    }
    if (status != LW_BAD_MEASUREMENT) {
        control->sample_status = (uint8_t)status;
        control->steps_since_sample = 0;
    } else if (control->steps_since_sample + 1u < LW_SAMPLE_INTERVAL) {
        control->steps_since_sample++;
        return (lw_status_t)control->sample_status;
    }
    return status;
}

/* Returns whether the ride-through still holds the last input. */
LW_INLINE bool count_unusable_steps(lw_control_t *control, lw_status_t status)
{
    if (status != LW_BAD_MEASUREMENT && status != LW_FAILED) {
        control->unusable_steps = 0;
    } else if (control->unusable_steps < LW_RIDE_THROUGH_STEPS) {
        control->unusable_steps++;
    } else {
        return false;
    }
    return true;
}

LW_INLINE void shift_input_history(lw_control_t *control)
{
    for (int age = LW_INPUT_HISTORY - 1; age > 0; age--) {
        lw_copy(control->inputs[age], control->inputs[age - 1], LW_INPUTS);
    }
}

static inline void run_controller_task(lw_control_t *control, lw_signals_t *signals)
{
    float input[LW_INPUTS];
    lw_copy(input, control->inputs[0], LW_INPUTS);
    control->law.iterations = 0;
    const bool has_state = signals->state != NULL;
    lw_status_t status = signals->state_status;
    if (has_state) {
        const lw_status_t law_status = apply_law(control, signals->state, input);
        status = law_status == LW_FAILED || status == LW_SOLVED ? law_status : status;
    }
    const bool is_law_skipped = !has_state || status == LW_FAILED;
    status = hold_status(control, status);
    const bool is_input_held = count_unusable_steps(control, status);
    if (is_law_skipped) {
        lw_law_skip_step(&control->law, is_input_held);
    }
    if (!is_input_held) {
        lw_copy(input, lw_default_input, LW_INPUTS);
    }
    if (status == LW_FAILED || !is_input_held) {
        clear_predictions(control);
    } else if (!has_state) {
        repeat_prediction(control);
    }
    shift_input_history(control);
    lw_clamp_input(input, control->settings, control->inputs[0]);
    lw_copy(signals->inputs, control->inputs[0], LW_INPUTS);
    signals->status = status;
}

static inline void shift_preview(lw_control_t *control)
{
    for (int k = 0; k < LW_PREVIEW; k++) {
        lw_copy(control->reference + k * LW_NR, control->reference + (k + 1) * LW_NR, LW_NR);
    }
}

static inline void prepare_controller_task(lw_control_t *control, const lw_signals_t *signals)
{
    (void)signals;
    shift_preview(control);
}

static const lw_task_t lw_controller_task = {
    .rate_divisor = 1u,
    .compute_feedback = run_controller_task,
    .prepare_step = prepare_controller_task,
};

#endif
