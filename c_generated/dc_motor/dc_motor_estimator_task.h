/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The estimator task: from the measurements to the state. It is the EKF, or without one a check of the samples. */
#ifndef DC_MOTOR_ESTIMATOR_TASK_H
#define DC_MOTOR_ESTIMATOR_TASK_H

#include "dc_motor_task.h"

#if DC_MOTOR_ESTIMATES > 0
static inline void reset_estimator(dc_motor_control_t *control)
{
    dc_motor_ekf_init(&control->ekf);
    control->has_first_sample = false;
}

static inline const float *get_estimate(const dc_motor_control_t *control) { return control->ekf.estimate; }

static inline void update_estimate(dc_motor_control_t *control, const float *measurements)
{
    dc_motor_ekf_t *const ekf = &control->ekf;
    if (control->has_first_sample) {
        dc_motor_ekf_predict(ekf, DC_MOTOR_DELAYED_INPUT(control), control->settings);
    }
    dc_motor_load_preview(control, 0);
    if (dc_motor_ekf_correct(ekf, measurements, DC_MOTOR_DELAYED_INPUT(control), control->settings) > 0) {
        control->has_first_sample = true;
        control->steps_since_sample = 0;
    } else if (control->steps_since_sample < DC_MOTOR_SAMPLE_INTERVAL) {
        control->steps_since_sample++;
    }
}

static inline void run_estimator_task(dc_motor_control_t *control, dc_motor_signals_t *signals)
{
    const float *const estimate = control->ekf.estimate;
    update_estimate(control, signals->measurements);
    if (!control->has_first_sample) {
        return;
    }
    if (!dc_motor_are_all_finite(estimate, DC_MOTOR_NE)) {
        signals->state_status = DC_MOTOR_FAILED;
        return;
    }
    for (int i = 0; i < DC_MOTOR_ESTIMATED; i++) {
        control->settings[dc_motor_estimated_slots[i]] = estimate[DC_MOTOR_STATES + i];
    }
    /* Without samples, the law runs on the prediction. */
    signals->state = estimate;
    signals->state_status = control->steps_since_sample < DC_MOTOR_SAMPLE_INTERVAL ? DC_MOTOR_SOLVED : DC_MOTOR_BAD_MEASUREMENT;
}

/* An extreme outlier would corrupt every later step, but a valid estimate has to survive a failed solve. */
static inline void prepare_estimator_task(dc_motor_control_t *control, const dc_motor_signals_t *signals)
{
    if (signals->status == DC_MOTOR_FAILED && (signals->state_status == DC_MOTOR_FAILED || control->ekf.has_extreme_innovation)) {
        reset_estimator(control);
    }
}
#else
static inline void reset_estimator(dc_motor_control_t *control) { (void)control; }

/* Any valid pointer serves for an empty estimate. */
static inline const float *get_estimate(const dc_motor_control_t *control) { return control->settings; }

static inline void update_estimate(dc_motor_control_t *control, const float *measurements)
{
    (void)measurements;
    dc_motor_load_preview(control, 0);
}

static inline void run_estimator_task(dc_motor_control_t *control, dc_motor_signals_t *signals)
{
    update_estimate(control, signals->measurements);
    if (DC_MOTOR_OPEN_LOOP || dc_motor_are_all_finite(signals->measurements, DC_MOTOR_MEASUREMENTS)) {
        signals->state = signals->measurements;
        signals->state_status = DC_MOTOR_SOLVED;
    }
}

static inline void prepare_estimator_task(dc_motor_control_t *control, const dc_motor_signals_t *signals)
{
    (void)control;
    (void)signals;
}
#endif

static const dc_motor_task_t dc_motor_estimator_task = {
    .rate_divisor = 1u,
    .compute_feedback = run_estimator_task,
    .prepare_step = prepare_estimator_task,
};

#endif
