/* Memory as a profile's `memory` section describes it: what is not cached waits.
 * With no wait states, all of this compiles to nothing. */
#ifndef BARE_MEMORY_H
#define BARE_MEMORY_H

#include "external_flash.h"
#include "machine.h"

enum { STRADDLING_WAITS = 0, TCM_UNIT = 32, PERIPHERAL_BYTES = 0x10000000 };
enum { ROWS = FILL_BYTES / FLASH_ROW_BYTES }; /* In a line. */

/* A line that is on its way. The row that was asked for comes first. */
typedef struct {
    uint32_t row;
    int64_t first, last;
} Fill;

/* Lines and rows are addresses divided by their size. Each set lists its lines, the newest first. */
typedef struct {
    uint32_t code_cache[CODE_CACHE_LINES + 1], data_cache[DATA_CACHE_LINES + 1];
    uint32_t code_row; /* The row that the core is running from. */
    uint32_t external_row;
    Fill fill;
    uint32_t code_tcm_bytes, data_tcm_bytes; /* So much at the start of flash, and of RAM, stands for TCM. */
} Memory;

/* Puts a line in a cache, and returns whether it was already there. */
static inline bool cache_use(uint32_t *cache, uint32_t lines, uint32_t ways, uint32_t line) {
    if (lines < ways) return false;
    uint32_t *set = cache + line % (lines / ways) * ways, found = set[0];
    for (uint32_t way = 1; way < ways && found != line; way++) {
        uint32_t older = set[way];
        set[way] = found;
        found = older;
    }
    set[0] = line;
    return found == line;
}

/* Empties the caches. The halves of `settings` give how much of each TCM is in use. */
static inline void memory_configure(Memory *m, uint32_t settings) {
    __builtin_memset(m, 0, sizeof *m);
    m->code_tcm_bytes = (settings >> 16) * TCM_UNIT;
    m->data_tcm_bytes = (settings & 0xFFFF) * TCM_UNIT;
}

/* Starts to read a line at `time`. There is one read at a time. */
static inline void start_fill(Memory *m, uint32_t row, int64_t time, int miss_cycles, int wait_states) {
    int64_t first = (ROWS > 1 ? later(time + miss_cycles, m->fill.last + 1) : time + miss_cycles) + wait_states;
    m->fill = (Fill){row, first, first + (ROWS - 1) * (wait_states + 1)};
}

/* Flash that reads ahead has the row after its last one ready. */
static inline void read_flash(Memory *m, uint32_t row, int64_t time, bool is_prefetched) {
    is_prefetched |= PREFETCHES_DATA && row == m->fill.row + 1;
    start_fill(m, row, time, MISS_CYCLES, is_prefetched ? 0 : WAIT_STATES);
}

/* When a row that is in the cache, or on its way there, can be used. */
static inline int64_t arrival(const Memory *m, uint32_t row, int64_t time, bool was_cached) {
    if (row / ROWS != m->fill.row / ROWS || (was_cached && ROWS == 1)) return time;
    return later(time, row == m->fill.row ? m->fill.first : m->fill.last);
}

static inline void memory_jump(Memory *m, uint32_t pc) { (void)m, (void)pc; }

static inline int64_t memory_fetch(Memory *m, int64_t time, uint32_t pc, uint32_t size, bool may_branch) {
    (void)may_branch;
    if (!WAIT_STATES || pc - FLASH_START < m->code_tcm_bytes) return time;
    for (uint32_t row = pc / FLASH_ROW_BYTES; row <= (pc + size - 1) / FLASH_ROW_BYTES; row++) {
        if (row == m->code_row) continue;
        bool is_cached = cache_use(m->code_cache, CODE_CACHE_LINES, 2, row / ROWS);
        if (!is_cached) read_flash(m, row, time, PREFETCH && row == m->code_row + 1);
        time = arrival(m, row, time, is_cached);
        m->code_row = row;
    }
    return time;
}

/* Whether a load from there takes a turn from the fetching of code. */
static inline bool memory_uses_code_bus(uint32_t address) { return WAIT_STATES && SHARES_CACHE && address < RAM_START; }

static inline bool data_cache_use(Memory *m, uint32_t line) {
    return SHARES_CACHE ? cache_use(m->code_cache, CODE_CACHE_LINES, 2, line)
                        : cache_use(m->data_cache, DATA_CACHE_LINES, DATA_CACHE_WAYS, line);
}

static inline int64_t load_external(Memory *m, uint32_t address, uint32_t bytes) {
    if (!CACHES_THE_BUS) return read_external(&m->external_row, address, bytes);
    int64_t waited = 0;
    for (uint32_t line = address / FILL_BYTES; line <= (address + bytes - 1) / FILL_BYTES; line++) {
        if (!data_cache_use(m, line)) waited += read_external(&m->external_row, line * FILL_BYTES, FILL_BYTES);
    }
    return waited;
}

/* A store never waits, but it brings its line into the cache. */
static inline int64_t memory_access(Memory *m, Access access) {
    if (is_external(access.address) && access.read_bytes) return load_external(m, access.address, access.read_bytes);
    bool is_flash = access.address < RAM_START;
    uint32_t in_ram = access.address - RAM_START;
    if (access.address - FLASH_START < m->code_tcm_bytes) return 0; /* A literal. */
    if (!WAIT_STATES || !(is_flash || (RAM_MISS_CYCLES && in_ram >= m->data_tcm_bytes && in_ram < PERIPHERAL_BYTES))) return 0;
    int64_t time = access.start;
    uint32_t last = (access.address + later(access.read_bytes, 1) - 1) / FLASH_ROW_BYTES;
    for (uint32_t row = access.address / FLASH_ROW_BYTES; row <= last; row++) {
        bool is_cached = data_cache_use(m, row / ROWS);
        if (!is_cached && is_flash) read_flash(m, row, time, false);
        if (!is_cached && !is_flash) start_fill(m, row, time, RAM_MISS_CYCLES, 0);
        time = arrival(m, row, time, is_cached);
    }
    return access.read_bytes ? time - access.start : 0;
}

#endif
