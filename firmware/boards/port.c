#include "lw_board_port.h"
#include "lw_motor_driver.h"

/* A flood of bytes delays a step by no more than the time to parse this many. */
#define MAX_BYTES_PER_POLL (2u * LW_FRAMED_SIZE(sizeof(lw_request_t)))

_Static_assert(sizeof LW_BOARD_NAME <= sizeof((lw_welcome_message_t *)0)->board_name, "the board's name is too long");

static void send_bytes(const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        lw_board_send_byte(bytes[i]);
    }
}

/* cortex_m/image.ld.in puts it in a separate section, where the stack analysis reads it. */
const lw_port_t lw_board_port = {
    .name = LW_BOARD_NAME,
    .get_time_us = lw_board_microseconds,
    .send_bytes = send_bytes,
    .get_send_capacity = lw_board_get_send_capacity,
    .get_overflow_count = lw_board_get_overflow_count,
    .start_watchdog = lw_board_start_watchdog,
    .feed_watchdog = lw_board_feed_watchdog,
    .get_reset_cause = lw_board_get_reset_cause,
    .set_deadline = lw_board_set_deadline,
    .cancel_deadline = lw_board_cancel_deadline,
    .get_clock = lw_board_clock,
    .start_stopwatch = lw_board_start_stopwatch,
    .stop_stopwatch = lw_board_stop_stopwatch,
    .wait_until = lw_board_wait_until,
#ifdef LW_STANDALONE
    .start_sensors = lw_start_motor_sensors,
    .read_sensors = lw_read_motor_sensors,
    .write_actuators = lw_write_motor_bridge,
#endif
};

void lw_board_run_app(lw_app_t *app)
{
    uint8_t byte;
    lw_board_wait_until(lw_app_get_wakeup_time(app));
    for (size_t count = 0; count < MAX_BYTES_PER_POLL && lw_board_receive_byte(&byte); count++) {
        if (lw_app_receive_byte(app, byte)) {
            lw_app_answer_request(app);
        }
    }
    lw_app_poll(app);
}
