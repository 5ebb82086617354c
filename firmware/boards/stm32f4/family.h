/* The STM32F4's own registers, under the names of ST's RM0090 and RM0390. */
#ifndef LW_FAMILY_H
#define LW_FAMILY_H

#include "stm32/stm32.h"

#define INTERNAL_HZ 16000000u

#define GPIOA 0x40020000u
#define DMA2 0x40026400u
#define IWDG 0x40003000u

#define RCC_CR LW_REGISTER(0x40023800u)
#define RCC_CR_HSION (1u << 0)
#define RCC_CR_HSEON (1u << 16)
#define RCC_CR_HSERDY (1u << 17)
#define RCC_CR_HSEBYP (1u << 18)
#define RCC_CR_CSSON (1u << 19)
#define RCC_CR_PLLON (1u << 24)
#define RCC_CR_PLLRDY (1u << 25)
#define RCC_PLLCFGR LW_REGISTER(0x40023804u)
#define RCC_PLLCFGR_PLLM(value) ((value) << 0)
#define RCC_PLLCFGR_PLLN(value) ((value) << 6)
#define RCC_PLLCFGR_PLLSRC (1u << 22)
#define RCC_PLLCFGR_PLLQ(value) ((value) << 24)
#define RCC_CFGR LW_REGISTER(0x40023808u)
#define RCC_CFGR_SW(value) ((value) << 0)
#define RCC_CFGR_SWS(value) ((value) << 2)
#define RCC_CFGR_PPRE1(value) ((value) << 10)
#define RCC_CFGR_PPRE2(value) ((value) << 13)
#define RCC_AHB1ENR LW_REGISTER(0x40023830u)
#define RCC_AHB1ENR_DMA2EN (1u << 22)
#define RCC_APB1ENR LW_REGISTER(0x40023840u)
#define RCC_APB1ENR_PWREN (1u << 28)
#define RCC_APB2ENR LW_REGISTER(0x40023844u)
#define RCC_APB2ENR_ADC1EN (1u << 8)
#define RCC_CSR LW_REGISTER(0x40023874u)
#define RCC_CSR_RMVF (1u << 24)
#define RCC_CSR_WDGRSTF (1u << 29)

#define PWR_CR LW_REGISTER(0x40007000u)
#define PWR_CR_ODEN (1u << 16)
#define PWR_CR_ODSWEN (1u << 17)
#define PWR_CSR LW_REGISTER(0x40007004u)
#define PWR_CSR_ODRDY (1u << 16)
#define PWR_CSR_ODSWRDY (1u << 17)

#define FLASH_ACR LW_REGISTER(0x40023c00u)
#define FLASH_ACR_LATENCY(value) ((value) << 0)
#define FLASH_ACR_PRFTEN (1u << 8)
#define FLASH_ACR_ICEN (1u << 9)
#define FLASH_ACR_DCEN (1u << 10)

#define DBGMCU_CR LW_REGISTER(0xe0042004u)
#define DBGMCU_APB1_FZ LW_REGISTER(0xe0042008u)
#define DBGMCU_APB2_FZ LW_REGISTER(0xe004200cu)

#define DMA_S1CR_CHSEL(value) ((value) << 25)

#define USART_SR(usart) LW_REGISTER((usart) + 0x00u)
#define USART_SR_ORE (1u << 3)
#define USART_SR_RXNE (1u << 5)
#define USART_SR_TXE (1u << 7)
#define USART_DR(usart) LW_REGISTER((usart) + 0x04u)
#define USART_BRR(usart) LW_REGISTER((usart) + 0x08u)
#define USART_CR1(usart) LW_REGISTER((usart) + 0x0cu)
#define USART_CR1_RE (1u << 2)
#define USART_CR1_TE (1u << 3)
#define USART_CR1_RXNEIE (1u << 5)
#define USART_CR1_TXEIE (1u << 7)
#define USART_CR1_UE (1u << 13)

#define ADC_SR LW_REGISTER(0x40012000u)
#define ADC_SR_EOC (1u << 1)
#define ADC_CR2 LW_REGISTER(0x40012008u)
#define ADC_CR2_ADON (1u << 0)
#define ADC_CR2_SWSTART (1u << 30)
#define ADC_SMPR1 LW_REGISTER(0x4001200cu)
#define ADC_SMPR2 LW_REGISTER(0x40012010u)
#define ADC_SQR3 LW_REGISTER(0x40012034u)
#define ADC_DR LW_REGISTER(0x4001204cu)
#define ADC_CCR LW_REGISTER(0x40012304u)
#define ADC_CCR_ADCPRE(value) ((value) << 16)

#endif
