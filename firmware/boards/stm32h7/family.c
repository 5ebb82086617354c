#include "family.h"

#define MHZ 1000000u
#define MAX_HZ_WITHOUT_OVERDRIVE (400u * MHZ)
#define FIRST_REVISION_WITH_OVERDRIVE 0x2000u /* revision Y, the one before, is 0x1003 */
#define AXI_SRAM_READ_ISSUING LW_REGISTER(0x51008108u)
#define VOLTAGE_SCALE_1 3u
#define PLL_FROM_CRYSTAL 2u
#define INPUT_4_TO_8_MHZ 2u
#define FROM_PLL 3u
#define AHB_BY_2 8u
#define APB_BY_2 4u
#define WAIT_STATES 4u /* enough for the bus at 240 MHz */
#define RUNNING (USART_CR1_UE | USART_CR1_TE | USART_CR1_RE | USART_CR1_RXNEIE_RXFNEIE)

static bool raise_voltage(uint32_t core_hz)
{
    PWR_CR3 = (PWR_CR3 & ~(PWR_CR3_SCUEN | PWR_CR3_BYPASS)) | PWR_CR3_LDOEN;
    if (!lw_stm32_wait_for_bits(&PWR_CSR1, PWR_CSR1_ACTVOSRDY, PWR_CSR1_ACTVOSRDY)) {
        return false;
    }
    PWR_D3CR |= PWR_D3CR_VOS(VOLTAGE_SCALE_1);
    if (!lw_stm32_wait_for_bits(&PWR_D3CR, PWR_D3CR_VOSRDY, PWR_D3CR_VOSRDY)) {
        return false;
    }
    if (core_hz > MAX_HZ_WITHOUT_OVERDRIVE) {
        RCC_APB4ENR |= RCC_APB4ENR_SYSCFGEN;
        (void)RCC_APB4ENR;
        SYSCFG_PWRCR |= SYSCFG_PWRCR_ODEN;
        (void)SYSCFG_PWRCR;
    }
    return lw_stm32_wait_for_bits(&PWR_D3CR, PWR_D3CR_VOSRDY, PWR_D3CR_VOSRDY);
}

static bool start_crystal(void)
{
    RCC_CR |= lw_stm32_board.bypass ? RCC_CR_HSEBYP : 0u;
    RCC_CR |= RCC_CR_HSEON;
    const bool is_ready = lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_HSERDY, RCC_CR_HSERDY);
    RCC_CR = is_ready ? RCC_CR | RCC_CR_CSSHSEON : RCC_CR & ~RCC_CR_HSEON;
    return is_ready;
}

/* The VCO runs at twice the core's rate. N, P, Q and R are stored minus one. */
static bool start_pll(uint32_t core_hz)
{
    const bool has_crystal = start_crystal();
    const uint32_t source_hz = has_crystal ? lw_stm32_board.crystal_hz : INTERNAL_HZ;
    const uint32_t input_hz = source_hz % (4u * MHZ) == 0 ? 4u * MHZ : 5u * MHZ;
    RCC_PLLCKSELR =
        RCC_PLLCKSELR_PLLSRC(has_crystal ? PLL_FROM_CRYSTAL : 0u) | RCC_PLLCKSELR_DIVM1(source_hz / input_hz);
    RCC_PLLCFGR = RCC_PLLCFGR_PLL1RGE(INPUT_4_TO_8_MHZ) | RCC_PLLCFGR_DIVP1EN;
    RCC_PLL1DIVR =
        RCC_PLL1DIVR_N1(2u * core_hz / input_hz - 1u) | RCC_PLL1DIVR_P1(1u) | RCC_PLL1DIVR_Q1(1u) | RCC_PLL1DIVR_R1(1u);
    RCC_CR |= RCC_CR_PLL1ON;
    return lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_PLL1RDY, RCC_CR_PLL1RDY);
}

static bool set_wait_states(void)
{
    FLASH_ACR = FLASH_ACR_LATENCY(WAIT_STATES) | FLASH_ACR_WRHIGHFREQ(2u);
    return lw_stm32_wait_for_bits(&FLASH_ACR, FLASH_ACR_LATENCY(15u), FLASH_ACR_LATENCY(WAIT_STATES));
}

static bool select_clock_source(uint32_t source)
{
    RCC_CFGR = (RCC_CFGR & ~RCC_CFGR_SW(7u)) | RCC_CFGR_SW(source);
    return lw_stm32_wait_for_bits(&RCC_CFGR, RCC_CFGR_SWS(7u), RCC_CFGR_SWS(source));
}

uint32_t lw_family_start_clocks(void)
{
    uint32_t core_hz = LW_CORE_HZ;
    if (DBGMCU_IDCODE < DBGMCU_IDCODE_REV_ID(FIRST_REVISION_WITH_OVERDRIVE)) {
        core_hz = core_hz < MAX_HZ_WITHOUT_OVERDRIVE ? core_hz : MAX_HZ_WITHOUT_OVERDRIVE;
        AXI_SRAM_READ_ISSUING = 1; /* ST's workaround for an erratum: this revision may otherwise read corrupt data */
    }
    /* The USB bootloader may have left the PLL running. */
    (void)select_clock_source(0);
    RCC_CR &= ~RCC_CR_PLL1ON;
    (void)lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_PLL1RDY, 0);

    RCC_D1CFGR = RCC_D1CFGR_HPRE(AHB_BY_2) | RCC_D1CFGR_D1PPRE(APB_BY_2);
    RCC_D2CFGR = RCC_D2CFGR_D2PPRE1(APB_BY_2) | RCC_D2CFGR_D2PPRE2(APB_BY_2);
    RCC_D3CFGR = RCC_D3CFGR_D3PPRE(APB_BY_2);
    if (raise_voltage(core_hz) && start_pll(core_hz) && set_wait_states() && select_clock_source(FROM_PLL)) {
        return core_hz;
    }
    (void)select_clock_source(0);
    return INTERNAL_HZ;
}

/* A peripheral's clock takes two bus cycles to start, which reading back provides. */
void lw_family_enable_port_clock(uint32_t index)
{
    RCC_AHB4ENR |= 1u << index;
    (void)RCC_AHB4ENR;
}

void lw_family_enable_apb1_clock(uint32_t peripheral)
{
    RCC_APB1LENR |= lw_stm32_get_apb1_bit(peripheral);
    (void)RCC_APB1LENR;
}

void lw_family_enable_debug_in_sleep(void)
{
    DBGMCU_CR |= DBGMCU_CR_DBG_SLEEP | DBGMCU_CR_DBG_CKD1EN | DBGMCU_CR_DBG_CKD3EN;
}

bool lw_chip_watchdog_bit(void)
{
    const bool has_expired = RCC_RSR & RCC_RSR_IWDG1RSTF;
    RCC_RSR = RCC_RSR_RMVF;
    RCC_RSR = 0;
    return has_expired;
}

void lw_family_start_usart(uint32_t divisor)
{
    USART_CR1(lw_stm32_board.usart) = 0;
    USART_BRR(lw_stm32_board.usart) = divisor;
    USART_CR1(lw_stm32_board.usart) = RUNNING;
}

bool lw_uart_take(uint8_t *byte)
{
    const uint32_t usart = lw_stm32_board.usart;
    const uint32_t status = USART_ISR(usart);
    if (status & USART_ISR_ORE) {
        USART_ICR(usart) = USART_ICR_ORECF; /* or it would interrupt for ever */
        lw_link_lost();
    }
    if ((status & USART_ISR_RXNE_RXFNE) == 0) {
        return false;
    }
    *byte = (uint8_t)USART_RDR(usart);
    return true;
}

bool lw_uart_put(uint8_t byte)
{
    const uint32_t usart = lw_stm32_board.usart;
    if ((USART_ISR(usart) & USART_ISR_TXE_TXFNF) == 0) {
        return false;
    }
    USART_TDR(usart) = byte;
    return true;
}

void lw_uart_want_room(bool is_enabled)
{
    USART_CR1(lw_stm32_board.usart) = RUNNING | (is_enabled ? USART_CR1_TXEIE_TXFNFIE : 0u);
}
