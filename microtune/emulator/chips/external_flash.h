/* An external flash that is mapped into memory. Its controller keeps the last row that it read. */
#ifndef EXTERNAL_FLASH_H
#define EXTERNAL_FLASH_H

#include "machine.h"

static inline bool is_external(uint32_t address) { return address - (uint32_t)EXTERNAL_START < (uint32_t)EXTERNAL_BYTES; }

/* Returns how long a read waits. `held` is one more than the number of the row that is kept. */
static inline int64_t read_external(uint32_t *held, uint32_t address, uint32_t bytes) {
    uint32_t first = address / EXTERNAL_ROW_BYTES + 1, last = (address + bytes - 1) / EXTERNAL_ROW_BYTES + 1;
    uint32_t rows = last - first + (first != *held);
    *held = last;
    return (int64_t)rows * EXTERNAL_WAIT_STATES;
}

#endif
