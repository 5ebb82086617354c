/* The peripherals that the STM32F4 and STM32H7 have alike, under the names of ST's reference manuals. */
#ifndef LW_STM32_REGISTERS_H
#define LW_STM32_REGISTERS_H

#define GPIO_MODER(port) LW_REGISTER((port) + 0x00u)
#define GPIO_PUPDR(port) LW_REGISTER((port) + 0x0cu)
#define GPIO_BSRR(port) LW_REGISTER((port) + 0x18u)
#define GPIO_AFRL(port) LW_REGISTER((port) + 0x20u)
#define GPIO_AFRH(port) LW_REGISTER((port) + 0x24u)

#define TIM1 0x40010000u
#define TIM2 0x40000000u
#define TIM3 0x40000400u
#define TIM4 0x40000800u
#define TIM5 0x40000c00u
#define TIM8 0x40010400u
#define TIM_CR1(timer) LW_REGISTER((timer) + 0x00u)
#define TIM_CR1_CEN (1u << 0)
#define TIM_CR1_URS (1u << 2)
#define TIM_CR2(timer) LW_REGISTER((timer) + 0x04u)
#define TIM_CR2_MMS(value) ((value) << 4)
#define TIM_SMCR(timer) LW_REGISTER((timer) + 0x08u)
#define TIM_SMCR_SMS(value) ((value) << 0)
#define TIM_SMCR_TS(value) ((value) << 4)
#define TIM_DIER(timer) LW_REGISTER((timer) + 0x0cu)
#define TIM_DIER_UDE (1u << 8)
#define TIM_EGR(timer) LW_REGISTER((timer) + 0x14u)
#define TIM_EGR_UG (1u << 0)
#define TIM_CCMR1(timer) LW_REGISTER((timer) + 0x18u)
#define TIM_CCMR1_CC1S(value) ((value) << 0)
#define TIM_CCMR1_IC1F(value) ((value) << 4)
#define TIM_CCMR1_CC2S(value) ((value) << 8)
#define TIM_CCMR1_IC2F(value) ((value) << 12)
#define TIM_CCMR2(timer) LW_REGISTER((timer) + 0x1cu)
#define TIM_CCMR2_OC3PE (1u << 3)
#define TIM_CCMR2_OC3M(value) ((value) << 4)
#define TIM_CCMR2_OC4PE (1u << 11)
#define TIM_CCMR2_OC4M(value) ((value) << 12)
#define TIM_CCER(timer) LW_REGISTER((timer) + 0x20u)
#define TIM_CCER_CC3E (1u << 8)
#define TIM_CCER_CC4E (1u << 12)
#define TIM_CNT(timer) LW_REGISTER((timer) + 0x24u)
#define TIM_PSC(timer) LW_REGISTER((timer) + 0x28u)
#define TIM_ARR(timer) LW_REGISTER((timer) + 0x2cu)
#define TIM_CCR3(timer) LW_REGISTER((timer) + 0x3cu)
#define TIM_CCR4(timer) LW_REGISTER((timer) + 0x40u)

#define DMA_S1CR(dma) LW_REGISTER((dma) + 0x28u)
#define DMA_S1CR_EN (1u << 0)
#define DMA_S1CR_DIR(value) ((value) << 6)
#define DMA_S1CR_CIRC (1u << 8)
#define DMA_S1CR_PSIZE(value) ((value) << 11)
#define DMA_S1CR_MSIZE(value) ((value) << 13)
#define DMA_S1NDTR(dma) LW_REGISTER((dma) + 0x2cu)
#define DMA_S1PAR(dma) LW_REGISTER((dma) + 0x30u)
#define DMA_S1M0AR(dma) LW_REGISTER((dma) + 0x34u)

#define RCC_APB2ENR_TIM1EN (1u << 0)
#define RCC_APB2ENR_TIM8EN (1u << 1)

#define DBGMCU_CR_DBG_SLEEP (1u << 0)
#define DBGMCU_APB1_FZ_DBG_TIM4_STOP (1u << 2)
#define DBGMCU_APB1_FZ_DBG_TIM5_STOP (1u << 3)
#define DBGMCU_APB2_FZ_DBG_TIM1_STOP (1u << 0)
#define DBGMCU_APB2_FZ_DBG_TIM8_STOP (1u << 1)

#define USART2 0x40004400u
#define USART3 0x40004800u

#define IWDG_KR(watchdog) LW_REGISTER((watchdog) + 0x00u)
#define IWDG_PR(watchdog) LW_REGISTER((watchdog) + 0x04u)
#define IWDG_RLR(watchdog) LW_REGISTER((watchdog) + 0x08u)
#define IWDG_SR(watchdog) LW_REGISTER((watchdog) + 0x0cu)

#endif
