/* A core that issues in order, timed a block at a time from the table that rules.py makes.
 * An instruction waits for its registers and its pipe. It runs under Unicorn and QEMU alike. */
#ifndef SCOREBOARD_H
#define SCOREBOARD_H

#include "machine.h"

enum { FOLDS = 1, FORWARDS = 2, CALLS_HOST = 4, LOADS = 8 };
enum { FIRST_VECTOR = 16, REGISTERS = 24, PIPES = 4, REMEMBERED = 1 << 14 };

/* rules.py packs this, and says what each field means. */
typedef struct {
    uint8_t size, issue, pipe, busy, latency, taken, not_taken, load_stall, flags;
    uint32_t uses, results;
} Timing;

/* A straight run of code. */
typedef struct {
    uint32_t start, end;
} Block;

/* What a block costs straight after another. Working that out is slow, so it is remembered. */
typedef struct {
    Block before, block;
    uint32_t cycles;
} Edge;

typedef struct {
    Block previous;
    Edge edges[REMEMBERED];
} Core;

typedef struct {
    int now, register_ready[REGISTERS], pipe_ready[PIPES];
    int load_stall[PIPES]; /* Of the last instruction in each pipe. */
    const Timing *last;
} Scoreboard;

static inline const Timing *timing_at(const Machine *machine, uint32_t pc) {
    static const Timing STRAY = {.size = 2, .issue = 1}; /* Where a wild jump lands. */
    uint32_t index = (pc - FLASH_START) / 2;
    return index < machine->timing_count ? (const Timing *)machine->timings + index : &STRAY;
}

static void issue(Scoreboard *board, const Timing *each) {
    for (uint32_t left = each->uses; left; left &= left - 1) {
        int number = __builtin_ctz(left);
        bool is_forwarded = each->flags & FORWARDS && number >= FIRST_VECTOR;
        board->now = later(board->now, board->register_ready[number] - is_forwarded);
    }
    if (each->pipe) board->now = later(board->now, board->pipe_ready[each->pipe]);
    if (each->flags & LOADS && board->now == board->pipe_ready[each->pipe]) board->now += board->load_stall[each->pipe];
    board->load_stall[each->pipe] = each->load_stall;
    board->pipe_ready[each->pipe] = board->now + each->busy;
    for (uint32_t left = each->results; left; left &= left - 1) {
        board->register_ready[__builtin_ctz(left)] = board->now + each->latency;
    }
    board->now += each->issue;
}

static void issue_block(const Machine *machine, Scoreboard *board, Block block) {
    const Timing *partner = 0; /* A 16-bit instruction that the next may issue beside. */
    for (uint32_t pc = block.start; pc < block.end; pc += board->last->size) {
        const Timing *each = board->last = timing_at(machine, pc);
        bool is_folded = partner && each->flags & FOLDS && !(partner->results & each->uses);
        if (!is_folded) issue(board, each);
        partner = !is_folded && each->size == 2 ? each : 0;
    }
}

/* The block before is issued too, for the stalls that it passes on. */
static uint32_t cycles_after(const Machine *machine, Block before, Block block) {
    Scoreboard board = {0};
    issue_block(machine, &board, before);
    int start = board.now;
    if (board.last) board.now += block.start == before.end ? board.last->not_taken : board.last->taken;
    issue_block(machine, &board, block);
    return board.now - start;
}

static inline bool same_block(Block a, Block b) { return a.start == b.start && a.end == b.end; }

static inline void core_run(Machine *machine, Core *core, Memory *memory, uint32_t pc, uint32_t size) {
    Block before = core->previous, block = {pc, pc + size};
    Edge *edge = &core->edges[((before.start * 31 + pc) * 2654435761u >> 16) % REMEMBERED];
    if (!same_block(edge->before, before) || !same_block(edge->block, block)) {
        *edge = (Edge){before, block, cycles_after(machine, before, block)};
    }
    if (pc != before.end) memory_jump(memory, pc);
    machine->time = memory_fetch(memory, machine->time, pc, size, true) + edge->cycles;
    machine->pc = pc;
    core->previous = block;
}

static inline bool core_has_branched(const Core *core, uint32_t pc) {
    return pc != core->previous.end;
}

static inline void core_flush(Core *core) { core->previous = (Block){0, 0}; }

#endif
