/* The estimator task: from the measurements to the state. It is the EKF, or without one a check of the samples. */
#ifndef LW_ESTIMATOR_TASK_H
#define LW_ESTIMATOR_TASK_H

#include "lw_task.h"

#if LW_ESTIMATES > 0
static inline void reset_estimator(lw_control_t *control)
{
    lw_ekf_init(&control->ekf);
    control->has_first_sample = false;
}

static inline const float *get_estimate(const lw_control_t *control) { return control->ekf.estimate; }

static inline void update_estimate(lw_control_t *control, const float *measurements)
{
    lw_ekf_t *const ekf = &control->ekf;
    if (control->has_first_sample) {
        lw_ekf_predict(ekf, LW_DELAYED_INPUT(control), control->settings);
    }
    lw_load_preview(control, 0);
    if (lw_ekf_correct(ekf, measurements, LW_DELAYED_INPUT(control), control->settings) > 0) {
        control->has_first_sample = true;
        control->steps_since_sample = 0;
    } else if (control->steps_since_sample < LW_SAMPLE_INTERVAL) {
        control->steps_since_sample++;
    }
}

static inline void run_estimator_task(lw_control_t *control, lw_signals_t *signals)
{
    const float *const estimate = control->ekf.estimate;
    update_estimate(control, signals->measurements);
    if (!control->has_first_sample) {
        return;
    }
    if (!lw_are_all_finite(estimate, LW_NE)) {
        signals->state_status = LW_FAILED;
        return;
    }
    for (int i = 0; i < LW_ESTIMATED; i++) {
        control->settings[lw_estimated_slots[i]] = estimate[LW_STATES + i];
    }
    /* Without samples, the law runs on the prediction. */
    signals->state = estimate;
    signals->state_status = control->steps_since_sample < LW_SAMPLE_INTERVAL ? LW_SOLVED : LW_BAD_MEASUREMENT;
}

/* An extreme outlier would corrupt every later step, but a valid estimate has to survive a failed solve. */
static inline void prepare_estimator_task(lw_control_t *control, const lw_signals_t *signals)
{
    if (signals->status == LW_FAILED && (signals->state_status == LW_FAILED || control->ekf.has_extreme_innovation)) {
        reset_estimator(control);
    }
}
#else
static inline void reset_estimator(lw_control_t *control) { (void)control; }

/* Any valid pointer serves for an empty estimate. */
static inline const float *get_estimate(const lw_control_t *control) { return control->settings; }

static inline void update_estimate(lw_control_t *control, const float *measurements)
{
    (void)measurements;
    lw_load_preview(control, 0);
}

static inline void run_estimator_task(lw_control_t *control, lw_signals_t *signals)
{
    update_estimate(control, signals->measurements);
    if (LW_OPEN_LOOP || lw_are_all_finite(signals->measurements, LW_MEASUREMENTS)) {
        signals->state = signals->measurements;
        signals->state_status = LW_SOLVED;
    }
}

static inline void prepare_estimator_task(lw_control_t *control, const lw_signals_t *signals)
{
    (void)control;
    (void)signals;
}
#endif

static const lw_task_t lw_estimator_task = {
    .rate_divisor = 1u,
    .compute_feedback = run_estimator_task,
    .prepare_step = prepare_estimator_task,
};

#endif
