/* Linux's own system calls. With no C library to build or match, the program links in a moment
 * and runs on any distribution. */
#include "system.h"

#ifdef __x86_64__
enum { READ = 0, WRITE = 1, CLOCK_GETTIME = 228, EXIT = 231, SETRLIMIT = 160 };

static long call(long number, long first, long second, long third) {
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third) : "rcx", "r11", "memory");
    return number;
}

/* The kernel aligns the stack as if there had been no call. */
#define ENTRY __attribute__((force_align_arg_pointer))
#else
enum { READ = 63, WRITE = 64, CLOCK_GETTIME = 113, EXIT = 94, SETRLIMIT = 164 };

static long call(long number, long first, long second, long third) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second, x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}

#define ENTRY
#endif

enum { CLOCK_MONOTONIC = 1, RLIMIT_CORE = 4 };

long system_read(uint8_t *data, uint32_t capacity) { return call(READ, 0, (long)data, capacity); }

long system_write(const uint8_t *data, uint32_t bytes) { return call(WRITE, 1, (long)data, bytes); }

uint64_t system_nanoseconds(void) {
    uint64_t time[2] = {0, 0};
    call(CLOCK_GETTIME, CLOCK_MONOTONIC, (long)time, 0);
    return time[0] * 1000000000 + time[1];
}

void system_exit(int status) { call(EXIT, status, 0, 0); }

ENTRY void _start(void) {
    static const uint64_t no_core_files[2];
    call(SETRLIMIT, RLIMIT_CORE, (long)no_core_files, 0);
    platform_main();
}
