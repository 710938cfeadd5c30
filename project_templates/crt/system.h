/* The little that a process needs of its operating system. */
#include <stdint.h>

/* These return how many bytes they moved, or less than 1 once the pipe is closed. */
long system_read(uint8_t *data, uint32_t capacity);
long system_write(const uint8_t *data, uint32_t bytes);

uint64_t system_nanoseconds(void);
void system_exit(int status);

/* The system's entry point calls this. */
void platform_main(void);
