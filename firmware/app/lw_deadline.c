/* The deadline of a step, and the timer that writes the fault output if the step does not end.
 *
 * The interrupt may come in the middle of any change to the design's state, so it changes none. It sets a flag and
 * writes the outputs. The supervisor latches the fault when the step returns; if it never does, the watchdog restarts
 * the firmware. */
#include "lw_app_internal.h"

/* How long after its deadline a step may still end by itself, where that gives a better output than the timer's. */
#define GRACE_US (lw_design.period_us - lw_design.period_us / 4u)

static bool can_fallback_take_over(const lw_supervisor_t *supervisor)
{
    return supervisor->mode == LW_MODE_ARMED && (supervisor->config->fallback_faults >> LW_FAULT_DEADLINE & 1u);
}

void lw_app_handle_deadline(void *context)
{
    lw_app_t *const app = context;
    if (!lw_design.is_supervised) {
        return;
    }
    app->timing.has_timer_expired = true;
    lw_write_outputs(app);
    /* A HIL image's outputs are its reports. Its timer runs only during a step, when nothing else is sending. */
    if (!LW_IS_STANDALONE && app->design.supervisor.mode != LW_MODE_DISARMED) {
        lw_send_report(app, &(lw_period_t){.start_us = app->timing.start_us, .status = LW_STATUS_IDLE}, true);
    }
}

void lw_start_deadline(lw_app_t *app, const lw_period_t *period)
{
    /* A fallback can take over without a gap, and a step's report gives its duration. */
    const bool has_grace = !LW_IS_STANDALONE || can_fallback_take_over(&app->design.supervisor);
    app->timing.start_us = period->start_us;
    if (lw_design.is_supervised) {
        lw_port_set_deadline(app->port, period->start_us + LW_MAX_PERIOD_US + (has_grace ? GRACE_US : 1u), app);
    }
}

void lw_check_deadline(lw_app_t *app, lw_period_t *period)
{
    if (app->clock_mode != LW_CLOCK_MODE_RUNNING || period->is_late) {
        return;
    }
    period->is_late =
        app->timing.has_timer_expired || lw_port_get_time_us(app->port) - period->start_us > LW_MAX_PERIOD_US;
    if (lw_design.is_supervised && period->is_late) {
        lw_raise_fault(app, LW_FAULT_DEADLINE);
    }
}

void lw_finish_deadline(lw_app_t *app, lw_period_t *period)
{
    lw_timing_t *const timing = &app->timing;
    if (app->clock_mode != LW_CLOCK_MODE_RUNNING) {
        return;
    }
    lw_port_cancel_deadline(app->port);
    lw_check_deadline(app, period);
    if (timing->has_timer_expired) {
        /* A fallback's result is as stale as the step. It drives the plant from the next step on. */
        lw_design.note_applied(&app->design, lw_design.get_fault_output());
        timing->has_timer_expired = false;
    }
    /* The motor is also guarded between steps, except where a PC's operating system may start the next one late. */
    if (LW_IS_STANDALONE && lw_port_get_clock(app->port) == LW_CLOCK_CYCLES) {
        const uint32_t now_us = lw_port_get_time_us(app->port);
        const bool is_behind = period->is_late && lw_is_time_reached(now_us, timing->due_us);
        const uint32_t next_start_us = is_behind ? now_us : timing->due_us;
        lw_port_set_deadline(app->port, next_start_us + LW_MAX_PERIOD_US + 1u, app);
    }
}
