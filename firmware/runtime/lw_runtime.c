/* One supervised period. The library, SIL and the boards all run this. */
#include "lw_runtime.h"

#include <stddef.h>

#include "lw_supervision.h"

static const lw_runtime_config_t *const design = &lw_runtime_config;

static void note_fallback_input(lw_state_t *state)
{
    if (design->note_fallback_applied != NULL && state->has_fallback_started) {
        design->note_fallback_applied(state);
    }
}

static bool is_fallback_selected(const lw_step_t *step)
{
    return design->run_fallback != NULL && step->controller == LW_MODE_FALLBACK;
}

/* Under a fallback, the estimator task runs only if an envelope bounds a signal that is not measured. */
static const float *estimate_for_envelope(lw_state_t *state, const lw_step_t *step)
{
    const lw_supervisor_t *const supervisor = &state->supervisor;
    float samples[LW_MEASUREMENTS];
    if (!design->estimates_in_fallback) {
        return NULL;
    }
    lw_copy(samples, step->samples, LW_MEASUREMENTS);
    if (supervisor->fault == LW_FAULT_SENSOR && supervisor->fault_signal_index < LW_MEASUREMENTS) {
        samples[supervisor->fault_signal_index] = NAN;
    }
    lw_control_run_estimator(&state->control, samples);
    return lw_estimate(state);
}

void lw_begin_step(lw_state_t *state, lw_step_t *step)
{
    lw_supervisor_t *const supervisor = &state->supervisor;
    step->status = LW_IDLE;
    state->has_stepped = true;
    if (design->is_supervised && step->has_new_samples) {
        lw_wrap_samples(step->samples, supervisor->angle_anchors);
        lw_supervisor_check_sensors(supervisor, step->samples, step->sample_count);
    }
    if (design->is_supervised && lw_supervisor_is_running(supervisor)) {
        design->monitor_sensors(state, step->samples);
    }
    if (design->run_fallback != NULL && supervisor->mode == LW_MODE_FALLBACK) {
        lw_supervisor_check_envelope(supervisor, step->samples, step->sample_count, estimate_for_envelope(state, step));
    }
}

bool lw_select_controller(lw_state_t *state, lw_step_t *step)
{
    if (!lw_supervisor_is_running(&state->supervisor) || state->supervisor.mode == step->controller) {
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

void lw_compute_feedback(lw_state_t *state, lw_step_t *step)
{
    if (is_fallback_selected(step)) {
        design->run_fallback(state, step);
    } else {
        step->status = lw_control_run_step(&state->control, step->samples, step->inputs, state->supervisor.step);
    }
}

void lw_apply_feedback(lw_state_t *state, lw_step_t *step)
{
    lw_supervisor_t *const supervisor = &state->supervisor;
    bool is_usable = supervisor->mode == step->controller;
    if (design->is_supervised && is_usable) {
        is_usable = lw_supervisor_check_solve(supervisor, step->status, step->inputs, step->has_new_samples);
    }
    if (design->is_supervised && step->controller == LW_MODE_ARMED) {
        const bool is_estimate_valid = step->status != LW_FAILED && step->status != LW_BAD_MEASUREMENT;
        const float *const estimate = is_estimate_valid ? lw_estimate(state) : NULL;
        lw_supervisor_check_envelope(supervisor, step->samples, step->sample_count, estimate);
    }
    if (is_usable && supervisor->mode == step->controller) {
        lw_supervisor_apply(supervisor, step->inputs);
    }
    if (!is_usable || supervisor->mode != LW_MODE_ARMED) {
        lw_control_note_applied(&state->control, supervisor->outputs);
        note_fallback_input(state);
    }
}

void lw_end_step(lw_state_t *state, const lw_step_t *step)
{
    /* The main controller shifts the preview in its step. */
    if (!step->has_estimate) {
        lw_pass(state);
    }
    state->status = (uint8_t)step->status;
    state->supervisor.step++;
}

static uint32_t get_time_us(const lw_state_t *state)
{
    return state->port == NULL ? 0u : state->port->get_time_us();
}

static void check_deadline(lw_state_t *state, uint32_t start_us)
{
    if (design->is_supervised && get_time_us(state) - start_us > design->deadline_us) {
        lw_trip(state, LW_FAULT_DEADLINE);
    }
}

bool lw_run_step(lw_state_t *state, const float *measurements, float *inputs)
{
    float samples[LW_MEASUREMENTS];
    lw_step_t step = {.samples = samples, .sample_count = LW_MEASUREMENTS, .has_new_samples = true};
    uint32_t start_us = get_time_us(state);
    lw_copy(samples, measurements, LW_MEASUREMENTS);
    lw_begin_step(state, &step);
    while (lw_select_controller(state, &step)) {
        lw_compute_feedback(state, &step);
        check_deadline(state, start_us);
        lw_apply_feedback(state, &step);
        /* A fallback is not charged for the controller's time. */
        start_us = get_time_us(state);
    }
    lw_end_step(state, &step);
    lw_copy(inputs, state->supervisor.outputs, LW_INPUTS);
    return state->supervisor.mode != LW_MODE_DISARMED;
}

lw_status_t lw_step(lw_state_t *state, const float *measurements, float *inputs)
{
    (void)lw_run_step(state, measurements, inputs);
    return lw_get_status(state);
}

void lw_init_runtime(lw_state_t *state, const lw_port_t *port)
{
    lw_control_init(&state->control);
    state->supervisor = (lw_supervisor_t){.config = design->supervisor};
    if (design->is_supervised) {
        design->init_monitor(state);
    }
    state->port = port;
    state->status = LW_IDLE;
    state->has_stepped = false;
    state->has_fallback_started = false;
    lw_disarm(state);
}

void lw_init(lw_state_t *state)
{
    lw_init_runtime(state, NULL);
    (void)lw_arm(state);
}

bool lw_arm(lw_state_t *state)
{
    lw_supervisor_t *const supervisor = &state->supervisor;
    if (supervisor->mode == LW_MODE_DISARMED) {
        if (state->has_stepped) {
            lw_control_restart(&state->control, supervisor->outputs);
        }
        state->has_stepped = false;
        state->has_fallback_started = false;
        if (design->is_supervised) {
            design->restart_monitor(state);
        }
    }
    return lw_supervisor_arm(supervisor);
}

void lw_restart(lw_state_t *state, const float *inputs)
{
    lw_clear_fault(state);
    lw_disarm(state);
    state->has_stepped = false;
    (void)lw_arm(state);
    lw_control_restart(&state->control, inputs);
    lw_supervisor_apply(&state->supervisor, inputs);
}

void lw_note_applied(lw_state_t *state, const float *inputs)
{
    lw_control_note_applied(&state->control, inputs);
    lw_supervisor_apply(&state->supervisor, inputs);
    note_fallback_input(state);
}

uint32_t lw_iterations(const lw_state_t *state)
{
    if (design->get_fallback_iterations != NULL && state->has_fallback_started) {
        return design->get_fallback_iterations(state);
    }
    return state->control.law.iterations;
}

void lw_disarm(lw_state_t *state) { lw_supervisor_disarm(&state->supervisor); }

void lw_clear_fault(lw_state_t *state) { lw_supervisor_clear_fault(&state->supervisor); }

void lw_trip(lw_state_t *state, lw_fault_t fault)
{
    if (fault != LW_FAULT_NONE) {
        lw_supervisor_trip(&state->supervisor, fault, LW_NO_SIGNAL);
    }
}

lw_mode_t lw_get_mode(const lw_state_t *state) { return (lw_mode_t)state->supervisor.mode; }

lw_fault_t lw_get_fault(const lw_state_t *state) { return (lw_fault_t)state->supervisor.fault; }

lw_status_t lw_get_status(const lw_state_t *state) { return (lw_status_t)state->status; }

const float *lw_get_fault_output(void) { return design->supervisor->fault_output; }

bool lw_set_reference(lw_state_t *state, uint32_t steps_ahead, const float *values)
{
    return lw_control_set_reference(&state->control, steps_ahead, values);
}

const float *lw_reference(const lw_state_t *state) { return state->control.reference; }

bool lw_set_parameters(lw_state_t *state, const float *values)
{
    return lw_control_set_parameters(&state->control, values);
}

bool lw_set_tunable(lw_state_t *state, uint32_t index, float value)
{
    return lw_control_set_tunable(&state->control, index, value);
}

float lw_tunable(const lw_state_t *state, uint32_t index) { return lw_control_get_tunable(&state->control, index); }

void lw_pass(lw_state_t *state) { lw_control_skip_step(&state->control); }

const float *lw_estimate(const lw_state_t *state) { return lw_control_get_estimate(&state->control); }
