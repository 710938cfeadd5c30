/* When code and data arrive from flash and RAM. docs/emulator.md gives the rules and their sources.
 * Times are in cycles. Rows and words are addresses divided by their size. */
#ifndef STM32L4R5_MEMORY_H
#define STM32L4R5_MEMORY_H

#include "external_flash.h"
#include "machine.h"

/* The bits of FLASH_ACR. */
enum { LATENCY_MASK = 15, PREFETCH = 1 << 8, CODE_CACHE = 1 << 9, DATA_CACHE = 1 << 10 };
enum { CODE_CACHE_RESET = 1 << 11, DATA_CACHE_RESET = 1 << 12 };

typedef enum { FLASH, FAST_RAM, SLOW_RAM_0, SLOW_RAM_1 } Region;

/* One cache line, with a bit for each row that it holds. */
typedef struct {
    uint32_t tag, rows;
} Line;

typedef struct {
    Line code_cache[CODE_CACHE_LINES], data_cache[DATA_CACHE_LINES]; /* Newest first. */
    int64_t flash_free, fetch_free; /* When each can take its next request. */
    int64_t prefetch_start;
    int64_t usable[8]; /* When recent words can execute; 0 if they were on time. */
    uint32_t next_word, code_row, prefetch_row, external_row;
    uint32_t settings, wait_states;
    Region region; /* Where the last load or store went. */
} Memory;

/* `settings` is FLASH_ACR. A cache can be reset only while it is off. */
static inline void memory_configure(Memory *m, uint32_t settings) {
    m->settings = settings;
    m->wait_states = settings & LATENCY_MASK;
    if ((settings & (CODE_CACHE | CODE_CACHE_RESET)) == CODE_CACHE_RESET) {
        __builtin_memset(m->code_cache, 0, sizeof m->code_cache);
    }
    if ((settings & (DATA_CACHE | DATA_CACHE_RESET)) == DATA_CACHE_RESET) {
        __builtin_memset(m->data_cache, 0, sizeof m->data_cache);
    }
}

static inline Line line_for(uint32_t row) {
    enum { ROWS = CACHE_LINE_BYTES / FLASH_ROW_BYTES };
    return (Line){row / ROWS, 1u << row % ROWS};
}

static inline bool cache_holds(const Line *cache, int lines, Line wanted) {
    for (int i = 0; i < lines; i++) {
        if (cache[i].tag == wanted.tag) return cache[i].rows & wanted.rows;
    }
    return false;
}

/* Puts a row in the newest line of a cache, and returns whether it was already cached. */
static inline bool cache_use(Line *cache, int lines, Line wanted) {
    Line found = cache[0];
    for (int i = 1; i < lines && found.tag != wanted.tag; i++) {
        Line older = cache[i];
        cache[i] = found;
        found = older;
    }
    uint32_t rows = found.tag == wanted.tag ? found.rows : 0;
    cache[0] = (Line){wanted.tag, rows | wanted.rows};
    return rows & wanted.rows;
}

/* Asks flash for a row at `time`, and returns `time` plus the wait. */
static inline int64_t flash_read(Memory *m, int64_t time) {
    bool prefetch_is_last = m->flash_free == m->prefetch_start + m->wait_states + 1;
    if (m->prefetch_row && prefetch_is_last && m->prefetch_start >= time) {
        m->prefetch_row = 0;
        m->flash_free = m->prefetch_start;
    }
    time = later(time, m->flash_free) + m->wait_states;
    m->flash_free = time + 1;
    return time;
}

/* Moves fetching to another row of flash at `time`, and returns `time` plus the wait. */
static int64_t enter_row(Memory *m, uint32_t row, int64_t time) {
    int lines = m->settings & CODE_CACHE ? CODE_CACHE_LINES : 0;
    m->code_row = row;
    if (!lines || !cache_use(m->code_cache, CODE_CACHE_LINES, line_for(row))) {
        bool is_prefetched = row == m->prefetch_row;
        time = is_prefetched ? later(time, m->prefetch_start + m->wait_states) : flash_read(m, time);
    }
    bool wants_next = (m->settings & PREFETCH) && m->prefetch_row != row + 1;
    if (wants_next && !cache_holds(m->code_cache, lines, line_for(row + 1))) {
        m->prefetch_row = 0;
        m->prefetch_start = flash_read(m, time) - m->wait_states;
        m->prefetch_row = row + 1;
    }
    return time;
}

/* Requests the next word of code at `time`. */
static inline void fetch_word(Memory *m, int64_t time) {
    uint32_t word = m->next_word++, row = word / (FLASH_ROW_BYTES / 4);
    int64_t done = later(time, m->fetch_free);
    if (row != m->code_row) done = enter_row(m, row, done);
    m->usable[word % 8] = done > time ? done + FETCH_AHEAD_WORDS : 0;
    if (done > time) m->fetch_free = done + 1;
}

static inline void memory_jump(Memory *m, uint32_t pc) { m->next_word = pc / 4; }

/* Returns when the instruction at `pc` can start, and keeps some words requested beyond it. */
static inline int64_t memory_fetch(Memory *m, int64_t time, uint32_t pc, uint32_t size, bool may_branch) {
    uint32_t word = (pc + size - 1) / 4, ahead = FETCH_AHEAD_WORDS - may_branch;
    while (m->next_word <= word) fetch_word(m, time - FETCH_AHEAD_WORDS);
    time = later(time, m->usable[word % 8]);
    while (m->next_word <= word + ahead) fetch_word(m, time - (word + FETCH_AHEAD_WORDS - m->next_word));
    return time;
}

/* Returns how long a load from flash that starts at `time` has to wait. */
static inline int64_t load_from_flash(Memory *m, uint32_t address, uint32_t bytes, int64_t time) {
    int64_t waited = 0;
    uint32_t last = (address + bytes - 1) / FLASH_ROW_BYTES;
    for (uint32_t row = address / FLASH_ROW_BYTES; row <= last; row++, time++) {
        if ((m->settings & DATA_CACHE) && cache_use(m->data_cache, DATA_CACHE_LINES, line_for(row))) continue;
        int64_t done = flash_read(m, time);
        waited += done - time;
        time = done;
    }
    return waited;
}

static inline Region region_at(uint32_t address) {
    if (address < RAM_START) return FLASH;
    uint32_t offset = address - RAM_START;
    if (offset < SLOW_RAM_START_0 || offset >= RAM_BYTES) return FAST_RAM; /* Peripherals too. */
    return offset < SLOW_RAM_START_1 ? SLOW_RAM_0 : SLOW_RAM_1;
}

static inline int64_t memory_access(Memory *m, Access access) {
    Region before = m->region, region = m->region = region_at(access.address);
    int64_t waited = access.is_pipelined && (region == FLASH) != (before == FLASH) ? BUS_CHANGE_WAITS : 0;
    if (!access.read_bytes) return waited;
    if (is_external(access.address)) return waited + read_external(&m->external_row, access.address, access.read_bytes);
    if (region == FLASH) return waited + load_from_flash(m, access.address, access.read_bytes, access.start + waited);
    return waited + (region >= SLOW_RAM_0 && !(access.follows_access && region == before) ? SLOW_RAM_WAITS : 0);
}

#endif
