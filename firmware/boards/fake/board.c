#include "lw_fake.h"

lw_fake_board_t lw_fake_board;

void lw_board_init(void) {}

uint32_t lw_board_microseconds(void)
{
    return lw_fake_board.microseconds;
}

void lw_fake_advance_clock(uint32_t duration_us)
{
    const uint32_t end_us = lw_fake_board.microseconds + duration_us;
    void *const context = lw_fake_board.deadline_context;
    if (context != NULL && lw_is_time_reached(end_us, lw_fake_board.deadline_us)) {
        if (!lw_board_reached(lw_fake_board.deadline_us)) {
            lw_fake_board.microseconds = lw_fake_board.deadline_us;
        }
        lw_board_cancel_deadline();
        lw_app_handle_deadline(context);
    }
    lw_fake_board.microseconds = end_us;
}

void lw_board_set_deadline(uint32_t time_us, void *context)
{
    lw_fake_board.deadline_us = time_us;
    lw_fake_board.deadline_context = context;
    lw_fake_advance_clock(0);
}

void lw_board_cancel_deadline(void)
{
    lw_fake_board.deadline_context = NULL;
}

void lw_board_wait_until(uint32_t time_us)
{
    if (lw_fake_board.input_index == lw_fake_board.input_size && !lw_board_reached(time_us)) {
        lw_fake_advance_clock(time_us - lw_fake_board.microseconds);
    }
}

bool lw_board_receive_byte(uint8_t *byte)
{
    if (lw_fake_board.input_index == lw_fake_board.input_size) {
        lw_fake_board.input_index = 0;
        lw_fake_board.input_size = 0;
        return false;
    }
    *byte = lw_fake_board.input[lw_fake_board.input_index++];
    return true;
}

void lw_board_send_byte(uint8_t byte)
{
    if (lw_board_get_send_capacity() == 0) {
        lw_fake_board.overflow_count++;
    } else {
        lw_fake_board.output[lw_fake_board.output_size++] = byte;
    }
}

size_t lw_board_get_send_capacity(void)
{
    return sizeof lw_fake_board.output - lw_fake_board.output_size;
}

uint32_t lw_board_get_overflow_count(void)
{
    return lw_fake_board.overflow_count;
}

void lw_board_start_watchdog(uint32_t timeout_ms)
{
    lw_fake_advance_clock(lw_fake_board.watchdog_start_us);
    lw_fake_board.watchdog_ms = timeout_ms;
    lw_board_feed_watchdog();
}

void lw_board_feed_watchdog(void)
{
    lw_fake_board.feed_us = lw_fake_board.microseconds;
}

bool lw_fake_has_watchdog_expired(void)
{
    const uint32_t expiry_us = lw_fake_board.feed_us + 1000u * lw_fake_board.watchdog_ms;
    return lw_fake_board.watchdog_ms > 0 && lw_board_reached(expiry_us);
}

lw_reset_cause_t lw_board_get_reset_cause(void)
{
    return lw_fake_board.reset_cause;
}
