/* A board with an STM32F4 or STM32H7 is one lw_stm32_board_t. */
#ifndef LW_STM32_H
#define LW_STM32_H

#include "cortex_m/cortex_m.h"
#include "stm32/registers.h"

typedef struct {
    char port; /* 'A', 'B', ... */
    uint8_t number;
} lw_pin_t;

typedef struct {
    uint32_t crystal_hz; /* an integer number of MHz; for an STM32H7, a multiple of 4 or 5 */
    bool bypass;         /* it is an external clock signal, such as an ST-Link's */
    uint32_t usart;      /* USART2 or USART3 */
    lw_pin_t tx, rx;
} lw_stm32_board_t;

typedef struct {
    lw_pin_t encoder_a, encoder_b; /* TIM3, channels 1 and 2 */
    lw_pin_t forward, reverse;     /* TIM4, channels 3 and 4 */
    lw_pin_t enable;
    lw_pin_t current;
    uint8_t current_channel; /* of ADC1 */
} lw_stm32_motor_t;

extern const lw_stm32_board_t lw_stm32_board;
extern const lw_stm32_motor_t lw_stm32_motor;

/* The rest is for the families' files. */

typedef enum { LW_PIN_OUTPUT = 1, LW_PIN_ALTERNATE = 2, LW_PIN_ANALOG = 3 } lw_pin_mode_t;
typedef enum { LW_PULL_NONE, LW_PULL_UP, LW_PULL_DOWN } lw_pull_t;

void lw_stm32_configure_pin(lw_pin_t pin, lw_pin_mode_t mode, lw_pull_t pull, uint32_t function);
uint32_t lw_stm32_get_port_address(lw_pin_t pin);

/* Whether the masked bits reach `value`. It times out after about a tenth of a second on the internal oscillator. */
bool lw_stm32_wait_for_bits(const volatile uint32_t *bits, uint32_t mask, uint32_t value);
bool lw_stm32_wait_for_flag(const volatile uint32_t *bits, uint32_t flag);
void lw_stm32_wait_us(uint32_t microseconds);
void lw_stm32_start_motor(uint32_t timer_hz);
/* `timer_hz` is the clock of APB1's timers. APB2's run at once or twice that rate. */
void lw_stm32_start_halt_guard(lw_pin_t enable_pin, uint32_t timer_hz);
/* A debugger may overwrite these bits when it attaches, so they are set again with every output. */
void lw_stm32_set_freeze_bits(void);

/* Returns the core's rate, or 0 in QEMU, which has no clock tree. APB1 gets a quarter of it, and its timers half. */
uint32_t lw_family_start_clocks(void);
/* Keeps the buses clocked during WFI. A probe cannot otherwise attach to the sleeping chip without a reset. */
void lw_family_enable_debug_in_sleep(void);
/* Connects TIM8's update to stream 1 of DMA2. Returns the bits that this needs in the stream's control register. */
uint32_t lw_family_route_tim8_update(void);
void lw_family_enable_port_clock(uint32_t index);
void lw_family_enable_apb1_clock(uint32_t peripheral);
void lw_family_start_usart(uint32_t divisor);
void lw_family_start_adc(uint32_t channel);
/* One conversion, scaled to 16 bits. */
bool lw_family_read_adc(uint32_t *sample);

/* The bit of a peripheral in APB1's enable register follows from its address. */
static inline uint32_t lw_stm32_get_apb1_bit(uint32_t peripheral)
{
    return 1u << ((peripheral - TIM2) / 0x400u);
}

#endif
