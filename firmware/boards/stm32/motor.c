/* TIM3 counts the encoder's edges, and TIM4 switches one half of the bridge or the other. */
#include <math.h>

#include "lw_duty.h"
#include "stm32/stm32.h"

#define PWM_HZ 20000u
#define FUNCTION_TIM3_TIM4 2u
#define COUNT_ALL_EDGES 3u
#define DIRECT_INPUT 1u
#define FILTER 6u /* 24 timer clocks: pulses of under 0.1 to 0.3 us are noise */
#define HIGH_BELOW_COMPARE 6u
#define CONVERSION_TIMEOUT_US 100u

static struct {
    uint32_t count, period;
    bool is_enabled;
} motor;

void lw_stm32_start_motor(uint32_t timer_hz)
{
    const lw_stm32_motor_t *const pins = &lw_stm32_motor;
    lw_stm32_configure_pin(pins->enable, LW_PIN_OUTPUT, LW_PULL_DOWN, 0);
    lw_stm32_start_halt_guard(pins->enable, timer_hz);

    motor.period = timer_hz / PWM_HZ;
    lw_family_enable_apb1_clock(TIM4);
    TIM_ARR(TIM4) = motor.period - 1u;
    TIM_CCMR2(TIM4) =
        TIM_CCMR2_OC3M(HIGH_BELOW_COMPARE) | TIM_CCMR2_OC3PE | TIM_CCMR2_OC4M(HIGH_BELOW_COMPARE) | TIM_CCMR2_OC4PE;
    lw_motor_enable(false);
    TIM_CCER(TIM4) = TIM_CCER_CC3E | TIM_CCER_CC4E;
    TIM_CR1(TIM4) = TIM_CR1_CEN;
    lw_stm32_configure_pin(pins->forward, LW_PIN_ALTERNATE, LW_PULL_DOWN, FUNCTION_TIM3_TIM4);
    lw_stm32_configure_pin(pins->reverse, LW_PIN_ALTERNATE, LW_PULL_DOWN, FUNCTION_TIM3_TIM4);

    lw_stm32_configure_pin(pins->encoder_a, LW_PIN_ALTERNATE, LW_PULL_UP, FUNCTION_TIM3_TIM4);
    lw_stm32_configure_pin(pins->encoder_b, LW_PIN_ALTERNATE, LW_PULL_UP, FUNCTION_TIM3_TIM4);
    lw_family_enable_apb1_clock(TIM3);
    TIM_ARR(TIM3) = UINT16_MAX;
    TIM_CCMR1(TIM3) =
        TIM_CCMR1_CC1S(DIRECT_INPUT) | TIM_CCMR1_IC1F(FILTER) | TIM_CCMR1_CC2S(DIRECT_INPUT) | TIM_CCMR1_IC2F(FILTER);
    TIM_SMCR(TIM3) = TIM_SMCR_SMS(COUNT_ALL_EDGES);
    TIM_CR1(TIM3) = TIM_CR1_CEN;

    lw_stm32_configure_pin(pins->current, LW_PIN_ANALOG, LW_PULL_NONE, 0);
    lw_family_start_adc(pins->current_channel);
}

/* The timer holds the low 16 bits. */
uint32_t lw_motor_count(void)
{
    motor.count += (uint32_t)(int16_t)(uint16_t)(TIM_CNT(TIM3) - motor.count);
    return motor.count;
}

/* The mean over one period of the PWM, which removes the current's ripple. */
float lw_motor_sample(void)
{
    const uint32_t end = lw_board_microseconds() + 1000000u / PWM_HZ;
    uint32_t total = 0;
    uint32_t count = 0;
    do {
        uint32_t sample;
        if (!lw_family_read_adc(&sample)) {
            return NAN;
        }
        total += sample;
        count++;
    } while (!lw_board_reached(end));
    return (float)total / (65535.0f * (float)count);
}

/* The idle half goes low first, so that a reversal never has both high. A compare of `period` is always high. */
void lw_motor_drive(float duty)
{
    const float limited = motor.is_enabled ? lw_limit_duty(duty) : 0.0f;
    const uint32_t compare = (uint32_t)(fabsf(limited) * (float)motor.period + 0.5f);
    if (limited >= 0.0f) {
        TIM_CCR4(TIM4) = 0;
        TIM_CCR3(TIM4) = compare;
    } else {
        TIM_CCR3(TIM4) = 0;
        TIM_CCR4(TIM4) = compare;
    }
}

/* Disabling reads nothing from RAM, which a fault may have corrupted. */
void lw_motor_enable(bool is_enabled)
{
    const lw_pin_t pin = lw_stm32_motor.enable;
    if (is_enabled) {
        lw_stm32_set_freeze_bits();
    }
    GPIO_BSRR(lw_stm32_get_port_address(pin)) = (is_enabled ? 1u : 0x10000u) << pin.number;
    if (!is_enabled) {
        TIM_CCR3(TIM4) = 0;
        TIM_CCR4(TIM4) = 0;
        TIM_EGR(TIM4) = TIM_EGR_UG;
    }
    motor.is_enabled = is_enabled;
}

bool lw_stm32_wait_for_flag(const volatile uint32_t *bits, uint32_t flag)
{
    for (const uint32_t limit = lw_board_microseconds() + CONVERSION_TIMEOUT_US; !(*bits & flag);) {
        if (lw_board_reached(limit)) {
            return *bits & flag;
        }
    }
    return true;
}
