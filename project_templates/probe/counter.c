/* Cycles, from CYCCNT, or from SysTick where there is none.
 *
 * SysTick starts afresh for each timing, and its interrupt counts its wraps, which also tells how
 * often CYCCNT has wrapped. So only a run of over 16 million cycles is ever interrupted. */
#include "chip.h"
#include "mt_platform.h"
#include "registers.h"

#define SYSTICK_MASK (BIT(MT_SYSTICK_BITS) - 1)

static volatile uint32_t wraps;
static int has_cycle_counter;

void mt_systick_handler(void) { wraps++; }

/* It is optional, and a chip may also keep it from counting. */
static int start_cycle_counter(void) {
    if (!IS_MAINLINE) return 0;
    DEMCR |= TRCENA;
    if (DWT_CTRL & NOCYCCNT) return 0;
    if ((DWT_LSR & DWT_LOCKED) == DWT_LOCKED) DWT_LAR = DWT_KEY;
    DWT_CTRL |= CYCCNTENA;
    uint32_t before = DWT_CYCCNT;
    BARRIER();
    return DWT_CYCCNT != before;
}

void mt_start_counters(void) {
    has_cycle_counter = start_cycle_counter();
    SYST_RVR = SYSTICK_MASK;
    SYST_CVR = 0;
    SYST_CSR = SYST_ENABLE | SYST_TICKINT | SYST_CORE_CLOCK;
}

void mt_stop_counters(void) { SYST_CSR = 0; }

uint32_t mt_platform_ticks(void) {
    if (IS_MAINLINE && has_cycle_counter) return DWT_CYCCNT;
    uint32_t high, low;
    do {
        high = wraps;
        low = -SYST_CVR & SYSTICK_MASK; /* It counts down, and interrupts as it reaches 0. */
        __asm__ volatile("isb" ::: "memory");
    } while (high != wraps);
    return high << MT_SYSTICK_BITS | low;
}

uint32_t mt_platform_slow_ticks(void) { return wraps << (MT_SYSTICK_BITS - MT_SLOW_TICK_BITS); }
