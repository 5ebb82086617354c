/* The application as a shared library. A function call replaces the serial line, and only lock-step is supported. */
#include <string.h>

#include "lw_app.h"
#include "lw_board.h"

#define EXPORT __attribute__((visibility("default")))

static uint32_t get_stopped_time(void)
{
    return 0;
}

/* Nothing polls the application, so it sends no bytes. */
static const lw_port_t port = {
    .name = LW_BOARD_NAME,
    .get_time_us = get_stopped_time,
    .get_clock = lw_board_clock,
    .start_stopwatch = lw_board_start_stopwatch,
    .stop_stopwatch = lw_board_stop_stopwatch,
};

EXPORT size_t lw_sil_get_app_size(void)
{
    return sizeof(lw_app_t);
}

/* `app` starts as lw_sil_get_app_size() zeros. Returns the size of the reply, which `reply` must be able to hold. */
EXPORT size_t lw_sil_exchange_message(lw_app_t *app, const char *message, size_t size, char *reply)
{
    app->port = &port;
    const size_t reply_size = lw_app_exchange_message(app, message, size);
    memcpy(reply, &app->reply, reply_size);
    return reply_size;
}
