/* The current's ADC, and the halt guard's DMA request.
 * The ADC runs from the internal oscillator, at 8 MHz, or at 16 MHz on revision Y. */
#include "family.h"

#define FROM_PER_CK 2u
#define DIVIDE_BY_4 2u
#define SAMPLE_16_CYCLES 03333333333u /* three bits for each of ten channels */
#define POWERED (ADC_CR_ADVREGEN | ADC_CR_BOOST(1u))
#define REGULATOR_US 20u
#define CALIBRATION_US 100000u
#define DMA_REQUEST_TIM8_UP 51u

uint32_t lw_family_route_tim8_update(void)
{
    DMAMUX1_C9CR = DMA_REQUEST_TIM8_UP;
    return 0;
}

void lw_family_start_adc(uint32_t channel)
{
    RCC_D3CCIPR = (RCC_D3CCIPR & ~RCC_D3CCIPR_ADCSEL(3u)) | RCC_D3CCIPR_ADCSEL(FROM_PER_CK);
    RCC_AHB1ENR |= RCC_AHB1ENR_ADC12EN;
    (void)RCC_AHB1ENR;
    ADC_CCR = ADC_CCR_PRESC(DIVIDE_BY_4);
    ADC_CR = 0; /* ends the deep power-down */
    ADC_CR = POWERED;
    lw_stm32_wait_us(REGULATOR_US);

    ADC_CR = POWERED | ADC_CR_ADCALLIN;
    ADC_CR |= ADC_CR_ADCAL;
    for (const uint32_t limit = lw_board_microseconds() + CALIBRATION_US; ADC_CR & ADC_CR_ADCAL;) {
        if (lw_board_reached(limit)) {
            return;
        }
    }
    lw_stm32_wait_us(REGULATOR_US); /* enabling is ignored for a few cycles more */

    ADC_SMPR1 = SAMPLE_16_CYCLES;
    ADC_SMPR2 = SAMPLE_16_CYCLES;
    ADC_PCSEL = 1u << channel;
    ADC_SQR1 = ADC_SQR1_SQ1(channel);
    ADC_CR |= ADC_CR_ADEN;
    (void)lw_stm32_wait_for_bits(&ADC_ISR, ADC_ISR_ADRDY, ADC_ISR_ADRDY);
}

bool lw_family_read_adc(uint32_t *sample)
{
    /* ADCAL and ADEN ignore a 0. The bits of the linearity calibration must keep their values. */
    ADC_CR = (ADC_CR & ~(ADC_CR_ADCAL | ADC_CR_ADEN)) | ADC_CR_ADSTART;
    if (!lw_stm32_wait_for_flag(&ADC_ISR, ADC_ISR_EOC)) {
        return false;
    }
    *sample = ADC_DR & 0xffffu;
    return true;
}
