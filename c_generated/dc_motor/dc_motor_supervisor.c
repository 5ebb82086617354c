/* Internal to the library. Its public API is in dc_motor_controller.h. */
#include "dc_motor_supervisor.h"

#include <stddef.h>

#include "dc_motor_math.h"

/* For this many steps without a measurement, the controller's prediction is applied. */
#define MAX_PREDICTED_STEPS 3u

static void write_outputs(dc_motor_supervisor_t *supervisor, const float *inputs)
{
    for (int i = 0; i < DC_MOTOR_INPUTS; i++) {
        const float *const range = supervisor->config->output_ranges[i];
        supervisor->outputs[i] = dc_motor_clamp(inputs[i], range[0], range[1]);
    }
}

static void enter_mode(dc_motor_supervisor_t *supervisor, dc_motor_mode_t mode)
{
    supervisor->mode = (uint8_t)mode;
    write_outputs(supervisor, supervisor->config->fault_output);
}

static void latch_fault(dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault, uint16_t signal_index)
{
    if (supervisor->fault == DC_MOTOR_FAULT_NONE) {
        supervisor->fault = (uint8_t)fault;
        supervisor->fault_step = supervisor->step;
        supervisor->fault_signal_index = signal_index;
    }
}

static bool has_fallback_for(const dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault)
{
    return (supervisor->config->fallback_faults >> fault & 1u) != 0u;
}

bool dc_motor_supervisor_arm(dc_motor_supervisor_t *supervisor)
{
    if (supervisor->fault == DC_MOTOR_FAULT_NONE && supervisor->mode == DC_MOTOR_MODE_DISARMED) {
        *supervisor = (dc_motor_supervisor_t){.config = supervisor->config, .step = supervisor->step};
        enter_mode(supervisor, DC_MOTOR_MODE_ARMED);
    }
    return supervisor->fault == DC_MOTOR_FAULT_NONE;
}

void dc_motor_supervisor_disarm(dc_motor_supervisor_t *supervisor)
{
    enter_mode(supervisor, DC_MOTOR_MODE_DISARMED);
}

void dc_motor_supervisor_clear_fault(dc_motor_supervisor_t *supervisor)
{
    if (supervisor->fault != DC_MOTOR_FAULT_NONE) {
        supervisor->fault = DC_MOTOR_FAULT_NONE;
        dc_motor_supervisor_disarm(supervisor);
    }
}

void dc_motor_supervisor_stop(dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault, uint16_t signal_index)
{
    latch_fault(supervisor, fault, signal_index);
    enter_mode(supervisor, DC_MOTOR_MODE_SAFE);
}

void dc_motor_supervisor_trip(dc_motor_supervisor_t *supervisor, dc_motor_fault_t fault, uint16_t signal_index)
{
    if (supervisor->mode == DC_MOTOR_MODE_ARMED && has_fallback_for(supervisor, fault)) {
        latch_fault(supervisor, fault, signal_index);
        supervisor->mode = DC_MOTOR_MODE_FALLBACK;
        supervisor->unusable_steps = 0;
        supervisor->has_solved = false;
    } else if (dc_motor_supervisor_is_running(supervisor)) {
        dc_motor_supervisor_stop(supervisor, fault, signal_index);
    }
}

void dc_motor_supervisor_apply(dc_motor_supervisor_t *supervisor, const float *inputs)
{
    if (dc_motor_supervisor_is_running(supervisor) && dc_motor_are_all_finite(inputs, DC_MOTOR_INPUTS)) {
        write_outputs(supervisor, inputs);
    }
}

void dc_motor_supervisor_reject_sensor(dc_motor_supervisor_t *supervisor, uint16_t sensor_index)
{
    if (supervisor->config->sensors[sensor_index].is_required) {
        dc_motor_supervisor_stop(supervisor, DC_MOTOR_FAULT_SENSOR, sensor_index);
    } else if (supervisor->mode == DC_MOTOR_MODE_ARMED) {
        dc_motor_supervisor_trip(supervisor, DC_MOTOR_FAULT_SENSOR, sensor_index);
    }
}

void dc_motor_supervisor_check_sensors(dc_motor_supervisor_t *supervisor, float *samples, int sample_count)
{
    for (int i = 0; i < sample_count && dc_motor_supervisor_is_running(supervisor); i++) {
        const dc_motor_sensor_limits_t *const limits = &supervisor->config->sensors[i];
        if (dc_motor_is_finite(samples[i]) && samples[i] >= limits->low && samples[i] <= limits->high) {
            supervisor->missed_samples[i] = 0;
            continue;
        }
        samples[i] = NAN;
        if (supervisor->missed_samples[i] < limits->max_missed_samples) {
            supervisor->missed_samples[i]++;
        } else {
            dc_motor_supervisor_reject_sensor(supervisor, (uint16_t)i);
        }
    }
}

void dc_motor_supervisor_check_envelope(dc_motor_supervisor_t *supervisor, const float *samples, int sample_count,
                                  const float *estimate)
{
    const dc_motor_supervisor_config_t *const config = supervisor->config;
    bool is_inside = true;
    for (uint16_t i = 0; i < config->envelope_count; i++) {
        const dc_motor_envelope_t *const envelope = &config->envelopes[i];
        const bool is_measured = envelope->sensor_index >= 0 && envelope->sensor_index < sample_count;
        float value = NAN;
        if (is_measured) {
            value = samples[envelope->sensor_index];
        } else if (envelope->estimate_index >= 0 && estimate != NULL) {
            value = estimate[envelope->estimate_index];
        }
        /* A diverged estimate cannot show that its signal is inside. */
        const bool is_unknown = !is_measured && envelope->estimate_index >= 0 && estimate != NULL && !dc_motor_is_finite(value);
        if (is_unknown || value < envelope->low || value > envelope->high) {
            const bool is_recovering =
                supervisor->mode == DC_MOTOR_MODE_FALLBACK && has_fallback_for(supervisor, DC_MOTOR_FAULT_ENVELOPE);
            const uint32_t max_steps = is_recovering ? config->max_recovery_steps : config->max_outside_steps;
            if (++supervisor->outside_steps > max_steps) {
                dc_motor_supervisor_trip(supervisor, DC_MOTOR_FAULT_ENVELOPE, i);
            }
            return;
        }
        /* A missing sample does not show that the plant is back inside. */
        is_inside = is_inside && (!is_measured || dc_motor_is_finite(value));
    }
    if (is_inside) {
        supervisor->outside_steps = 0;
    }
}

bool dc_motor_supervisor_check_solve(dc_motor_supervisor_t *supervisor, dc_motor_status_t status, const float *inputs,
                               bool has_new_samples)
{
    const bool is_measurement_missing = status == DC_MOTOR_BAD_MEASUREMENT;
    const bool is_prediction = is_measurement_missing || status == DC_MOTOR_UNTRAINED;
    const bool is_finite = dc_motor_are_all_finite(inputs, DC_MOTOR_INPUTS);
    if (is_finite && !is_prediction && status != DC_MOTOR_FAILED) {
        supervisor->unusable_steps = 0;
        supervisor->has_solved = true;
        return true;
    }
    if (is_measurement_missing && !has_new_samples) {
        return false;
    }
    if (++supervisor->unusable_steps > supervisor->config->max_unusable_steps) {
        dc_motor_supervisor_trip(supervisor, is_measurement_missing ? DC_MOTOR_FAULT_SENSOR : DC_MOTOR_FAULT_SOLVER, DC_MOTOR_NO_SIGNAL);
    }
    return is_finite && is_prediction && supervisor->has_solved && supervisor->unusable_steps <= MAX_PREDICTED_STEPS;
}
