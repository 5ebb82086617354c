/* From reset to main, and from a fault back to reset. */
#include <string.h>

#include "core.h"

#define SYSTICK 15
#define FIRST_IRQ 16
#define RECORD_MAGIC 0x4c57a55a3cc39600ull

extern char lw_data_image[], lw_data_start[], lw_data_end[], lw_bss_start[], lw_bss_end[], lw_stack_top[];
/* Above the stack, where it survives a reset. Written in one store, since RAM with ECC buffers a partial word. */
extern volatile uint64_t lw_reset_record;
int main(void);
void lw_handle_reset(void);
void lw_restart_after_fault(void);

static lw_reset_cause_t reset_cause;

__attribute__((weak)) void lw_app_cpu_fault(void) {}

__attribute__((weak)) bool lw_chip_watchdog_bit(void)
{
    return false;
}

static void write_reset_record(uint64_t record)
{
    lw_reset_record = record;
    lw_insert_barrier();
#ifdef LW_CORTEX_M7
    SCB_DCCMVAC = (uint32_t)&lw_reset_record;
    lw_insert_barrier();
#endif
}

static void enter_safe_state(lw_reset_cause_t cause)
{
    (void)lw_mask_interrupts();
#ifdef LW_STANDALONE
    lw_motor_enable(false);
#endif
    write_reset_record(RECORD_MAGIC + cause);
}

_Noreturn void lw_reset_system(lw_reset_cause_t cause)
{
    enter_safe_state(cause);
    SCB_AIRCR = SCB_AIRCR_RESET_SYSTEM;
    for (;;) {
        lw_insert_barrier();
    }
}

void lw_restart_after_fault(void)
{
    /* Or the next float would save the FPU's registers on the old stack. */
    FPU_FPCCR &= ~FPU_FPCCR_LSPACT;
    enter_safe_state(LW_RESET_CPU_FAULT);
    lw_app_cpu_fault();
    lw_link_drain();
    lw_reset_system(LW_RESET_CPU_FAULT);
}

/* The stack may be corrupt. */
__attribute__((naked)) void lw_handle_fault(void)
{
    __asm__ volatile("movw r0, #:lower16:lw_stack_top\n\tmovt r0, #:upper16:lw_stack_top\n\t"
                     "mov sp, r0\n\tb lw_restart_after_fault");
}

/* Faults that are not enabled escalate to the hard fault. The interrupts share one priority, so they never nest. */
__attribute__((section(".vectors"), used)) static const union {
    void *stack;
    void (*handler)(void);
} vectors[] = {
    {.stack = lw_stack_top},
    {.handler = lw_handle_reset},
    {.handler = lw_handle_fault}, /* NMI, which a failed crystal raises */
    {.handler = lw_handle_fault}, /* hard fault */
    [SYSTICK] = {.handler = lw_handle_alarm_interrupt},
    [FIRST_IRQ + LW_UART_IRQ] = {.handler = lw_handle_link_interrupt},
#if LW_UART_SEND_IRQ != LW_UART_IRQ
    [FIRST_IRQ + LW_UART_SEND_IRQ] = {.handler = lw_handle_link_interrupt},
#endif
};

/* By this, `loopwright flash` recognises Loopwright's firmware and its board. */
__attribute__((section(".signature"), used)) static const char signature[] = "Loopwright image 1 for " LW_BOARD_NAME;

static void start_caches(void)
{
#ifdef LW_CORTEX_M7
    if ((SCB_CCR & SCB_CCR_DC) == 0) {
        SCB_CSSELR = 0;
        lw_insert_barrier();
        const uint32_t geometry = SCB_CCSIDR;
        for (uint32_t set = 0; set <= ((geometry >> 13) & 0x7fffu); set++) {
            for (uint32_t way = 0; way <= ((geometry >> 3) & 0x3ffu); way++) {
                SCB_DCISW = way << 30 | set << 5;
            }
        }
    }
    SCB_ICIALLU = 0;
    lw_insert_barrier();
    SCB_CCR |= SCB_CCR_DC | SCB_CCR_IC;
    lw_insert_barrier();
#endif
}

void lw_handle_reset(void)
{
    SCB_VTOR = (uint32_t)vectors;
    SCB_CPACR |= SCB_CPACR_FPU_FULL_ACCESS;
    lw_insert_barrier();
    memcpy(lw_data_start, lw_data_image, (uintptr_t)lw_data_end - (uintptr_t)lw_data_start);
    memset(lw_bss_start, 0, (uintptr_t)lw_bss_end - (uintptr_t)lw_bss_start);
    main();
    lw_reset_system(LW_RESET_CPU_FAULT);
}

void lw_board_init(void)
{
    const uint64_t recorded_cause = lw_reset_record - RECORD_MAGIC;
    reset_cause = lw_chip_watchdog_bit() ? LW_RESET_WATCHDOG : LW_RESET_POWER_ON;
    if (recorded_cause == LW_RESET_WATCHDOG || recorded_cause == LW_RESET_CPU_FAULT) {
        reset_cause = (lw_reset_cause_t)recorded_cause;
    }
    write_reset_record(0);
    lw_start_alarm(lw_chip_start());
    start_caches();
    lw_link_resume();
    lw_restore_interrupts(0); /* a bootloader may have masked them */
}

lw_reset_cause_t lw_board_get_reset_cause(void)
{
    return reset_cause;
}

/* Newlib's maths functions set errno. Its errno comes with a kilobyte of stdio state. */
int *__errno(void)
{
    static int number;
    return &number;
}
