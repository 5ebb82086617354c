/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* The state machine, and the only writer of the outputs. It knows a design only by its dc_motor_supervisor_config_t. */
#ifndef DC_MOTOR_SUPERVISOR_H
#define DC_MOTOR_SUPERVISOR_H

#include <stdbool.h>
#include <stdint.h>

#include "dc_motor_sizes.h"

#define DC_MOTOR_NO_SIGNAL UINT16_MAX

typedef struct {
    float low, high;             /* a sample outside this range counts as missing */
    uint32_t max_missed_samples; /* in consecutive steps */
    bool is_required;            /* no fallback can take over without this sensor */
} dc_motor_sensor_limits_t;

typedef struct {
    float low, high;
    int16_t sensor_index, estimate_index; /* -1 where the signal is not measured, or not estimated */
} dc_motor_envelope_t;

typedef struct {
    const float *fault_output;
    const float (*output_ranges)[2];
    const dc_motor_sensor_limits_t *sensors;
    const dc_motor_envelope_t *envelopes;
    uint32_t envelope_count;
    uint32_t max_outside_steps, max_recovery_steps, max_unusable_steps;
    uint32_t fallback_faults; /* bit n is set if the fallback takes over on fault n */
} dc_motor_supervisor_config_t;

typedef struct {
    const dc_motor_supervisor_config_t *config;
    float outputs[DC_MOTOR_INPUTS];
    /* Each angle's last sample inside its envelope, minus the envelope's centre. */
    float angle_anchors[DC_MOTOR_AT_LEAST_ONE(DC_MOTOR_ENVELOPE_ANGLES)];
    uint32_t step;       /* periods since the start */
    uint32_t fault_step; /* the step in which the fault was latched */
    /* Consecutive steps without a usable solve, outside the envelope, and without a sample. */
    uint32_t unusable_steps, outside_steps, missed_samples[DC_MOTOR_SUPERVISED_SENSORS];
    uint16_t fault_signal_index; /* among the sensors or the envelopes, or DC_MOTOR_NO_SIGNAL */
    uint8_t mode, fault;
    bool has_solved; /* a usable solve has occurred since this controller took over */
} dc_motor_supervisor_t;

/* Returns false while a fault is latched. */
bool dc_motor_supervisor_arm(dc_motor_supervisor_t *supervisor);
void dc_motor_supervisor_disarm(dc_motor_supervisor_t *supervisor);

/* Clears a latched fault, and then leaves the supervisor disarmed. */
void dc_motor_supervisor_clear_fault(dc_motor_supervisor_t *supervisor);

/* Latches `fault`, unless an earlier one is latched, and selects the fault output in any mode. */
void dc_motor_supervisor_stop(dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault, uint16_t signal_index);

/* Moves from the controller to its fallback, if that takes over on `fault`, and otherwise to the fault output.
 * It does nothing unless one of the two is running. */
void dc_motor_supervisor_trip(dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault, uint16_t signal_index);

/* Trips on a failed sensor, unless the running controller does not need it. */
void dc_motor_supervisor_reject_sensor(dc_motor_supervisor_t *supervisor, uint16_t sensor_index);

/* Replaces samples that are out of range by NaN, and rejects a sensor that has missed too many. */
void dc_motor_supervisor_check_sensors(dc_motor_supervisor_t *supervisor, float *samples, int sample_count);

/* `estimate` is NULL if this step has none. */
void dc_motor_supervisor_check_envelope(dc_motor_supervisor_t *supervisor, const float *samples, int sample_count,
                                  const float *estimate);

/* Returns whether `inputs` may be applied. A step without new samples does not count as a sensor fault. */
bool dc_motor_supervisor_check_solve(dc_motor_supervisor_t *supervisor, dc_motor_status_t status, const float *inputs,
                               bool has_new_samples);

/* Makes finite `inputs` the outputs, within their bounds, if a controller is running. */
void dc_motor_supervisor_apply(dc_motor_supervisor_t *supervisor, const float *inputs);

static inline bool dc_motor_supervisor_is_running(const dc_motor_supervisor_t *supervisor)
{
    return supervisor->mode == DC_MOTOR_MODE_ARMED || supervisor->mode == DC_MOTOR_MODE_FALLBACK;
}

#endif
