/* A port: the functions through which the application uses the hardware. It links against no board. */
#ifndef LW_PORT_H
#define LW_PORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lw_messages.h"

typedef enum {
    LW_RESET_POWER_ON, /* or a reset by a button or a debugger */
    LW_RESET_WATCHDOG,
    LW_RESET_CPU_FAULT,
} lw_reset_cause_t;

typedef struct {
    const char *name;

    /* A count that wraps after 71 minutes, so compare times with lw_is_time_reached. */
    uint32_t (*get_time_us)(void);
    /* Queues bytes. If the queue is full it may wait briefly, and then drops them. */
    void (*send_bytes)(const uint8_t *bytes, size_t count);

    /* Each of the following may be NULL. */

    /* The bytes that send_bytes accepts without waiting. An empty queue holds any one reply, framed. */
    size_t (*get_send_capacity)(void);
    /* How often a full queue lost bytes, in either direction. */
    uint32_t (*get_overflow_count)(void);

    /* Restarts the firmware unless fed within `timeout_ms`, of up to 20,000. It can be started again with another
     * timeout, but never stopped. Starting it may take 50 ms. */
    void (*start_watchdog)(uint32_t timeout_ms);
    void (*feed_watchdog)(void);
    /* Without it the firmware cannot restart, and injected crashes only reset the application's state. */
    lw_reset_cause_t (*get_reset_cause)(void);

    /* A one-shot timer, which replaces any earlier one. At `time_us`, which is at most 2,000 s away, it interrupts
     * whatever runs with lw_app_handle_deadline(context). It never fires after it is replaced or cancelled. */
    void (*set_deadline)(uint32_t time_us, void *context);
    void (*cancel_deadline)(void);

    /* A stopwatch for the controller, and its unit. LW_CLOCK_CYCLES also declares that steps start on time. */
    lw_clock_t (*get_clock)(void);
    uint32_t (*start_stopwatch)(void);
    uint32_t (*stop_stopwatch)(uint32_t start);

    /* Lets time pass, up to `time_us`. Only an injected deadline fault calls it. */
    void (*wait_until)(uint32_t time_us);

    /* The plant of a standalone image. read_sensors writes LW_SENSORS samples and the odometers' origins,
     * `period_count` periods after its last call. write_actuators is also called from the deadline's interrupt. */
    void (*start_sensors)(void);
    void (*read_sensors)(uint32_t period_count, float *samples, float *origins);
    void (*write_actuators)(bool is_enabled, const float *inputs);
} lw_port_t;

/** The deadline timer's interrupt handler.
 * @param context The value that was passed to set_deadline. */
void lw_app_handle_deadline(void *context);

static inline bool lw_is_time_reached(uint32_t now_us, uint32_t time_us)
{
    return now_us - time_us < 0x80000000u;
}

/* Each calls the member of its name, or supplies the default. The stack analysis relies on two rules: only functions
 * named lw_port_* call a port's members, and a member never calls the application. */
uint32_t lw_port_get_time_us(const lw_port_t *port);
void lw_port_send_bytes(const lw_port_t *port, const uint8_t *bytes, size_t count);
size_t lw_port_get_send_capacity(const lw_port_t *port);
uint32_t lw_port_get_overflow_count(const lw_port_t *port);
void lw_port_start_watchdog(const lw_port_t *port, uint32_t timeout_ms);
void lw_port_feed_watchdog(const lw_port_t *port);
lw_reset_cause_t lw_port_get_reset_cause(const lw_port_t *port);
void lw_port_set_deadline(const lw_port_t *port, uint32_t time_us, void *context);
void lw_port_cancel_deadline(const lw_port_t *port);
lw_clock_t lw_port_get_clock(const lw_port_t *port);
uint32_t lw_port_start_stopwatch(const lw_port_t *port);
uint32_t lw_port_stop_stopwatch(uint32_t start, const lw_port_t *port);
void lw_port_wait_until(const lw_port_t *port, uint32_t time_us);
void lw_port_start_sensors(const lw_port_t *port);
void lw_port_read_sensors(const lw_port_t *port, uint32_t period_count, float *samples, float *origins);
void lw_port_write_actuators(const lw_port_t *port, bool is_enabled, const float *inputs);

#endif
