/* Fault injection, for testing what follows a fault. Each is a real fault wherever the port allows one. */
#include "lw_app_internal.h"

#define HANG_WATCHDOG_MS 20u

bool lw_schedule_fault(lw_app_t *app, unsigned fault, unsigned phase)
{
    const bool is_measured = fault == LW_FAULT_SENSOR || fault == LW_FAULT_ENVELOPE;
    if (LW_IS_STANDALONE || fault > LW_FAULT_WATCHDOG || is_measured || phase > LW_PHASE_OUTPUT) {
        return false;
    }
    app->injected_fault = (uint8_t)fault;
    app->injected_phase = (uint8_t)phase;
    app->is_injection_active = false;
    return true;
}

static void stall_until(const lw_port_t *port, uint32_t end_us)
{
    while (!lw_is_time_reached(lw_port_get_time_us(port), end_us)) {
        lw_port_feed_watchdog(port);
        lw_port_wait_until(port, lw_port_get_time_us(port) + 100u);
        /* With a byte waiting there is no sleep, and an emulator's time passes fastest in a busy loop. */
        for (volatile unsigned count = 0; count < 2000u; count++) {
        }
    }
}

static void trigger_crash(lw_app_t *app, lw_reset_cause_t cause)
{
    if (app->port->get_reset_cause == NULL) {
        lw_reset_app(app, cause);
    } else if (cause == LW_RESET_CPU_FAULT) {
        __builtin_trap();
    } else {
        lw_port_start_watchdog(app->port, HANG_WATCHDOG_MS);
        for (volatile unsigned count = 0;; count++) {
        }
    }
}

void lw_trigger_injected_fault(lw_app_t *app, lw_period_t *period, lw_phase_t phase)
{
    const lw_fault_t fault = app->injected_fault;
    if (LW_IS_STANDALONE || fault == LW_FAULT_NONE || phase != app->injected_phase) {
        return;
    }
    const bool is_clock_running = app->clock_mode == LW_CLOCK_MODE_RUNNING;
    if (fault == LW_FAULT_SOLVER || (fault == LW_FAULT_LINK && is_clock_running)) {
        const bool is_detected = app->design.supervisor.fault != LW_FAULT_NONE ||
                                 app->timing.steps_since_traffic > lw_design.link_timeout_steps;
        app->injected_fault = (uint8_t)(app->is_injection_active && is_detected ? LW_FAULT_NONE : fault);
        app->is_injection_active = true;
        return;
    }
    app->injected_fault = LW_FAULT_NONE;
    if (fault == LW_FAULT_CPU || fault == LW_FAULT_WATCHDOG) {
        trigger_crash(app, fault == LW_FAULT_CPU ? LW_RESET_CPU_FAULT : LW_RESET_WATCHDOG);
    } else if (is_clock_running) {
        stall_until(app->port, period->start_us + lw_design.period_us + lw_design.period_us / 2u + 1u);
    } else {
        /* Lock-step has no deadline and no timeout. */
        lw_raise_fault(app, fault);
    }
}
