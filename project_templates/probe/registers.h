/* Registers that Arm's architecture puts at the same address on every Cortex-M that has them. */
#include <stdint.h>

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define BIT(number) (1u << (number))
#define BARRIER() __asm__ volatile("dsb\n isb" ::: "memory")

/* The Cortex-M0, M0+ and M23 have only SysTick. */
#define IS_MAINLINE (__ARM_ARCH_ISA_THUMB == 2)

#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
enum { SYST_ENABLE = BIT(0), SYST_TICKINT = BIT(1), SYST_CORE_CLOCK = BIT(2) };

#define DEMCR REGISTER(0xE000EDFC)
#define DWT_CTRL REGISTER(0xE0001000)
#define DWT_CYCCNT REGISTER(0xE0001004)
#define DWT_LAR REGISTER(0xE0001FB0)
#define DWT_LSR REGISTER(0xE0001FB4)
enum { TRCENA = BIT(24), CYCCNTENA = BIT(0), NOCYCCNT = BIT(25), DWT_LOCKED = 3 };
#define DWT_KEY 0xC5ACCE55u

#define SCB_CCR REGISTER(0xE000ED14)
#define SCB_CLIDR REGISTER(0xE000ED78)
#define SCB_CPACR REGISTER(0xE000ED88)
#define SCB_DCCIMVAC REGISTER(0xE000EF70)
enum { CCR_DC = BIT(16), CCR_IC = BIT(17), CCR_LOB = BIT(19), FPU_ACCESS = 15 << 20 };
enum { HAS_CODE_CACHE = BIT(0), HAS_DATA_CACHE = BIT(1) };
