/* Pins, timers and the watchdog of every STM32. TIM5 counts microseconds. */
#include "family.h"

#define DEMCR LW_REGISTER(0xe000edfcu)
#define DWT_CTRL LW_REGISTER(0xe0001000u)
#define DWT_CYCCNT LW_REGISTER(0xe0001004u)
#define DWT_LAR LW_REGISTER(0xe0001fb0u)
#define DEMCR_TRCENA (1u << 24)
#define DWT_CTRL_CYCCNTENA (1u << 0)
#define DWT_UNLOCK 0xc5acce55u

#define FUNCTION_USART 7u
#define IWDG_START 0xccccu
#define IWDG_UNLOCK 0x5555u
#define IWDG_FEED 0xaaaau
#define IWDG_MAX_RELOAD 0xfffu
#define LSI_MAX_KHZ 50u /* its oscillator runs at 17 to 47 kHz */
#define IWDG_UPDATE_US 100000u

/* QEMU's timers count nanoseconds, of which -icount shift=0 spends one on each instruction. */
#define QEMU_TIMER_HZ 1000000000u
#define QEMU_CORE_HZ 168000000u

static bool is_emulated;

bool lw_stm32_wait_for_bits(const volatile uint32_t *bits, uint32_t mask, uint32_t value)
{
    for (uint32_t poll = 0; poll < INTERNAL_HZ / 64u; poll++) {
        if ((*bits & mask) == value) {
            return true;
        }
    }
    return false;
}

void lw_stm32_wait_us(uint32_t microseconds)
{
    for (const uint32_t end = lw_board_microseconds() + microseconds + 1u; !lw_board_reached(end);) {
    }
}

uint32_t lw_stm32_get_port_address(lw_pin_t pin)
{
    return GPIOA + 0x400u * (uint32_t)(pin.port - 'A');
}

/* An output starts low. */
void lw_stm32_configure_pin(lw_pin_t pin, lw_pin_mode_t mode, lw_pull_t pull, uint32_t function)
{
    const uint32_t port = lw_stm32_get_port_address(pin);
    const uint32_t pair = 2u * pin.number;
    const uint32_t nibble = 4u * (pin.number % 8u);
    volatile uint32_t *const functions = pin.number < 8u ? &GPIO_AFRL(port) : &GPIO_AFRH(port);
    lw_family_enable_port_clock((uint32_t)(pin.port - 'A'));
    GPIO_BSRR(port) = 0x10000u << pin.number;
    *functions = (*functions & ~(15u << nibble)) | function << nibble;
    GPIO_PUPDR(port) = (GPIO_PUPDR(port) & ~(3u << pair)) | (uint32_t)pull << pair;
    GPIO_MODER(port) = (GPIO_MODER(port) & ~(3u << pair)) | (uint32_t)mode << pair;
}

static void start_counter(uint32_t timer, uint32_t divisor)
{
    lw_family_enable_apb1_clock(timer);
    TIM_PSC(timer) = divisor - 1u;
    TIM_ARR(timer) = UINT32_MAX;
    TIM_EGR(timer) = TIM_EGR_UG;
    TIM_CR1(timer) = TIM_CR1_CEN;
}

uint32_t lw_chip_start(void)
{
    lw_family_enable_debug_in_sleep();
    const uint32_t actual_hz = lw_family_start_clocks();
    is_emulated = actual_hz == 0;
    const uint32_t core_hz = is_emulated ? QEMU_CORE_HZ : actual_hz;
    start_counter(TIM5, (is_emulated ? QEMU_TIMER_HZ : core_hz / 2u) / 1000000u);
    if (is_emulated) {
        start_counter(TIM2, 1);
    } else {
        DEMCR |= DEMCR_TRCENA;
        DWT_LAR = DWT_UNLOCK;
        DWT_CTRL |= DWT_CTRL_CYCCNTENA;
    }
#ifdef LW_STANDALONE
    lw_stm32_start_motor(core_hz / 2u);
#endif
    lw_family_enable_apb1_clock(lw_stm32_board.usart);
    lw_family_start_usart((core_hz / 4u + LW_BAUD / 2u) / LW_BAUD);
    lw_stm32_configure_pin(lw_stm32_board.tx, LW_PIN_ALTERNATE, LW_PULL_UP, FUNCTION_USART);
    lw_stm32_configure_pin(lw_stm32_board.rx, LW_PIN_ALTERNATE, LW_PULL_UP, FUNCTION_USART);
    return core_hz / 8u;
}

uint32_t lw_board_microseconds(void)
{
    return TIM_CNT(TIM5);
}

lw_clock_t lw_board_clock(void)
{
    return is_emulated ? LW_CLOCK_INSTRUCTIONS : LW_CLOCK_CYCLES;
}

uint32_t lw_board_start_stopwatch(void)
{
    if (!is_emulated) {
        return DWT_CYCCNT;
    }
    lw_link_hold();
    return TIM_CNT(TIM2);
}

uint32_t lw_board_stop_stopwatch(uint32_t start)
{
    if (!is_emulated) {
        return DWT_CYCCNT - start;
    }
    const uint32_t ticks = TIM_CNT(TIM2) - start;
    lw_link_resume();
    return ticks;
}

void lw_chip_start_watchdog(uint32_t timeout_ms)
{
    uint32_t prescaler = 0;
    uint32_t count = timeout_ms * LSI_MAX_KHZ / 4u + 1u;
    for (; count > IWDG_MAX_RELOAD && prescaler < 6u; prescaler++) {
        count = count / 2u + 1u;
    }
    IWDG_KR(IWDG) = IWDG_START;
    IWDG_KR(IWDG) = IWDG_UNLOCK;
    IWDG_PR(IWDG) = prescaler;
    IWDG_RLR(IWDG) = count < IWDG_MAX_RELOAD ? count : IWDG_MAX_RELOAD;
    /* The new values take a few of its slow cycles to arrive. */
    const uint32_t timeout_us = lw_board_microseconds() + IWDG_UPDATE_US;
    while (IWDG_SR(IWDG) && !lw_board_reached(timeout_us)) {
    }
    lw_chip_feed_watchdog();
}

void lw_chip_feed_watchdog(void)
{
    IWDG_KR(IWDG) = IWDG_FEED;
}
