/* POSIX, declared here so that no SDK is needed. macOS allows system calls only through libc. */
#include <stddef.h>

#include "system.h"

long read(int file, void *data, size_t capacity);
long write(int file, const void *data, size_t bytes);
uint64_t clock_gettime_nsec_np(int clock);
void _exit(int status);

enum { CLOCK_UPTIME_RAW = 8 };

long system_read(uint8_t *data, uint32_t capacity) { return read(0, data, capacity); }

long system_write(const uint8_t *data, uint32_t bytes) { return write(1, data, bytes); }

uint64_t system_nanoseconds(void) { return clock_gettime_nsec_np(CLOCK_UPTIME_RAW); }

void system_exit(int status) { _exit(status); }

int main(void) {
    platform_main();
    return 0;
}
