/* What acados needs of a C library: a heap, which is bounded here, and an exit. The rest is nosys.specs. */
#include <stdlib.h>

#include "core.h"

void *_sbrk(ptrdiff_t change);

static _Alignas(8) char heap[LW_HEAP_BYTES];
size_t lw_heap_used, lw_heap_peak;

/* acados never checks for a null pointer, so a full heap is a fault. */
void *_sbrk(ptrdiff_t change)
{
    char *const start = heap + lw_heap_used;
    lw_heap_used += (size_t)change;
    if (lw_heap_used > sizeof heap) {
        lw_handle_fault();
    }
    lw_heap_peak = lw_heap_used > lw_heap_peak ? lw_heap_used : lw_heap_peak;
    return start;
}

void exit(int status)
{
    (void)status;
    for (;;) {
        lw_handle_fault();
    }
}
