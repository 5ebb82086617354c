/* The step's clock and the watchdog. In real time and standalone, each tick latches the sensors, steps and reports. */
#include <stdatomic.h>
#include <string.h>

#include "lw_app_internal.h"

#define MIN_WATCHDOG_MS 20u
#define MAX_WATCHDOG_MS 20000u
#define LOCK_STEP_POLL_US 1000000u

/* Three periods, while the clock runs. */
static uint32_t get_watchdog_timeout_ms(void)
{
    const uint32_t timeout_ms = lw_design.period_us / 333u;
    if (timeout_ms < MIN_WATCHDOG_MS) {
        return MIN_WATCHDOG_MS;
    }
    return timeout_ms < MAX_WATCHDOG_MS ? timeout_ms : MAX_WATCHDOG_MS;
}

/* Starting a chip's watchdog can take several periods, so it is done before a step is due. */
void lw_set_clock_mode(lw_app_t *app, lw_clock_mode_t mode)
{
    const bool is_lock_step = mode == LW_CLOCK_MODE_LOCK_STEP;
    if (is_lock_step != (app->clock_mode == LW_CLOCK_MODE_LOCK_STEP)) {
        lw_port_start_watchdog(app->port, is_lock_step ? MAX_WATCHDOG_MS : get_watchdog_timeout_ms());
    }
    app->clock_mode = (uint8_t)mode;
}

void lw_app_start(lw_app_t *app, const lw_port_t *port)
{
    app->port = port;
    lw_reset_app(app, lw_port_get_reset_cause(port));
    if (LW_IS_STANDALONE) {
        lw_set_clock_mode(app, LW_CLOCK_MODE_RUNNING);
        app->timing.due_us = lw_port_get_time_us(port) + lw_design.period_us;
    }
}

void lw_latch_sensor_frame(lw_app_t *app)
{
    lw_mailbox_t *const mailbox = &app->mailbox;
    lw_timing_t *const timing = &app->timing;
    if (mailbox->has_traffic) {
        mailbox->has_traffic = false;
        timing->steps_since_traffic = 0;
    }
    if (LW_IS_STANDALONE || !mailbox->has_frame) {
        return;
    }
    mailbox->has_frame = false;
    const lw_sensor_frame_t *const frame = &mailbox->frames[mailbox->front_index];
    atomic_signal_fence(memory_order_acquire);
    if (!lw_set_origins(app, frame->message.origins)) {
        return;
    }
    timing->frame_number = frame->message.sequence;
    timing->sample_us = frame->arrival_us;
    timing->has_new_samples = true;
    memcpy(app->samples, frame->message.measurements, sizeof frame->message.measurements);
    lw_latch_image(app);
    if (LW_REFERENCES > 0) {
        (void)lw_design.set_reference(&app->design, frame->message.steps_ahead, frame->message.reference);
    }
    if (app->clock_mode == LW_CLOCK_MODE_WAITING) {
        timing->due_us += frame->arrival_us;
        lw_set_clock_mode(app, LW_CLOCK_MODE_RUNNING);
    }
}

static void read_samples(lw_app_t *app, uint32_t period_count)
{
    if (LW_IS_STANDALONE) {
        float origins[LW_ODOMETERS + 1] = {0};
        app->timing.sample_us = lw_port_get_time_us(app->port);
        app->timing.has_new_samples = true;
        lw_port_read_sensors(app->port, period_count, app->samples, origins);
        (void)lw_set_origins(app, origins);
    } else if (!app->timing.has_new_samples) {
        app->timing.missed_frame_count++;
        for (int i = 0; i < LW_SENSORS; i++) {
            app->samples[i] = NAN;
        }
    }
}

/* Moves due_us past `now_us`, and returns by how many periods. The fraction keeps the mean period exact. */
static uint32_t advance_schedule(lw_timing_t *timing, uint32_t now_us)
{
    uint64_t due = (uint64_t)timing->due_us << 32 | timing->due_fraction;
    uint32_t period_count = 0;
    do {
        due += (uint64_t)lw_design.period_us << 32 | lw_design.period_fraction;
        period_count++;
    } while (lw_is_time_reached(now_us, (uint32_t)(due >> 32)));
    timing->due_us = (uint32_t)(due >> 32);
    timing->due_fraction = (uint32_t)due;
    return period_count;
}

static void check_link_timeout(lw_app_t *app)
{
    lw_timing_t *const timing = &app->timing;
    timing->steps_since_traffic += timing->steps_since_traffic < UINT32_MAX;
    if (app->needs_link && timing->steps_since_traffic > lw_design.link_timeout_steps) {
        lw_raise_fault(app, LW_FAULT_LINK);
    }
}

static void run_tick(lw_app_t *app)
{
    lw_timing_t *const timing = &app->timing;
    lw_latch_sensor_frame(app);
    const uint32_t now_us = lw_port_get_time_us(app->port);
    /* A late start counts against the deadline, unless a PC's operating system caused it, or the last step did:
     * that step has already tripped the supervisor, and a fallback must not be charged for it. */
    const bool ignores_late_start = timing->was_late || lw_port_get_clock(app->port) != LW_CLOCK_CYCLES;
    lw_period_t period = {.start_us = ignores_late_start ? now_us : timing->due_us};
    const uint32_t skipped_count = advance_schedule(timing, now_us) - 1u;
    lw_start_deadline(app, &period);
    app->design.supervisor.step += skipped_count;
    if (app->is_arming_pending && app->design.supervisor.step + 1u > lw_design.wiring.arming_step) {
        app->is_arming_pending = false;
        (void)lw_design.arm(&app->design);
    }
    check_link_timeout(app);
    read_samples(app, skipped_count + 1u);
    period.has_new_samples = timing->has_new_samples;
    timing->has_new_samples = false;
    lw_run_period(app, &period);
    timing->overrun_count = (uint16_t)(timing->overrun_count + skipped_count + period.is_late);
    timing->was_late = period.is_late;
    if (timing->report_interval > 0 && (app->design.supervisor.step - 1u) % timing->report_interval == 0) {
        lw_send_report(app, &period, false);
    }
}

void lw_app_poll(lw_app_t *app)
{
    lw_port_feed_watchdog(app->port);
    if (app->clock_mode == LW_CLOCK_MODE_WAITING) {
        lw_latch_sensor_frame(app);
    }
    const bool is_running = app->clock_mode == LW_CLOCK_MODE_RUNNING;
    if (is_running && lw_is_time_reached(lw_port_get_time_us(app->port), app->timing.due_us)) {
        run_tick(app);
    }
}

uint32_t lw_app_get_wakeup_time(const lw_app_t *app)
{
    const uint32_t quarter_timeout_us = get_watchdog_timeout_ms() * 250u;
    const uint32_t max_sleep_us = app->clock_mode == LW_CLOCK_MODE_LOCK_STEP ? LOCK_STEP_POLL_US : quarter_timeout_us;
    const uint32_t feed_us = lw_port_get_time_us(app->port) + max_sleep_us;
    const bool is_step_first =
        app->clock_mode == LW_CLOCK_MODE_RUNNING && lw_is_time_reached(feed_us, app->timing.due_us);
    return is_step_first ? app->timing.due_us : feed_us;
}
