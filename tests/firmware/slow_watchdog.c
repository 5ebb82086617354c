/* Starts the clock on a board whose watchdog takes 48 ms to start, which is the timeout of ST's HAL. */
#include <stdio.h>

#include "fake/lw_fake.h"
#include "lw_board_port.h"

static lw_app_t app;

lw_clock_t lw_board_clock(void) { return LW_CLOCK_CYCLES; }
uint32_t lw_board_start_stopwatch(void) { return 0; }
uint32_t lw_board_stop_stopwatch(uint32_t start) { return start; }

static bool has_watchdog_expired;

static void poll_app(void)
{
    lw_board_run_app(&app);
    has_watchdog_expired |= lw_fake_has_watchdog_expired();
}

int main(void)
{
    lw_fake_board.watchdog_start_us = 48000;
    lw_app_start(&app, &lw_board_port);
    app.is_connected = true;
    const lw_start_message_t start = {.kind = LW_KIND_START, .sequence = 1, .offset_us = 5000, .report_interval = 1};
    (void)lw_app_exchange_message(&app, &start, sizeof start);
    (void)lw_design.arm(&app.design);
    for (int i = 0; i < 100 && app.clock_mode == LW_CLOCK_MODE_WAITING; i++) {
        const uint32_t start_us = lw_fake_board.microseconds;
        poll_app();
        const uint32_t timeout_us = 1000u * lw_fake_board.watchdog_ms;
        has_watchdog_expired |= (timeout_us > 0 && lw_fake_board.microseconds - start_us >= timeout_us);
    }
    const lw_sensor_frame_message_t frame = {.kind = LW_KIND_SENSOR_FRAME};
    (void)lw_app_exchange_message(&app, &frame, sizeof frame);
    lw_app_poll(&app);
    while (app.design.supervisor.step == 0) {
        poll_app();
    }
    printf("fault %d, overruns %d, expired %d", app.design.supervisor.fault, app.timing.overrun_count,
           has_watchdog_expired);
}
