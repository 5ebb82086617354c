/* The STM32H743's own registers, under the names of ST's RM0433. */
#ifndef LW_FAMILY_H
#define LW_FAMILY_H

#include "stm32/stm32.h"

#define INTERNAL_HZ 64000000u

#define GPIOA 0x58020000u
#define DMA2 0x40020400u
#define IWDG 0x58004800u

#define RCC_CR LW_REGISTER(0x58024400u)
#define RCC_CR_HSEON (1u << 16)
#define RCC_CR_HSERDY (1u << 17)
#define RCC_CR_HSEBYP (1u << 18)
#define RCC_CR_CSSHSEON (1u << 19)
#define RCC_CR_PLL1ON (1u << 24)
#define RCC_CR_PLL1RDY (1u << 25)
#define RCC_CFGR LW_REGISTER(0x58024410u)
#define RCC_CFGR_SW(value) ((value) << 0)
#define RCC_CFGR_SWS(value) ((value) << 3)
#define RCC_D1CFGR LW_REGISTER(0x58024418u)
#define RCC_D1CFGR_HPRE(value) ((value) << 0)
#define RCC_D1CFGR_D1PPRE(value) ((value) << 4)
#define RCC_D2CFGR LW_REGISTER(0x5802441cu)
#define RCC_D2CFGR_D2PPRE1(value) ((value) << 4)
#define RCC_D2CFGR_D2PPRE2(value) ((value) << 8)
#define RCC_D3CFGR LW_REGISTER(0x58024420u)
#define RCC_D3CFGR_D3PPRE(value) ((value) << 4)
#define RCC_PLLCKSELR LW_REGISTER(0x58024428u)
#define RCC_PLLCKSELR_PLLSRC(value) ((value) << 0)
#define RCC_PLLCKSELR_DIVM1(value) ((value) << 4)
#define RCC_PLLCFGR LW_REGISTER(0x5802442cu)
#define RCC_PLLCFGR_PLL1RGE(value) ((value) << 2)
#define RCC_PLLCFGR_DIVP1EN (1u << 16)
#define RCC_PLL1DIVR LW_REGISTER(0x58024430u)
#define RCC_PLL1DIVR_N1(value) ((value) << 0)
#define RCC_PLL1DIVR_P1(value) ((value) << 9)
#define RCC_PLL1DIVR_Q1(value) ((value) << 16)
#define RCC_PLL1DIVR_R1(value) ((value) << 24)
#define RCC_D3CCIPR LW_REGISTER(0x58024458u)
#define RCC_D3CCIPR_ADCSEL(value) ((value) << 16)
#define RCC_RSR LW_REGISTER(0x580244d0u)
#define RCC_RSR_RMVF (1u << 16)
#define RCC_RSR_IWDG1RSTF (1u << 26)
#define RCC_AHB1ENR LW_REGISTER(0x580244d8u)
#define RCC_AHB1ENR_DMA2EN (1u << 1)
#define RCC_AHB1ENR_ADC12EN (1u << 5)
#define RCC_AHB4ENR LW_REGISTER(0x580244e0u)
#define RCC_APB1LENR LW_REGISTER(0x580244e8u)
#define RCC_APB2ENR LW_REGISTER(0x580244f0u)
#define RCC_APB4ENR LW_REGISTER(0x580244f4u)
#define RCC_APB4ENR_SYSCFGEN (1u << 1)

#define PWR_CSR1 LW_REGISTER(0x58024804u)
#define PWR_CSR1_ACTVOSRDY (1u << 13)
#define PWR_CR3 LW_REGISTER(0x5802480cu)
#define PWR_CR3_BYPASS (1u << 0)
#define PWR_CR3_LDOEN (1u << 1)
#define PWR_CR3_SCUEN (1u << 2)
#define PWR_D3CR LW_REGISTER(0x58024818u)
#define PWR_D3CR_VOSRDY (1u << 13)
#define PWR_D3CR_VOS(value) ((value) << 14)

#define SYSCFG_PWRCR LW_REGISTER(0x5800042cu)
#define SYSCFG_PWRCR_ODEN (1u << 0)

#define FLASH_ACR LW_REGISTER(0x52002000u)
#define FLASH_ACR_LATENCY(value) ((value) << 0)
#define FLASH_ACR_WRHIGHFREQ(value) ((value) << 4)

#define DBGMCU_IDCODE LW_REGISTER(0x5c001000u)
#define DBGMCU_IDCODE_REV_ID(value) ((value) << 16)
#define DBGMCU_CR LW_REGISTER(0x5c001004u)
#define DBGMCU_CR_DBG_CKD1EN (1u << 21)
#define DBGMCU_CR_DBG_CKD3EN (1u << 22)
#define DBGMCU_APB1_FZ LW_REGISTER(0x5c00103cu) /* ST's APB1LFZ1 */
#define DBGMCU_APB2_FZ LW_REGISTER(0x5c00104cu) /* ST's APB2FZ1 */

#define DMAMUX1_C9CR LW_REGISTER(0x40020824u) /* selects the request of DMA2's stream 1 */

#define USART_CR1(usart) LW_REGISTER((usart) + 0x00u)
#define USART_CR1_UE (1u << 0)
#define USART_CR1_RE (1u << 2)
#define USART_CR1_TE (1u << 3)
#define USART_CR1_RXNEIE_RXFNEIE (1u << 5)
#define USART_CR1_TXEIE_TXFNFIE (1u << 7)
#define USART_BRR(usart) LW_REGISTER((usart) + 0x0cu)
#define USART_ISR(usart) LW_REGISTER((usart) + 0x1cu)
#define USART_ISR_ORE (1u << 3)
#define USART_ISR_RXNE_RXFNE (1u << 5)
#define USART_ISR_TXE_TXFNF (1u << 7)
#define USART_ICR(usart) LW_REGISTER((usart) + 0x20u)
#define USART_ICR_ORECF (1u << 3)
#define USART_RDR(usart) LW_REGISTER((usart) + 0x24u)
#define USART_TDR(usart) LW_REGISTER((usart) + 0x28u)

#define ADC_ISR LW_REGISTER(0x40022000u)
#define ADC_ISR_ADRDY (1u << 0)
#define ADC_ISR_EOC (1u << 2)
#define ADC_CR LW_REGISTER(0x40022008u)
#define ADC_CR_ADEN (1u << 0)
#define ADC_CR_ADSTART (1u << 2)
#define ADC_CR_BOOST(value) ((value) << 8)
#define ADC_CR_ADCALLIN (1u << 16)
#define ADC_CR_ADVREGEN (1u << 28)
#define ADC_CR_ADCAL (1u << 31)
#define ADC_SMPR1 LW_REGISTER(0x40022014u)
#define ADC_SMPR2 LW_REGISTER(0x40022018u)
#define ADC_PCSEL LW_REGISTER(0x4002201cu)
#define ADC_SQR1 LW_REGISTER(0x40022030u)
#define ADC_SQR1_SQ1(value) ((value) << 6)
#define ADC_DR LW_REGISTER(0x40022040u)
#define ADC_CCR LW_REGISTER(0x40022308u)
#define ADC_CCR_PRESC(value) ((value) << 18)

#endif
