/* One period of the design's runtime, with the stopwatch, the deadline, injected faults and the actuators. */
#include <string.h>

#include "lw_app_internal.h"

void lw_write_outputs(const lw_app_t *app)
{
    const lw_supervisor_t *const supervisor = &app->design.supervisor;
    const bool is_enabled = supervisor->mode != LW_MODE_DISARMED;
    if (!app->timing.has_timer_expired) {
        lw_port_write_actuators(app->port, is_enabled, supervisor->outputs);
    }
    /* Tested again, because the deadline's interrupt may have come during that write. */
    if (app->timing.has_timer_expired) {
        lw_port_write_actuators(app->port, is_enabled, lw_design.get_fault_output());
    }
}

static void start_standalone(lw_app_t *app, lw_reset_cause_t cause)
{
    lw_supervisor_t *const supervisor = &app->design.supervisor;
    lw_port_start_sensors(app->port);
    (void)lw_design.set_reference(&app->design, 0, lw_design.wiring.initial_reference);
    app->is_arming_pending = lw_design.wiring.arms_automatically && cause == LW_RESET_POWER_ON;
    /* A restart may be unattended, so the plant gets its fault output and keeps it. */
    if (lw_design.wiring.arms_automatically && cause != LW_RESET_POWER_ON) {
        lw_design.stop_supervisor(supervisor, supervisor->fault, LW_NO_SIGNAL);
    }
}

void lw_reset_app(lw_app_t *app, lw_reset_cause_t cause)
{
    lw_supervisor_t *const supervisor = &app->design.supervisor;
    const lw_supervisor_t previous = *supervisor;
    lw_design.init_runtime(&app->design, NULL);
    supervisor->step = previous.step;
    supervisor->fault = previous.fault;
    supervisor->fault_step = previous.fault_step;
    supervisor->fault_signal_index = previous.fault_signal_index;
    for (int i = 0; i < LW_ODOMETERS; i++) {
        app->origins[i] = 0.0f;
    }
    if (LW_IMAGE_BYTES > 0) {
        lw_design.init_camera(&app->camera);
    }
    app->chunk_count = 0;
    app->is_connected = false;
    app->injected_fault = LW_FAULT_NONE;
    if (cause != LW_RESET_POWER_ON) {
        supervisor->fault = cause == LW_RESET_WATCHDOG ? LW_FAULT_WATCHDOG : LW_FAULT_CPU;
        supervisor->fault_signal_index = LW_NO_SIGNAL;
    }
    if (LW_IS_STANDALONE) {
        start_standalone(app, cause);
    }
    lw_write_outputs(app);
}

void lw_raise_fault(lw_app_t *app, lw_fault_t fault)
{
    lw_design.trip(&app->design, (lw_design_fault_t)fault);
    lw_write_outputs(app);
}

static void set_pending_reference(lw_app_t *app, lw_period_t *period)
{
    if (period->reference != NULL) {
        (void)lw_design.set_reference(&app->design, period->steps_ahead, period->reference);
        period->reference = NULL;
    }
}

static void run_controller(lw_app_t *app, lw_period_t *period, lw_step_t *step)
{
    const lw_port_t *const port = app->port;
    const uint32_t start = lw_port_start_stopwatch(port);
    set_pending_reference(app, period);
    lw_design.compute_feedback(&app->design, step);
    period->ticks += lw_port_stop_stopwatch(start, port);
    const uint32_t iterations = lw_design.get_iterations(&app->design);
    period->iterations = iterations < UINT16_MAX ? (uint16_t)iterations : UINT16_MAX;
    if (step->controller == LW_MODE_ARMED) {
        lw_trigger_injected_fault(app, period, LW_PHASE_CONTROL);
        if (lw_is_fault_injected(app, LW_FAULT_SOLVER)) {
            step->status = LW_STATUS_FAILED;
        }
        lw_check_deadline(app, period);
    }
    lw_design.apply_feedback(&app->design, step);
}

void lw_run_period(lw_app_t *app, lw_period_t *period)
{
    lw_step_t step = {.samples = app->samples, .sample_count = LW_SENSORS, .has_new_samples = period->has_new_samples};
    lw_trigger_injected_fault(app, period, LW_PHASE_SENSE);
    if (period->has_new_samples) {
        lw_run_camera(app, period);
    }
    lw_design.begin_step(&app->design, &step);
    /* The main controller sets the reference within its measured time. */
    if (app->design.supervisor.mode != LW_MODE_ARMED) {
        set_pending_reference(app, period);
        lw_trigger_injected_fault(app, period, LW_PHASE_CONTROL);
    }
    while (lw_design.select_controller(&app->design, &step)) {
        run_controller(app, period, &step);
    }
    lw_write_outputs(app);
    period->status = (uint8_t)step.status;
    period->has_estimate = step.has_estimate;
    lw_trigger_injected_fault(app, period, LW_PHASE_OUTPUT);
    lw_finish_deadline(app, period);
    lw_design.end_step(&app->design, &step);
}

void lw_copy_results(const lw_app_t *app, const lw_period_t *period, float *inputs, float *estimate,
                     float *camera_measurements)
{
    memcpy(inputs, app->design.supervisor.outputs, LW_INPUTS * sizeof(float));
    for (int i = 0; i < LW_ESTIMATES; i++) {
        estimate[i] = period->has_estimate ? lw_design.get_estimate(&app->design)[i] : NAN;
    }
    for (int i = 0; i < LW_CAMERA_MEASUREMENTS; i++) {
        camera_measurements[i] = period->has_new_samples ? app->camera.values[i] : NAN;
    }
}
