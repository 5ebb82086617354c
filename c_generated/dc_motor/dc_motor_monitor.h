/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* Detects a stuck, unplugged or reversed sensor, from its samples and the model's response to the inputs. */
#ifndef DC_MOTOR_MONITOR_H
#define DC_MOTOR_MONITOR_H

#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_sizes.h"

typedef struct {
    int32_t reference_index; /* of the reference that this signal tracks, or -1 */
    float noise;             /* the declared standard deviation, or 0 */
    uint32_t frozen_samples; /* identical samples that count as frozen, or 0 for an unchecked sensor */
    bool has_model;          /* the other members are valid */
    float noise_gain;        /* from the sensor's noise to its measured response */
    /* The weight of one step in the responses' mean squares, and in their long-term mean. */
    float averaging, background_averaging;
    float min_jump;          /* the most that the inputs can move the signal in one sample */
    float min_disturbance;   /* the RMS difference of the responses that shows a cause in the plant */
    /* The sum of that difference under a load of one deadband, and under one that no input can balance. */
    float max_friction, max_load;
    uint32_t confirm_samples, reversed_steps; /* how long a discontinuity, and a reversed response, must last */
    /* After wait_steps * DC_MOTOR_WAIT_RATIO^n steps, the model moves the signal by movement_gains[n] times the sum of the
     * responses' difference. */
    uint32_t wait_steps;
    float movement_gains[DC_MOTOR_WAIT_COUNT];
} dc_motor_sensor_check_t;

/* Statistics of a sensor's samples. */
typedef struct {
    float increment, peak_increment; /* the last change, and the recent peak of its magnitude */
    float curvature;                 /* the magnitude of the last second difference */
    float peak_magnitude;            /* of all samples, which bounds their rounding errors */
    float noise_variance, resolution;
    uint32_t reversals, changes; /* one bit a sample: the change reversed its sign; the sample changed */
    uint32_t repeat_count;
    bool has_dithered; /* at any time */
    bool was_noisy;    /* just before the present run of identical samples */
    /* A discontinuity, the signal's motion since, and the samples since; 0 samples means none. */
    float jump, drift;
    uint32_t jump_samples;
    bool must_stay_frozen;
    bool has_increment;
} dc_motor_sample_history_t;

/* What the inputs have done since a signal came to rest. */
typedef struct {
    float initial_effort;
    float load, peak_load; /* the sum of the responses' difference: what would hold the signal there */
    uint32_t waited_steps; /* since the effort or the load passed the deadband */
} dc_motor_interval_t;

typedef struct {
    dc_motor_interval_t quiet, constant; /* the signal has stayed within its noise; it has not changed at all */
    float displacement;
    bool has_new_reference; /* within the quiet interval */
    /* False for an interval that began at arming, before which the inputs are unknown. */
    bool is_quiet_anchored, is_constant_anchored;
} dc_motor_rest_t;

/* Since the tracking error was last small, or changed its sign. */
typedef struct {
    float error, load;  /* the last error; the sum of the responses' difference */
    float onset_error;  /* when the input saturated */
    uint32_t saturated_steps;
} dc_motor_excursion_t;

typedef struct {
    dc_motor_sample_history_t history;
    dc_motor_excursion_t excursion;
    dc_motor_rest_t rest;
    /* Mean squares of the responses' difference and sum, and the long-term mean of the first. */
    float difference_power, sum_power, background_power;
    float onset_power, onset_effort; /* when the responses became opposite */
    uint32_t reversed_steps;         /* since then: those in which they were, less those in which they were not */
    bool has_sample;
} dc_motor_sensor_monitor_t;

/* All zero is the initial state. */
typedef struct {
    dc_motor_sensor_monitor_t sensors[DC_MOTOR_MEASUREMENTS];
    float samples[DC_MOTOR_MEASUREMENTS]; /* the last finite ones */
    float origins[DC_MOTOR_MEASUREMENTS]; /* to which they are relative; a restart keeps these */
    float memory[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_MONITOR_MEMORY)];
    /* The last references, and how far each has moved recently. The initial tracking error counts as motion. */
    float references[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_NR)], reference_motions[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_NR)];
    bool has_started;
} dc_motor_monitor_t;

/* What the controller knew in the last step, and the inputs that have acted since. */
typedef struct {
    const float *inputs, *estimate, *parameters, *reference;
} dc_motor_monitor_context_t;

void dc_motor_monitor_init(dc_motor_monitor_t *monitor);
void dc_motor_monitor_restart(dc_motor_monitor_t *monitor);

/* Call it once a period. Sets has_failed[i] for each of the DC_MOTOR_MEASUREMENTS sensors. */
void dc_motor_monitor_check_samples(dc_motor_monitor_t *monitor, const float *samples, const dc_motor_monitor_context_t *context,
                              bool *has_failed);

#endif
