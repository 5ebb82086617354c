/* What every Cortex-M board shares, and what each must add.
 *
 * The shared part is start-up, faults, the link's queues, sleeping and the first stage of the watchdog. A board, or
 * its family, defines the functions below, and from lw_board.h the microsecond clock, the stopwatch and the motor.
 * LW_CORE_HZ, LW_BAUD, LW_UART_IRQ and LW_UART_SEND_IRQ come from the board's description and the build. */
#ifndef LW_CORTEX_M_H
#define LW_CORTEX_M_H

#include "lw_board.h"

#ifndef LW_REGISTER /* tests put a model of the chip here */
#define LW_REGISTER(address) (*(volatile uint32_t *)(address))
#endif

/** Starts the clocks, the timers, the UART and any motor.
 * @return The rate of SysTick's reference clock, in Hz. */
uint32_t lw_chip_start(void);

/** Reads a received byte, and clears its interrupt. Calls lw_link_lost after an overrun.
 * @param byte Where to store it.
 * @return Whether there was one. */
bool lw_uart_take(uint8_t *byte);

/** Writes a byte to the UART.
 * @param byte The byte.
 * @return False if the transmit register is full. */
bool lw_uart_put(uint8_t byte);

/** Enables or disables the transmit-register-empty interrupt.
 * @param is_enabled Whether it is to fire. */
void lw_uart_want_room(bool is_enabled);

/** Starts the watchdog's second stage, for a core that takes no interrupts. It and the next two are optional.
 * @param timeout_ms The time after which it resets the chip. */
void lw_chip_start_watchdog(uint32_t timeout_ms);

/** Feeds that watchdog. */
void lw_chip_feed_watchdog(void);

/** Reads and clears that watchdog's reset flag.
 * @return Whether it caused the last reset. */
bool lw_chip_watchdog_bit(void);

/* The shared part provides the rest. */

/** Counts an overflow of the link. */
void lw_link_lost(void);

/** Disables the link's interrupts. */
void lw_link_hold(void);

/** Enables the link's interrupts. */
void lw_link_resume(void);

#endif
