/* The current's ADC, and the halt guard's DMA request. */
#include "family.h"

#define APB2_BY_4 1u                 /* 22.5 MHz at most, of the 36 allowed */
#define SAMPLE_28_CYCLES 0222222222u /* three bits for each of nine channels */
#define POWER_UP_US 3u
#define DMA_CHANNEL_TIM8_UP 7u

uint32_t lw_family_route_tim8_update(void)
{
    return DMA_S1CR_CHSEL(DMA_CHANNEL_TIM8_UP);
}

void lw_family_start_adc(uint32_t channel)
{
    RCC_APB2ENR |= RCC_APB2ENR_ADC1EN;
    (void)RCC_APB2ENR;
    ADC_CCR = ADC_CCR_ADCPRE(APB2_BY_4);
    ADC_SMPR1 = SAMPLE_28_CYCLES;
    ADC_SMPR2 = SAMPLE_28_CYCLES << 3 | 2u;
    ADC_SQR3 = channel;
    ADC_CR2 = ADC_CR2_ADON;
    lw_stm32_wait_us(POWER_UP_US);
}

bool lw_family_read_adc(uint32_t *sample)
{
    ADC_CR2 = ADC_CR2_ADON | ADC_CR2_SWSTART;
    if (!lw_stm32_wait_for_flag(&ADC_SR, ADC_SR_EOC)) {
        return false;
    }
    const uint32_t twelve_bits = ADC_DR & 0xfffu;
    *sample = twelve_bits << 4 | twelve_bits >> 8;
    return true;
}
