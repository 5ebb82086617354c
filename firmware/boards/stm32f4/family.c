#include "family.h"

#define MHZ 1000000u
#define MAX_HZ_WITHOUT_OVERDRIVE (168u * MHZ)
#define HZ_PER_WAIT_STATE (30u * MHZ) /* at 2.7 to 3.6 V */
#define FROM_PLL 2u
#define DIVIDE_BY_2 4u
#define DIVIDE_BY_4 5u
#define PLLCFGR_KEPT 0xf0000000u
#define PLLQ 8u /* keeps its unused output under 48 MHz */
#define RUNNING (USART_CR1_UE | USART_CR1_TE | USART_CR1_RE | USART_CR1_RXNEIE)

static bool start_crystal(void)
{
    RCC_CR |= lw_stm32_board.bypass ? RCC_CR_HSEBYP : 0u;
    RCC_CR |= RCC_CR_HSEON;
    const bool is_ready = lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_HSERDY, RCC_CR_HSERDY);
    RCC_CR = is_ready ? RCC_CR | RCC_CR_CSSON : RCC_CR & ~RCC_CR_HSEON;
    return is_ready;
}

/* The VCO runs at twice the core's rate. The regulator is at its highest scale from reset. */
static bool start_pll(void)
{
    const bool has_crystal = start_crystal();
    const uint32_t source_hz = has_crystal ? lw_stm32_board.crystal_hz : INTERNAL_HZ;
    const uint32_t input_hz = source_hz % (2u * MHZ) == 0 ? 2u * MHZ : MHZ;
    RCC_PLLCFGR = (RCC_PLLCFGR & PLLCFGR_KEPT) | (has_crystal ? RCC_PLLCFGR_PLLSRC : 0u) | RCC_PLLCFGR_PLLQ(PLLQ) |
                  RCC_PLLCFGR_PLLM(source_hz / input_hz) | RCC_PLLCFGR_PLLN(2u * LW_CORE_HZ / input_hz);
    RCC_CR |= RCC_CR_PLLON;
    return lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_PLLRDY, RCC_CR_PLLRDY);
}

static bool start_overdrive(void)
{
    RCC_APB1ENR |= RCC_APB1ENR_PWREN;
    (void)RCC_APB1ENR;
    PWR_CR |= PWR_CR_ODEN;
    if (!lw_stm32_wait_for_bits(&PWR_CSR, PWR_CSR_ODRDY, PWR_CSR_ODRDY)) {
        return false;
    }
    PWR_CR |= PWR_CR_ODSWEN;
    return lw_stm32_wait_for_bits(&PWR_CSR, PWR_CSR_ODSWRDY, PWR_CSR_ODSWRDY);
}

static bool set_wait_states(void)
{
    const uint32_t latency = FLASH_ACR_LATENCY((LW_CORE_HZ - 1u) / HZ_PER_WAIT_STATE);
    FLASH_ACR = latency | FLASH_ACR_PRFTEN | FLASH_ACR_ICEN | FLASH_ACR_DCEN;
    return lw_stm32_wait_for_bits(&FLASH_ACR, FLASH_ACR_LATENCY(7u), latency);
}

static bool select_clock_source(uint32_t source)
{
    RCC_CFGR = (RCC_CFGR & ~RCC_CFGR_SW(3u)) | RCC_CFGR_SW(source);
    return lw_stm32_wait_for_bits(&RCC_CFGR, RCC_CFGR_SWS(3u), RCC_CFGR_SWS(source));
}

uint32_t lw_family_start_clocks(void)
{
    if (RCC_CR == 0) {
        return 0;
    }
    /* The USB bootloader may have left the PLL running. */
    RCC_CR |= RCC_CR_HSION;
    (void)select_clock_source(0);
    RCC_CR &= ~RCC_CR_PLLON;
    (void)lw_stm32_wait_for_bits(&RCC_CR, RCC_CR_PLLRDY, 0);

    RCC_CFGR = RCC_CFGR_PPRE1(DIVIDE_BY_4) | RCC_CFGR_PPRE2(DIVIDE_BY_2);
    if (start_pll() && (LW_CORE_HZ <= MAX_HZ_WITHOUT_OVERDRIVE || start_overdrive()) && set_wait_states() &&
        select_clock_source(FROM_PLL)) {
        return LW_CORE_HZ;
    }
    (void)select_clock_source(0);
    return INTERNAL_HZ;
}

/* A peripheral's clock takes two bus cycles to start, which reading back provides. */
void lw_family_enable_port_clock(uint32_t index)
{
    RCC_AHB1ENR |= 1u << index;
    (void)RCC_AHB1ENR;
}

void lw_family_enable_apb1_clock(uint32_t peripheral)
{
    RCC_APB1ENR |= lw_stm32_get_apb1_bit(peripheral);
    (void)RCC_APB1ENR;
}

void lw_family_enable_debug_in_sleep(void)
{
    DBGMCU_CR |= DBGMCU_CR_DBG_SLEEP;
}

bool lw_chip_watchdog_bit(void)
{
    const bool has_expired = RCC_CSR & RCC_CSR_WDGRSTF;
    RCC_CSR |= RCC_CSR_RMVF;
    return has_expired;
}

void lw_family_start_usart(uint32_t divisor)
{
    USART_BRR(lw_stm32_board.usart) = divisor;
    USART_CR1(lw_stm32_board.usart) = RUNNING;
}

/* Reading SR and then DR also clears an overrun, which would otherwise interrupt for ever. */
bool lw_uart_take(uint8_t *byte)
{
    const uint32_t usart = lw_stm32_board.usart;
    const uint32_t status = USART_SR(usart);
    if ((status & (USART_SR_RXNE | USART_SR_ORE)) == 0) {
        return false;
    }
    *byte = (uint8_t)USART_DR(usart);
    if (status & USART_SR_ORE) {
        lw_link_lost();
    }
    return status & USART_SR_RXNE;
}

bool lw_uart_put(uint8_t byte)
{
    const uint32_t usart = lw_stm32_board.usart;
    if ((USART_SR(usart) & USART_SR_TXE) == 0) {
        return false;
    }
    USART_DR(usart) = byte;
    return true;
}

void lw_uart_want_room(bool is_enabled)
{
    USART_CR1(lw_stm32_board.usart) = RUNNING | (is_enabled ? USART_CR1_TXEIE : 0u);
}
