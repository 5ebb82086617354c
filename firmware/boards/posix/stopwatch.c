#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "lw_board.h"

static uint32_t get_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint32_t)now.tv_sec * 1000000000u + (uint32_t)now.tv_nsec;
}

lw_clock_t lw_board_clock(void)
{
    return LW_CLOCK_NANOSECONDS;
}

uint32_t lw_board_start_stopwatch(void)
{
    return get_nanoseconds();
}

uint32_t lw_board_stop_stopwatch(uint32_t start)
{
    return get_nanoseconds() - start;
}
