/* The vector table, and the way to mt_serve. The host starts the core at mt_start. */
#include "board.h"
#include "chip.h"
#include "mt_platform.h"
#include "registers.h"

extern uint32_t mt_stack_limit[], mt_stack_top[], mt_hot_data_end[], mt_code_end[], mt_image_end[];
extern uint32_t mt_hot_code_image[], mt_hot_code_start[], mt_hot_code_end[];
extern uint32_t mt_data_image[], mt_data_start[], mt_data_end[], mt_bss_start[], mt_bss_end[];

__attribute__((weak)) void mt_board_setup(void) {}

static void copy(const uint32_t *from, volatile uint32_t *to, const uint32_t *end) {
    while (to < end) *to++ = *from++;
}

static void clear(volatile uint32_t *from, const uint32_t *end) {
    while (from < end) *from++ = 0;
}

__attribute__((noinline)) static void start(void) {
    if (MT_USES_ITCM) copy(mt_hot_code_image, mt_hot_code_start, mt_hot_code_end);
    copy(mt_data_image, mt_data_start, mt_data_end);
    clear(mt_stack_top, mt_hot_data_end); /* RAM with ECC faults if it is read before it is written. */
    clear(mt_bss_start, mt_bss_end);
    mt_start_caches();
    if (MT_HAS_PERIPHERALS) mt_board_setup();
    __asm__ volatile("cpsie i");
    mt_serve();
}

void mt_start(void) {
    MT_STOP_WATCHDOG
#ifdef __ARM_FP
    SCB_CPACR |= FPU_ACCESS;
    BARRIER();
#endif
    start();
}

/* With no host, as after a power cut, the chip does nothing but stay within a probe's reach. */
void mt_reset(void) {
    MT_STOP_WATCHDOG
    MT_KEEP_DEBUG_OPEN
    for (;;) continue;
}

/* The host reads the fault from the halted core. */
__attribute__((naked)) void mt_fault_handler(void) { __asm__ volatile("1: bkpt 1\n b 1b"); }

#define FAULT mt_fault_handler

__attribute__((section(".vectors"), used)) const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
    const uint32_t *code_end, *hot_code_end, *hot_data_end, *image_end; /* For the emulator's timing. */
} mt_vectors = {
    mt_stack_top,
    {mt_reset, FAULT, FAULT, FAULT, FAULT, FAULT, FAULT, 0, 0, 0, FAULT, FAULT, 0, FAULT, mt_systick_handler},
    mt_code_end, mt_hot_code_end, mt_hot_data_end, mt_image_end,
};
