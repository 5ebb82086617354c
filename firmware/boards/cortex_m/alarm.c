/* SysTick as a one-shot timer. It ends a sleep, is the deadline timer and, while the core is awake, is the watchdog's
 * first stage. It has no regular tick, so it adds nothing to the time or the instructions of a step. */
#include "core.h"

static volatile struct {
    uint32_t ticks_per_ms, max_delay_us;
    uint32_t watchdog_us, watchdog_expiry_us;
    uint32_t deadline_us;
    void *deadline_context; /* NULL while no deadline is set */
} alarm;

__attribute__((weak)) void lw_chip_start_watchdog(uint32_t timeout_ms)
{
    (void)timeout_ms;
}

__attribute__((weak)) void lw_chip_feed_watchdog(void) {}

__attribute__((weak)) void lw_app_handle_deadline(void *context)
{
    (void)context;
}

void lw_start_alarm(uint32_t reference_hz)
{
    alarm.ticks_per_ms = reference_hz / 1000u;
    alarm.max_delay_us = (SYST_MAX_RELOAD / alarm.ticks_per_ms - 1u) * 1000u;
}

static void stop_systick(void)
{
    SYST_CSR = 0;
    SCB_ICSR = SCB_ICSR_PENDSTCLR;
}

/* It may fire early, as it does for an earlier deadline, so the code that wakes reads the clock. */
static void set_systick(uint32_t time_us)
{
    if (alarm.deadline_context != NULL && lw_is_time_reached(time_us, alarm.deadline_us)) {
        time_us = alarm.deadline_us;
    }
    const uint32_t remaining_us = time_us - lw_board_microseconds();
    const uint32_t limited_us = remaining_us < alarm.max_delay_us ? remaining_us : alarm.max_delay_us;
    const uint32_t delay_us = remaining_us >= 0x80000000u ? 0u : limited_us;
    stop_systick();
    SYST_RVR = delay_us / 1000u * alarm.ticks_per_ms + delay_us % 1000u * alarm.ticks_per_ms / 1000u + 1u;
    SYST_CVR = 0;
    SYST_CSR = SYST_CSR_ENABLE | SYST_CSR_TICKINT;
}

static bool has_deadline_expired(void)
{
    return alarm.deadline_context != NULL && lw_board_reached(alarm.deadline_us);
}

/* Runs with interrupts masked. Setting SysTick clears its pending interrupt, so an expired deadline pends it again. */
static void update_alarm(void)
{
    if (alarm.watchdog_us > 0) {
        set_systick(alarm.watchdog_expiry_us);
    } else if (alarm.deadline_context != NULL) {
        set_systick(alarm.deadline_us);
    } else {
        stop_systick();
    }
    if (has_deadline_expired()) {
        SCB_ICSR = SCB_ICSR_PENDSTSET;
    }
}

void lw_handle_alarm_interrupt(void)
{
    if (alarm.watchdog_us > 0 && lw_board_reached(alarm.watchdog_expiry_us)) {
        lw_reset_system(LW_RESET_WATCHDOG);
    }
    if (has_deadline_expired()) {
        void *const context = alarm.deadline_context;
        alarm.deadline_context = NULL;
        lw_app_handle_deadline(context);
    }
    update_alarm();
}

void lw_board_wait_until(uint32_t time_us)
{
    for (bool is_done = false; !is_done;) {
        /* WFI wakes on a pending interrupt even while it is masked, so none is missed after the test. */
        const uint32_t mask = lw_mask_interrupts();
        const uint32_t sleep_start_us = lw_board_microseconds();
        is_done = lw_link_has_byte() || lw_is_time_reached(sleep_start_us, time_us);
        if (!is_done) {
            lw_link_resume();
            set_systick(time_us);
            /* An STM32F4 erratum: with DBG_SLEEP set, the instructions after WFI may be executed wrongly. ST's
             * workaround is three NOPs, and for later families an ISB. */
            __asm__ volatile("dsb\n\twfi\n\tnop\n\tnop\n\tnop\n\tisb" ::: "memory");
            /* An emulator oversleeps on a busy PC, so sleep counts against the second stage only. */
            alarm.watchdog_expiry_us += lw_board_microseconds() - sleep_start_us;
            update_alarm();
        }
        lw_restore_interrupts(mask);
    }
}

void lw_board_set_deadline(uint32_t time_us, void *context)
{
    const uint32_t mask = lw_mask_interrupts();
    alarm.deadline_us = time_us;
    alarm.deadline_context = context;
    update_alarm();
    lw_restore_interrupts(mask);
}

/* SysTick may still fire, and is then set again for the watchdog. */
void lw_board_cancel_deadline(void)
{
    alarm.deadline_context = NULL;
}

void lw_board_start_watchdog(uint32_t timeout_ms)
{
    /* Setting the second stage can take longer than the first would wait. */
    alarm.watchdog_us = 0;
    lw_chip_start_watchdog(timeout_ms);
    const uint32_t mask = lw_mask_interrupts();
    alarm.watchdog_us = 1000u * timeout_ms;
    lw_board_feed_watchdog();
    lw_restore_interrupts(mask);
}

void lw_board_feed_watchdog(void)
{
    const uint32_t mask = lw_mask_interrupts();
    alarm.watchdog_expiry_us = lw_board_microseconds() + alarm.watchdog_us;
    update_alarm();
    lw_chip_feed_watchdog();
    lw_restore_interrupts(mask);
}
