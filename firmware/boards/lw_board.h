/* The functions of a board, from which port.c makes the application's port. lw_port.h documents those of the same
 * names. A user's board file defines some of them (see cortex_m/cortex_m.h), so their names are fixed. */
#ifndef LW_BOARD_H
#define LW_BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lw_port.h"

void lw_board_init(void);

/** Reads the clock.
 * @return Microseconds, which wrap after 71 minutes. */
uint32_t lw_board_microseconds(void);

/** Compares the clock with a time, across a wrap.
 * @param time_us Less than half an hour away.
 * @return Whether the clock has reached `time_us`. */
static inline bool lw_board_reached(uint32_t time_us)
{
    return lw_is_time_reached(lw_board_microseconds(), time_us);
}

/** Gives the stopwatch's unit.
 * @return LW_CLOCK_CYCLES on a chip, and LW_CLOCK_INSTRUCTIONS in an emulator. */
lw_clock_t lw_board_clock(void);

/** Starts the stopwatch. In an emulator the link's interrupt is disabled while it runs, which loses no byte.
 * @return The argument for lw_board_stop_stopwatch. */
uint32_t lw_board_start_stopwatch(void);

/** Stops the stopwatch.
 * @param start The result of lw_board_start_stopwatch.
 * @return The ticks since then. */
uint32_t lw_board_stop_stopwatch(uint32_t start);

/* Sleeps until the link has a byte or the clock reaches `time_us`, which is less than half an hour away. Only an
 * emulator and the host exclude the sleep from the watchdog's time. */
void lw_board_wait_until(uint32_t time_us);

/* Returns false if no received byte is waiting. */
bool lw_board_receive_byte(uint8_t *byte);
void lw_board_send_byte(uint8_t byte);
size_t lw_board_get_send_capacity(void);
uint32_t lw_board_get_overflow_count(void);

void lw_board_start_watchdog(uint32_t timeout_ms);
void lw_board_feed_watchdog(void);
lw_reset_cause_t lw_board_get_reset_cause(void);

void lw_board_set_deadline(uint32_t time_us, void *context);
void lw_board_cancel_deadline(void);

/** An optional hook, for writing a safe output. A CPU fault disables the motor's driver, calls it on a new stack with
 * interrupts masked, and restarts the firmware. Bytes that it sends are transmitted first. */
void lw_app_cpu_fault(void);

/* The motor, which lw_board_init leaves disabled. Only a standalone image defines these, or touches the pins. */

/** Reads the quadrature encoder. Call it at least once in every 32,767 edges.
 * @return Edges since start-up, four to a line. The count wraps, so use differences. */
uint32_t lw_motor_count(void);

/** Reads the current sensor.
 * @return Its voltage, as a fraction in [0, 1] of the ADC's 3.3 V. NaN if the ADC times out. */
float lw_motor_sample(void);

/** Sets the H-bridge's mean output.
 * @param duty A fraction of the supply. It is clamped to [-1, 1], and NaN is 0. */
void lw_motor_drive(float duty);

/** Enables or disables the H-bridge.
 * @param is_enabled If false, the motor coasts and the duty returns to 0. */
void lw_motor_enable(bool is_enabled);

#endif
