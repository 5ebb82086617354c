/* Internal to the library. Its public API is in dc_motor_controller.h. */
/* One supervised period. The library, SIL and the boards all run this. */
#include "dc_motor_runtime.h"

#include <stddef.h>

#include "dc_motor_supervision.h"

static const dc_motor_runtime_config_t *const design = &dc_motor_runtime_config;

static void note_fallback_input(dc_motor_state_t *state)
{
    if (design->note_fallback_applied != NULL && state->has_fallback_started) {
        design->note_fallback_applied(state);
    }
}

static bool is_fallback_selected(const dc_motor_step_t *step)
{
    return design->run_fallback != NULL && step->controller == DC_MOTOR_MODE_FALLBACK;
}

/* Under a fallback, the estimator task runs only if an envelope bounds a signal that is not measured. */
static const float *estimate_for_envelope(dc_motor_state_t *state, const dc_motor_step_t *step)
{
    const dc_motor_supervisor_t *const supervisor = &state->supervisor;
    float samples[DC_MOTOR_MEASUREMENTS];
    if (!design->estimates_in_fallback) {
        return NULL;
    }
    dc_motor_copy(samples, step->samples, DC_MOTOR_MEASUREMENTS);
    if (supervisor->fault == DC_MOTOR_FAULT_SENSOR && supervisor->fault_signal_index < DC_MOTOR_MEASUREMENTS) {
        samples[supervisor->fault_signal_index] = NAN;
    }
    dc_motor_control_run_estimator(&state->control, samples);
    return dc_motor_estimate(state);
}

void dc_motor_begin_step(dc_motor_state_t *state, dc_motor_step_t *step)
{
    dc_motor_supervisor_t *const supervisor = &state->supervisor;
    step->status = DC_MOTOR_IDLE;
    state->has_stepped = true;
    if (design->is_supervised && step->has_new_samples) {
        dc_motor_wrap_samples(step->samples, supervisor->angle_anchors);
        dc_motor_supervisor_check_sensors(supervisor, step->samples, step->sample_count);
    }
    if (design->is_supervised && dc_motor_supervisor_is_running(supervisor)) {
        design->monitor_sensors(state, step->samples);
    }
    if (design->run_fallback != NULL && supervisor->mode == DC_MOTOR_MODE_FALLBACK) {
        dc_motor_supervisor_check_envelope(supervisor, step->samples, step->sample_count, estimate_for_envelope(state, step));
    }
}

bool dc_motor_select_controller(dc_motor_state_t *state, dc_motor_step_t *step)
{
    if (!dc_motor_supervisor_is_running(&state->supervisor) || state->supervisor.mode == step->controller) {
        return false;
    }
    step->controller = state->supervisor.mode;
    if (is_fallback_selected(step)) {
        design->prepare_fallback(state);
    } else {
        step->has_estimate = true;
    }
    return true;
}

void dc_motor_compute_feedback(dc_motor_state_t *state, dc_motor_step_t *step)
{
    if (is_fallback_selected(step)) {
        design->run_fallback(state, step);
    } else {
        step->status = dc_motor_control_run_step(&state->control, step->samples, step->inputs, state->supervisor.step);
    }
}

void dc_motor_apply_feedback(dc_motor_state_t *state, dc_motor_step_t *step)
{
    dc_motor_supervisor_t *const supervisor = &state->supervisor;
    bool is_usable = supervisor->mode == step->controller;
    if (design->is_supervised && is_usable) {
        is_usable = dc_motor_supervisor_check_solve(supervisor, step->status, step->inputs, step->has_new_samples);
    }
    if (design->is_supervised && step->controller == DC_MOTOR_MODE_ARMED) {
        const bool is_estimate_valid = step->status != DC_MOTOR_FAILED && step->status != DC_MOTOR_BAD_MEASUREMENT;
        const float *const estimate = is_estimate_valid ? dc_motor_estimate(state) : NULL;
        dc_motor_supervisor_check_envelope(supervisor, step->samples, step->sample_count, estimate);
    }
    if (is_usable && supervisor->mode == step->controller) {
        dc_motor_supervisor_apply(supervisor, step->inputs);
    }
    if (!is_usable || supervisor->mode != DC_MOTOR_MODE_ARMED) {
        dc_motor_control_note_applied(&state->control, supervisor->outputs);
        note_fallback_input(state);
    }
}

void dc_motor_end_step(dc_motor_state_t *state, const dc_motor_step_t *step)
{
    /* The main controller shifts the preview in its step. */
    if (!step->has_estimate) {
        dc_motor_pass(state);
    }
    state->status = (uint8_t)step->status;
    state->supervisor.step++;
}

static uint32_t get_time_us(const dc_motor_state_t *state)
{
    return state->port == NULL ? 0u : state->port->get_time_us();
}

static void check_deadline(dc_motor_state_t *state, uint32_t start_us)
{
    if (design->is_supervised && get_time_us(state) - start_us > design->deadline_us) {
        dc_motor_trip(state, DC_MOTOR_FAULT_DEADLINE);
    }
}

bool dc_motor_run_step(dc_motor_state_t *state, const float *measurements, float *inputs)
{
    float samples[DC_MOTOR_MEASUREMENTS];
    dc_motor_step_t step = {.samples = samples, .sample_count = DC_MOTOR_MEASUREMENTS, .has_new_samples = true};
    uint32_t start_us = get_time_us(state);
    dc_motor_copy(samples, measurements, DC_MOTOR_MEASUREMENTS);
    dc_motor_begin_step(state, &step);
    while (dc_motor_select_controller(state, &step)) {
        dc_motor_compute_feedback(state, &step);
        check_deadline(state, start_us);
        dc_motor_apply_feedback(state, &step);
        /* A fallback is not charged for the controller's time. */
        start_us = get_time_us(state);
    }
    dc_motor_end_step(state, &step);
    dc_motor_copy(inputs, state->supervisor.outputs, DC_MOTOR_INPUTS);
    return state->supervisor.mode != DC_MOTOR_MODE_DISARMED;
}

dc_motor_status_t dc_motor_step(dc_motor_state_t *state, const float *measurements, float *inputs)
{
    (void)dc_motor_run_step(state, measurements, inputs);
    return dc_motor_get_status(state);
}

void dc_motor_init_runtime(dc_motor_state_t *state, const dc_motor_port_t *port)
{
    dc_motor_control_init(&state->control);
    state->supervisor = (dc_motor_supervisor_t){.config = design->supervisor};
    if (design->is_supervised) {
        design->init_monitor(state);
    }
    state->port = port;
    state->status = DC_MOTOR_IDLE;
    state->has_stepped = false;
    state->has_fallback_started = false;
    dc_motor_disarm(state);
}

void dc_motor_init(dc_motor_state_t *state)
{
    dc_motor_init_runtime(state, NULL);
    (void)dc_motor_arm(state);
}

bool dc_motor_arm(dc_motor_state_t *state)
{
    dc_motor_supervisor_t *const supervisor = &state->supervisor;
    if (supervisor->mode == DC_MOTOR_MODE_DISARMED) {
        if (state->has_stepped) {
            dc_motor_control_restart(&state->control, supervisor->outputs);
        }
        state->has_stepped = false;
        state->has_fallback_started = false;
        if (design->is_supervised) {
            design->restart_monitor(state);
        }
    }
    return dc_motor_supervisor_arm(supervisor);
}

void dc_motor_restart(dc_motor_state_t *state, const float *inputs)
{
    dc_motor_clear_fault(state);
    dc_motor_disarm(state);
    state->has_stepped = false;
    (void)dc_motor_arm(state);
    dc_motor_control_restart(&state->control, inputs);
    dc_motor_supervisor_apply(&state->supervisor, inputs);
}

void dc_motor_note_applied(dc_motor_state_t *state, const float *inputs)
{
    dc_motor_control_note_applied(&state->control, inputs);
    dc_motor_supervisor_apply(&state->supervisor, inputs);
    note_fallback_input(state);
}

uint32_t dc_motor_iterations(const dc_motor_state_t *state)
{
    if (design->get_fallback_iterations != NULL && state->has_fallback_started) {
        return design->get_fallback_iterations(state);
    }
    return state->control.law.iterations;
}

void dc_motor_disarm(dc_motor_state_t *state) { dc_motor_supervisor_disarm(&state->supervisor); }

void dc_motor_clear_fault(dc_motor_state_t *state) { dc_motor_supervisor_clear_fault(&state->supervisor); }

void dc_motor_trip(dc_motor_state_t *state, dc_motor_fault_t fault)
{
    if (fault != DC_MOTOR_FAULT_NONE) {
        dc_motor_supervisor_trip(&state->supervisor, fault, DC_MOTOR_NO_SIGNAL);
    }
}

dc_motor_mode_t dc_motor_get_mode(const dc_motor_state_t *state) { return (dc_motor_mode_t)state->supervisor.mode; }

dc_motor_fault_t dc_motor_get_fault(const dc_motor_state_t *state) { return (dc_motor_fault_t)state->supervisor.fault; }

dc_motor_status_t dc_motor_get_status(const dc_motor_state_t *state) { return (dc_motor_status_t)state->status; }

const float *dc_motor_get_fault_output(void) { return design->supervisor->fault_output; }

bool dc_motor_set_reference(dc_motor_state_t *state, uint32_t steps_ahead, const float *values)
{
    return dc_motor_control_set_reference(&state->control, steps_ahead, values);
}

const float *dc_motor_reference(const dc_motor_state_t *state) { return state->control.reference; }

bool dc_motor_set_parameters(dc_motor_state_t *state, const float *values)
{
    return dc_motor_control_set_parameters(&state->control, values);
}

bool dc_motor_set_tunable(dc_motor_state_t *state, uint32_t index, float value)
{
    return dc_motor_control_set_tunable(&state->control, index, value);
}

float dc_motor_tunable(const dc_motor_state_t *state, uint32_t index) { return dc_motor_control_get_tunable(&state->control, index); }

void dc_motor_pass(dc_motor_state_t *state) { dc_motor_control_skip_step(&state->control); }

const float *dc_motor_estimate(const dc_motor_state_t *state) { return dc_motor_control_get_estimate(&state->control); }
