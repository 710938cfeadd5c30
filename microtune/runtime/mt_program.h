/* The table through which the runtime reaches generated code. */
#ifndef MT_PROGRAM_H
#define MT_PROGRAM_H

#include <stdint.h>

typedef struct {
    void *data; /* 4-byte aligned. */
    uint32_t bytes;
} mt_buffer;

typedef struct {
    int32_t (*run)(void);         /* The whole program; 0 is success. */
    void (*reset)(void);          /* Back to the initial state. */
    void (*step)(uint32_t index); /* One kernel; steps 0 to step_count - 1 make up a run. */
    uint32_t step_count;
    const mt_buffer *buffers;
    uint32_t buffer_count;
    uint32_t first_output, output_count; /* Among the buffers. */
} mt_program;

extern const mt_program mt_programs[];
extern const uint32_t mt_program_count;

#endif
