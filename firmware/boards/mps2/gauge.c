/* The memory profiler. It replaces the application, runs a few steps, and sends their peak heap and stack use. */
#include <stdio.h>

#include LW_HEADER
#include "lw_board.h"

#define FILL_PATTERN 0xdeadbeefu
#define FILL_LENGTH 65536u

extern size_t lw_heap_peak;
extern uint32_t lw_stack_top[];

int main(void)
{
    static LW_STATE state;
    static float measurements[LW_MEASUREMENTS + 1], inputs[LW_INPUTS];
    static char line[32];
    volatile uint32_t *word = (uint32_t *)((uintptr_t)lw_stack_top - 4u * FILL_LENGTH);
    lw_board_init();
    for (uint32_t i = 0; i < FILL_LENGTH - 64u; i++) {
        word[i] = FILL_PATTERN;
    }
    LW_INIT(&state);
    for (int step = 0; step < 3; step++) {
        for (int i = 0; i < LW_MEASUREMENTS; i++) {
            measurements[i] = 0.5f;
        }
        (void)LW_STEP(&state, measurements, inputs);
    }
    while (*word == FILL_PATTERN) {
        word++;
    }
    sniprintf(line, sizeof line, "%u %u\n", (unsigned)lw_heap_peak, (unsigned)(4 * (lw_stack_top - word)));
    for (const char *next = line; *next; next++) {
        lw_board_send_byte((uint8_t)*next);
    }
    return 0;
}
