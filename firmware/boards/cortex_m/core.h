/* The core's registers (ARMv7-M), and the functions that the files of this directory share. */
#ifndef LW_CORE_H
#define LW_CORE_H

#include "cortex_m.h"

#define SYST_CSR LW_REGISTER(0xe000e010u)
#define SYST_RVR LW_REGISTER(0xe000e014u)
#define SYST_CVR LW_REGISTER(0xe000e018u)
#define SYST_CSR_ENABLE (1u << 0)
#define SYST_CSR_TICKINT (1u << 1)
#define SYST_MAX_RELOAD 0xffffffu

#define NVIC_ISER(irq) LW_REGISTER(0xe000e100u + 4u * ((irq) / 32u))
#define NVIC_ICER(irq) LW_REGISTER(0xe000e180u + 4u * ((irq) / 32u))
#define NVIC_ISPR(irq) LW_REGISTER(0xe000e200u + 4u * ((irq) / 32u))
#define NVIC_BIT(irq) (1u << ((irq) % 32u))

#define SCB_ICSR LW_REGISTER(0xe000ed04u)
#define SCB_VTOR LW_REGISTER(0xe000ed08u)
#define SCB_AIRCR LW_REGISTER(0xe000ed0cu)
#define SCB_CCR LW_REGISTER(0xe000ed14u)
#define SCB_CCSIDR LW_REGISTER(0xe000ed80u)
#define SCB_CSSELR LW_REGISTER(0xe000ed84u)
#define SCB_CPACR LW_REGISTER(0xe000ed88u)
#define FPU_FPCCR LW_REGISTER(0xe000ef34u)
#define SCB_ICIALLU LW_REGISTER(0xe000ef50u)
#define SCB_DCISW LW_REGISTER(0xe000ef60u)
#define SCB_DCCMVAC LW_REGISTER(0xe000ef68u)
#define SCB_ICSR_PENDSTCLR (1u << 25)
#define SCB_ICSR_PENDSTSET (1u << 26)
#define SCB_AIRCR_RESET_SYSTEM 0x05fa0004u
#define SCB_CCR_DC (1u << 16)
#define SCB_CCR_IC (1u << 17)
#define SCB_CPACR_FPU_FULL_ACCESS (0xfu << 20)
#define FPU_FPCCR_LSPACT (1u << 0)

static inline void lw_insert_barrier(void)
{
    __asm__ volatile("dsb\n\tisb" ::: "memory");
}

static inline uint32_t lw_mask_interrupts(void)
{
    uint32_t previous_mask;
    __asm__ volatile("mrs %0, primask\n\tcpsid i" : "=r"(previous_mask)::"memory");
    return previous_mask;
}

static inline void lw_restore_interrupts(uint32_t previous_mask)
{
    __asm__ volatile("msr primask, %0\n\tisb" ::"r"(previous_mask) : "memory");
}

void lw_handle_link_interrupt(void);
bool lw_link_has_byte(void);
void lw_link_drain(void);

void lw_start_alarm(uint32_t reference_hz);
void lw_handle_alarm_interrupt(void);

_Noreturn void lw_reset_system(lw_reset_cause_t cause);
void lw_handle_fault(void);

#endif
