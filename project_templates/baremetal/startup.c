/* The vector table, the way from reset to mt_main, and the fault handler. */
#include "mt_platform.h"
#include "registers.h"

extern uint32_t mt_stack_limit[], mt_stack_top[];
extern uint32_t mt_data_image[], mt_data_start[], mt_data_end[], mt_bss_start[], mt_bss_end[];

void mt_main(void);

void mt_reset(void) {
    SCB_CPACR |= FPU_ACCESS;
    __asm__ volatile("dsb\n isb" ::: "memory");
    const uint32_t *from = mt_data_image;
    for (volatile uint32_t *to = mt_data_start; to < mt_data_end; to++) *to = *from++;
    for (volatile uint32_t *to = mt_bss_start; to < mt_bss_end; to++) *to = 0;
    mt_main();
}

/* `frame` is where the core stacked its registers, or tried to. */
__attribute__((used)) void mt_fault_from(const uint32_t *frame) {
    if (frame < mt_stack_limit) mt_report_fault(MT_FAULT_STACK_OVERFLOW, 0, SCB_CFSR, 0);
    uint32_t pc = frame + 8 <= mt_stack_top ? frame[6] : 0;
    mt_report_fault(MT_FAULT_CRASH, pc, SCB_CFSR, SCB_CFSR & BFARVALID ? SCB_BFAR : 0);
}

/* The stack may be what failed, so this moves to a sound part of it, clear of the frame. */
__attribute__((naked)) static void fault(void) {
    __asm__ volatile(
        "mov r0, sp\n"
        "ldr r1, =mt_stack_limit + 256\n"
        "mov sp, r1\n"
        "bl mt_fault_from\n"
        ".ltorg");
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[15])(void);
} vectors = {
    mt_stack_top,
    {mt_reset, fault, fault, fault, fault, fault, 0, 0, 0, 0, fault, fault, 0, fault, fault},
};
