/* What a platform gives the runtime, and what it calls in return. */
#ifndef MT_PLATFORM_H
#define MT_PLATFORM_H

#include <stdint.h>

#define MT_UNKNOWN 0xFFu

typedef struct {
    uint32_t clock_hz;       /* The CPU's, read back from the hardware; 0 if unknown. */
    uint32_t tick_hz;        /* Of mt_platform_ticks. Equal to clock_hz for a cycle counter. */
    uint32_t slow_tick_hz;   /* Of mt_platform_slow_ticks. */
    uint8_t wait_states;     /* The flash settings, each of which may be MT_UNKNOWN. */
    uint8_t prefetch;
    uint8_t flash_banks;
    uint32_t *stack_limit;   /* The lowest word of the stack on which mt_serve runs, or null. */
} mt_platform_info;

/* ---- Supplied by the platform ---- */

void mt_platform_describe(mt_platform_info *info);

/* Waits for at least one byte, and returns how many it stored. Clears any overrun. */
uint32_t mt_platform_read(uint8_t *data, uint32_t capacity);

/* Returns once every byte has left, so that sending neither disturbs a timing nor is cut short by
 * a restart. It must work from a fault handler. */
void mt_platform_write(const uint8_t *data, uint32_t bytes);

/* A free-running counter that wraps at 2^32, read just before and just after the timed code. */
uint32_t mt_platform_ticks(void);

/* A much slower one, also wrapping at 2^32. It only tells how often the first has wrapped, so it
 * may be seconds out, and no interrupt has to disturb the timed code. */
uint32_t mt_platform_slow_ticks(void);

/* Brackets timed code: with 1, mask whatever could interrupt it; with 0, unmask it. */
void mt_platform_quiet(int quiet);

/* Starts the firmware again, as from reset. Does not return. */
void mt_platform_restart(void);

/* ---- Supplied by the runtime ---- */

/* Answers the host for ever. Call it once the clock, counters and link are up. */
void mt_serve(void);

/* While a timing repeats the one just before it: how many slow ticks that took. Otherwise UINT32_MAX.
 * It is for a platform that can mask interrupts only briefly. */
extern uint32_t mt_expected_slow_ticks;

typedef enum {
    MT_FAULT_CRASH = 1,
    MT_FAULT_STACK_OVERFLOW = 2,
} mt_fault;

/* Tells the host, then calls mt_platform_restart. A fault handler calls it, on a stack with 128
 * bytes free. On a Cortex-M, `status` is CFSR and `address` is BFAR or MMFAR. 0 means unknown. */
void mt_report_fault(mt_fault fault, uint32_t pc, uint32_t status, uint32_t address);

/* ---- Generated with each module, in model/mt_build.c ---- */

extern const uint32_t mt_build_id;
extern const uint32_t mt_stack_bytes; /* What the programs and the runtime need together. */

#endif
