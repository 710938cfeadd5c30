/* A platform on the C library, so that the runtime can be built with sanitizers. */
#include <stdio.h>
#include <stdlib.h>

#include "mt_platform.h"
#include "mt_program.h"

static _Alignas(4) uint8_t odd[13], large[256];
static const mt_buffer buffers[] = {{odd, sizeof odd}, {large, sizeof large}};

static int32_t run(void) { return 0; }
static void reset(void) {}
static void step(uint32_t index) { odd[index * 12]++; }

const mt_program mt_programs[] = {{run, reset, step, 2, buffers, 2, 1, 1}};
const uint32_t mt_program_count = 1, mt_build_id = 1, mt_stack_bytes = 0;

void mt_platform_describe(mt_platform_info *info) { *info = (mt_platform_info){0}; }
void mt_platform_write(const uint8_t *data, uint32_t bytes) { fwrite(data, 1, bytes, stdout); }
uint32_t mt_platform_ticks(void) { return 0; }
uint32_t mt_platform_slow_ticks(void) { return 0; }
void mt_platform_quiet(int quiet) { (void)quiet; }
void mt_platform_restart(void) { exit(1); }

uint32_t mt_platform_read(uint8_t *data, uint32_t capacity) {
    size_t count = fread(data, 1, capacity, stdin);
    if (!count) exit(0);
    return (uint32_t)count;
}

int main(void) { mt_serve(); }
