/* A standalone image on the fake board. Arguments: the code to delay, and by how many microseconds.
 *
 * "solver" delays one step, and "link" the main loop between two steps. Each prints a row for every write to the
 * bridge and after each of three steps: microseconds since the delayed step was due, duty, mode, fault.
 * "clock" runs for a day, mostly in jumps of that delay, and prints the period count and the next step's time. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake/lw_fake.h"
#include "lw_board_port.h"

static lw_app_t app;
static uint32_t solver_delay_us, origin_us;
static bool is_logging;

lw_clock_t lw_board_clock(void) { return LW_CLOCK_CYCLES; }
uint32_t lw_board_start_stopwatch(void) { return 0; }

uint32_t lw_board_stop_stopwatch(uint32_t start)
{
    lw_fake_advance_clock(solver_delay_us);
    solver_delay_us = 0;
    return start;
}

static void print_row(void)
{
    const lw_supervisor_t *const supervisor = &app.design.supervisor;
    const int elapsed_us = (int)(lw_fake_board.microseconds - origin_us);
    printf("%d %g %d %d\n", elapsed_us, (double)lw_fake_motor.duty, supervisor->mode, supervisor->fault);
}

void __real_lw_motor_drive(float duty);
void __wrap_lw_motor_drive(float duty)
{
    __real_lw_motor_drive(duty);
    if (is_logging) {
        print_row();
    }
}

static void run_step(void)
{
    for (const uint32_t step = app.design.supervisor.step; app.design.supervisor.step == step;) {
        lw_board_run_app(&app);
    }
}

static void run_for_a_day(uint32_t jump_us)
{
    uint64_t elapsed_us = 0;
    for (unsigned poll = 0; elapsed_us < UINT64_C(86400000000); poll++) {
        const uint32_t previous_due_us = app.timing.due_us;
        lw_fake_advance_clock(poll % 1000u == 0 ? jump_us : 0u);
        run_step();
        elapsed_us += app.timing.due_us - previous_due_us;
    }
    printf("%u %llu\n", (unsigned)app.design.supervisor.step, (unsigned long long)elapsed_us);
}

int main(int count, char **arguments)
{
    const uint32_t delay_us = (uint32_t)strtoul(arguments[count - 1], NULL, 10);
    /* The clock wraps during the delay. */
    lw_fake_board.microseconds = 0u - 4u * lw_design.period_us - lw_design.period_us / 2u;
    lw_app_start(&app, &lw_board_port);
    if (strcmp(arguments[1], "clock") == 0) {
        run_for_a_day(delay_us);
        return 0;
    }
    for (int i = 0; i < 3; i++) {
        run_step();
    }
    origin_us = app.timing.due_us;
    is_logging = true;
    if (strcmp(arguments[1], "solver") == 0) {
        solver_delay_us = delay_us;
    } else {
        lw_fake_advance_clock(origin_us - lw_fake_board.microseconds + delay_us);
    }
    for (int i = 0; i < 3; i++) {
        run_step();
        print_row();
    }
}
