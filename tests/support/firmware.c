/* A small firmware for QEMU's mps2-an386. It calls `application` under a rain of interrupts, and
 * prints through semihosting. */
#include <stdint.h>

extern uint32_t bss_start[], bss_end[];
int application(void);

static volatile uint32_t interrupts;

static void semihost(uint32_t operation, const void *argument) {
    __asm__ volatile("mov r0, %0\n mov r1, %1\n bkpt 0xAB" ::"r"(operation), "r"(argument) : "r0", "r1", "memory");
}

void print_bytes(const void *data, uint32_t bytes) {
    for (const uint8_t *byte = data; bytes--; byte++) {
        char text[] = {"0123456789abcdef"[*byte >> 4], "0123456789abcdef"[*byte & 15], 0};
        semihost(4, text);
    }
    semihost(4, "\n");
}

static void tick(void) {
    volatile uint32_t scribbled[16]; /* Over anything that a kernel left below its stack pointer. */
    for (int i = 0; i < 16; i++) scribbled[i] = ~0u;
    interrupts += scribbled[0] & 1;
}

static void fault(void) { semihost(0x18, 0); }

void reset(void) {
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    *(volatile uint32_t *)0xE000ED88 |= 15 << 20; /* The FPU. */
    *(volatile uint32_t *)0xE000E014 = 23;        /* SysTick, about every 1,000 instructions. */
    *(volatile uint32_t *)0xE000E010 = 7;
    int failed = application();
    semihost(0x18, (void *)(failed || interrupts < 20 ? 0 : 0x20026));
}

__attribute__((section(".vectors"), used)) static void (*const vectors[16])(void) = {
    (void (*)(void))0x20300000, reset, fault, fault, [15] = tick,
};
