/* The part of server.c that differs from chip to chip: the clock, the counter and the caches. */
#include <zephyr/cache.h>
#include <zephyr/kernel.h>

#ifdef CONFIG_CPU_CORTEX_M
#include <cmsis_core.h>
#endif
#if defined(CONFIG_SOC_FAMILY_STM32) || defined(CONFIG_SOC_FAMILY_NORDIC_NRF)
#include <soc.h>
#endif

#include "mt_caches.h"
#include "mt_platform.h"

/* From the chip's registers where that is simple, and otherwise from what the build claims. */
static uint32_t mt_clock_hz(void) {
#if defined(CONFIG_SOC_FAMILY_STM32) || defined(CONFIG_SOC_FAMILY_NORDIC_NRF)
    SystemCoreClockUpdate();
    return SystemCoreClock;
#elif defined(CONFIG_CORTEX_M_SYSTICK)
    return sys_clock_hw_cycles_per_sec();
#else
    uint32_t hertz = DT_PROP_OR(DT_PATH(cpus, cpu_0), clock_frequency, 0);
    return hertz ? hertz : MT_PROFILE_CLOCK_HZ ? MT_PROFILE_CLOCK_HZ : sys_clock_hw_cycles_per_sec();
#endif
}

#ifdef DWT_CTRL_CYCCNTENA_Msk
static bool mt_has_cycle_counter;

/* It is started again for each run, since a debugger that disconnects may stop it. */
static void mt_start_cycle_counter(void) {
    *(volatile uint32_t *)0xE000EDFC |= BIT(24); /* DEMCR.TRCENA */
#ifdef CONFIG_CPU_CORTEX_M7
    *(volatile uint32_t *)(DWT_BASE + 0xFB0) = 0xC5ACCE55; /* Its lock. */
#endif
    DWT->CTRL |= DWT_CTRL_CYCCNTENA_Msk;
}

static bool mt_find_cycle_counter(void) {
    mt_start_cycle_counter();
    uint32_t before = DWT->CYCCNT;
    k_busy_wait(200);
    return mt_has_cycle_counter = DWT->CYCCNT != before; /* QEMU has none. */
}

uint32_t mt_platform_ticks(void) { return mt_has_cycle_counter ? DWT->CYCCNT : k_cycle_get_32(); }
#elif defined(CONFIG_SOC_SERIES_ESP32C3)
/* Its own CSRs stand in for mcycle: 0x7E0 chooses what to count, 0x7E1 starts it, and 0x7E2 counts. */
static void mt_start_cycle_counter(void) { __asm__ volatile("csrwi 0x7E0, 1\n csrwi 0x7E1, 1"); }

static bool mt_find_cycle_counter(void) { return true; }

uint32_t mt_platform_ticks(void) {
    uint32_t cycles;
    __asm__ volatile("csrr %0, 0x7E2" : "=r"(cycles));
    return cycles;
}
#else
/* A Cortex-M0, M0+ or M23, and any other chip, is timed with the system timer. */
static void mt_start_cycle_counter(void) {}

static bool mt_find_cycle_counter(void) { return false; }

uint32_t mt_platform_ticks(void) { return k_cycle_get_32(); }
#endif

/* Zephyr 4.3 does this on other STM32s, unless an erratum forbids it, but not on the U5. */
static void mt_start_prefetch(void) {
#ifdef CONFIG_SOC_SERIES_STM32U5X
    FLASH->ACR |= FLASH_ACR_PRFTEN;
#endif
}

/* Zephyr's calls do nothing without CONFIG_CACHE_MANAGEMENT, and know few vendors' flash caches. */
static void mt_empty_every_cache(void) {
    sys_cache_data_flush_and_invd_all();
    sys_cache_instr_invd_all();
#if defined(CONFIG_SOC_FAMILY_STM32) && defined(FLASH_ACR_ICRST) && defined(FLASH_ACR_DCRST)
    uint32_t settings = FLASH->ACR, caches_off = settings & ~(FLASH_ACR_ICEN | FLASH_ACR_DCEN);
    FLASH->ACR = caches_off;
    FLASH->ACR = caches_off | FLASH_ACR_ICRST | FLASH_ACR_DCRST;
    FLASH->ACR = caches_off;
    FLASH->ACR = settings;
#endif
    mt_empty_caches();
}

static void mt_describe_flash(mt_platform_info *info) {
    info->wait_states = info->prefetch = info->flash_banks = MT_UNKNOWN;
#ifdef CONFIG_SOC_FAMILY_STM32
#if defined(FLASH_ACR_LATENCY) && defined(FLASH_ACR_PRFTEN)
    info->wait_states = FLASH->ACR & FLASH_ACR_LATENCY;
    info->prefetch = (FLASH->ACR & FLASH_ACR_PRFTEN) != 0;
#endif
#ifdef FLASH_OPTR_DBANK
    info->flash_banks = FLASH->OPTR & FLASH_OPTR_DBANK ? 2 : 1;
#endif
#endif
}
