/* The runtime as a process, with its standard input and output as the link. */
#include "mt_platform.h"
#include "system.h"

static uint32_t *stack_limit;

void mt_platform_describe(mt_platform_info *info) {
    *info = (mt_platform_info){0, 1000000000, 1000, MT_UNKNOWN, MT_UNKNOWN, MT_UNKNOWN, stack_limit};
}

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    long count = system_read(data, capacity);
    if (count < 1) system_exit(0);
    return (uint32_t)count;
}

void mt_platform_write(const uint8_t *data, uint32_t bytes) {
    while (bytes) {
        long count = system_write(data, bytes);
        if (count < 1) system_exit(0);
        data += count;
        bytes -= (uint32_t)count;
    }
}

uint32_t mt_platform_ticks(void) { return (uint32_t)system_nanoseconds(); }

uint32_t mt_platform_slow_ticks(void) { return (uint32_t)(system_nanoseconds() / 1000000); }

void mt_platform_quiet(int quiet) { (void)quiet; }

/* The host starts a new process. */
void mt_platform_restart(void) { system_exit(1); }

void platform_main(void) {
    /* Vector registers and wide frames take more than a microcontroller's estimate allows. */
    uintptr_t limit = (uintptr_t)__builtin_frame_address(0) - mt_stack_bytes - 32768;
    stack_limit = (uint32_t *)(limit & ~(uintptr_t)15);
    mt_serve();
}
