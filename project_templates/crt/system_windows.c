/* kernel32, declared here so that no SDK or C library is needed. */
#include "system.h"

void *GetStdHandle(uint32_t which);
int ReadFile(void *file, void *data, uint32_t capacity, uint32_t *count, void *overlapped);
int WriteFile(void *file, const void *data, uint32_t bytes, uint32_t *count, void *overlapped);
int QueryPerformanceCounter(uint64_t *count);
int QueryPerformanceFrequency(uint64_t *frequency);
uint32_t SetErrorMode(uint32_t mode);
void ExitProcess(uint32_t status);

enum { STANDARD_INPUT = -10, STANDARD_OUTPUT = -11, NO_CRASH_DIALOGUES = 3 };

long system_read(uint8_t *data, uint32_t capacity) {
    uint32_t count;
    return ReadFile(GetStdHandle(STANDARD_INPUT), data, capacity, &count, 0) ? (long)count : -1;
}

long system_write(const uint8_t *data, uint32_t bytes) {
    uint32_t count;
    return WriteFile(GetStdHandle(STANDARD_OUTPUT), data, bytes, &count, 0) ? (long)count : -1;
}

uint64_t system_nanoseconds(void) {
    uint64_t count, frequency;
    QueryPerformanceFrequency(&frequency);
    QueryPerformanceCounter(&count);
    return count / frequency * 1000000000 + count % frequency * 1000000000 / frequency;
}

void system_exit(int status) { ExitProcess((uint32_t)status); }

void mt_start(void) {
    SetErrorMode(NO_CRASH_DIALOGUES);
    platform_main();
}
