/* Drives the bridge's enable pin low within 100 us of a debugger halting the core, without any code running.
 *
 * Only timers with a break function have an off-state, and the PWM's TIM4 has none: frozen, it would hold its pins at
 * their last level, which may be full duty. So TIM4 runs on, and TIM1 is frozen instead. Until then TIM1 keeps
 * resetting TIM8. Afterwards TIM8 overflows, and each overflow makes the DMA write the pin's reset bit. */
#include "family.h"

#define MASTER_MODE_UPDATE 2u
#define SLAVE_MODE_RESET 4u
#define TRIGGER_FROM_TIM1 0u
#define MEMORY_TO_PERIPHERAL 1u
#define TRANSFER_SIZE_WORD 2u
#define TIMEOUT_HZ 10000u
#define HEARTBEATS_PER_TIMEOUT 4u

/* BSRR's value for each pin. It is in flash, so neither a data cache nor corrupt RAM can change what the DMA reads. */
static const uint32_t pin_reset_masks[16] = {
    1u << 16, 1u << 17, 1u << 18, 1u << 19, 1u << 20, 1u << 21, 1u << 22, 1u << 23,
    1u << 24, 1u << 25, 1u << 26, 1u << 27, 1u << 28, 1u << 29, 1u << 30, 1u << 31,
};

void lw_stm32_set_freeze_bits(void)
{
    DBGMCU_APB1_FZ &= ~DBGMCU_APB1_FZ_DBG_TIM4_STOP & ~DBGMCU_APB1_FZ_DBG_TIM5_STOP;
    DBGMCU_APB2_FZ = (DBGMCU_APB2_FZ & ~DBGMCU_APB2_FZ_DBG_TIM8_STOP) | DBGMCU_APB2_FZ_DBG_TIM1_STOP;
}

void lw_stm32_start_halt_guard(lw_pin_t enable_pin, uint32_t timer_hz)
{
    const uint32_t timeout_ticks = timer_hz / TIMEOUT_HZ;
    RCC_APB2ENR |= RCC_APB2ENR_TIM1EN | RCC_APB2ENR_TIM8EN;
    RCC_AHB1ENR |= RCC_AHB1ENR_DMA2EN;
    (void)RCC_AHB1ENR;
    lw_stm32_set_freeze_bits();

    const uint32_t request_bits = lw_family_route_tim8_update();
    DMA_S1PAR(DMA2) = (uint32_t)(uintptr_t)&GPIO_BSRR(lw_stm32_get_port_address(enable_pin));
    DMA_S1M0AR(DMA2) = (uint32_t)(uintptr_t)&pin_reset_masks[enable_pin.number];
    DMA_S1NDTR(DMA2) = 1;
    DMA_S1CR(DMA2) = request_bits | DMA_S1CR_DIR(MEMORY_TO_PERIPHERAL) | DMA_S1CR_CIRC |
                     DMA_S1CR_PSIZE(TRANSFER_SIZE_WORD) | DMA_S1CR_MSIZE(TRANSFER_SIZE_WORD);
    DMA_S1CR(DMA2) |= DMA_S1CR_EN;

    TIM_ARR(TIM1) = timeout_ticks / HEARTBEATS_PER_TIMEOUT - 1u;
    TIM_CR2(TIM1) = TIM_CR2_MMS(MASTER_MODE_UPDATE);
    TIM_CR1(TIM1) = TIM_CR1_CEN;

    TIM_ARR(TIM8) = timeout_ticks - 1u;
    /* With URS, only an overflow requests the DMA, and a reset by TIM1 does not. */
    TIM_CR1(TIM8) = TIM_CR1_URS;
    TIM_SMCR(TIM8) = TIM_SMCR_TS(TRIGGER_FROM_TIM1) | TIM_SMCR_SMS(SLAVE_MODE_RESET);
    TIM_DIER(TIM8) = TIM_DIER_UDE;
    TIM_CR1(TIM8) = TIM_CR1_URS | TIM_CR1_CEN;
}
