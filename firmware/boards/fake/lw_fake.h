/* Hardware as variables, which a test reads and writes. All zero is the state after power-on. */
#ifndef LW_FAKE_H
#define LW_FAKE_H

#include "lw_board.h"

#define LW_FAKE_LINK_BYTES 4096u

/* The board of the tests, in board.c. Time moves only when it is set, or waited for. */
typedef struct {
    uint32_t microseconds;
    uint32_t overflow_count;
    lw_reset_cause_t reset_cause;
    uint32_t watchdog_ms, feed_us; /* it never resets: see lw_fake_has_watchdog_expired */
    uint32_t watchdog_start_us; /* the time that starting it takes */
    uint32_t deadline_us;
    void *deadline_context; /* NULL while no deadline is set */
    uint32_t input_index, input_size, output_size;
    uint8_t input[LW_FAKE_LINK_BYTES], output[LW_FAKE_LINK_BYTES];
} lw_fake_board_t;

extern lw_fake_board_t lw_fake_board;

bool lw_fake_has_watchdog_expired(void);

/* Moves the clock on by `duration_us`. If that passes the deadline, its handler runs at that time. */
void lw_fake_advance_clock(uint32_t duration_us);

/* The motor of a standalone image on a board without pins, in motor.c. */
typedef struct {
    uint32_t count;
    float sample, duty;
    bool is_enabled;
} lw_fake_motor_t;

extern lw_fake_motor_t lw_fake_motor;

#endif
