/* The Cortex-M33's pipeline. It starts an instruction a cycle, and many have their result a cycle
 * late. Names in capitals are the costs in cores/cortex_m33.py, and docs/emulator.md has the sources. */
#ifndef CORTEX_M33_H
#define CORTEX_M33_H

#include "operands.h"
#include "thumb_flow.h"

enum { QUEUE_BYTES = 12, FETCH_BYTES = 4 };

typedef struct {
    const Flow *previous;
    int64_t ready[REGISTER_COUNT];
    int64_t fpu_free;
    int queued;     /* Bytes of code that have been fetched, and not yet issued. */
    bool is_folded; /* The previous instruction issued beside the one before it, */
    bool is_late;   /* which set the flags. */
} Core;

static const uint8_t LATENCIES[GROUPS] = {
    [SHIFTED] = SHIFTED_LATENCY,
    [SHIFTED_CONSTANT] = SHIFTED_LATENCY,
    [EXTEND] = EXTEND_LATENCY,
    [ROTATED_EXTEND] = ROTATED_EXTEND_LATENCY,
    [EXTEND_ADD] = DSP_LATENCY,
    [PACK] = DSP_LATENCY,
    [PARALLEL] = DSP_LATENCY,
    [SATURATING] = DSP_LATENCY,
    [SATURATE] = SATURATE_LATENCY,
    [MULTIPLY] = MULTIPLY_LATENCY,
    [LOAD] = LOAD_LATENCY,
    [FLOAT] = FLOAT_LATENCY,
    [FLOAT_MULTIPLY_ADD] = FLOAT_MULTIPLY_ADD_CYCLES + 1,
};

/* A word of code arrives in each cycle in which the bus is free. */
static inline void pass(Machine *machine, Core *core, int64_t cycles) {
    machine->time += cycles;
    core->queued = cycles > 3 || core->queued + FETCH_BYTES * cycles > QUEUE_BYTES ? QUEUE_BYTES : core->queued + FETCH_BYTES * cycles;
}

/* A 16-bit IT, NOP or branch issues beside a 16-bit instruction. */
static inline bool folds(const Core *core, const Flow *now) {
    const Flow *ahead = core->previous;
    bool has_partner = ahead && ahead->basics.size == 2 && !core->is_folded && !ahead->basics.refill;
    bool is_fetched = core->queued >= FETCH_BYTES + 2;
    return FOLDS && has_partner && is_fetched && now->basics.size == 2 && (now->group == HINT || now->group == BRANCH);
}

static inline int64_t operands_ready(const Core *core, const Flow *now) {
    Group ahead = core->previous ? core->previous->group : SIMPLE;
    bool is_chained = now->group == EXTEND_ADD && (ahead == MULTIPLY || ahead == EXTEND_ADD || ahead == SHIFTED);
    int64_t time = later(latest(core->ready, now->first) - is_chained, latest(core->ready, now->last) - 1);
    time = later(time, latest(core->ready, now->second));
    time = later(time, latest(core->ready, now->basics.addresses) + ADDRESS_STALL);
    return now->basics.uses_fpu ? later(time, core->fpu_free) : time;
}

/* Charges for a load or a store beyond its first cycle. */
static inline void transfer(Machine *machine, Core *core, Memory *memory, const Flow *now) {
    const Instruction *access = &now->basics;
    uint32_t address = address_of(machine, access);
    int beats = now->words;
    if (address & (access->width - 1)) beats += UNALIGNED_CYCLES * (access->width == 4 && address & 1 ? 2 : 1);
    machine->time += memory_access(memory, (Access){.start = machine->time, .address = address, .read_bytes = access->read_bytes});
    if (memory_uses_code_bus(address)) core->queued -= FETCH_BYTES * (beats - 1 + CODE_BUS_CYCLES);
    machine->time += beats - 1;
    core->queued += FETCH_BYTES * (beats - 1);
    if (!access->read_bytes) pass(machine, core, STORE_CYCLES - 1);
    else if (now->group == LOAD) pass(machine, core, LOAD_CYCLES - 1);
    else pass(machine, core, LIST_CYCLES);
}

static inline void issue(Machine *machine, Core *core, Memory *memory, const Flow *now, bool runs) {
    core->is_folded = folds(core, now);
    core->is_late = core->is_folded && core->previous->results >> FLAGS & 1;
    while (core->queued < now->basics.size) pass(machine, core, 1);
    if (runs && !core->is_folded) pass(machine, core, later(operands_ready(core, now) - machine->time, 0));
    core->queued -= now->basics.size;
    if (core->is_folded) return;
    if (runs) {
        int latency = LATENCIES[now->group] ? LATENCIES[now->group] : 1;
        if (now->basics.width) transfer(machine, core, memory, now);
        if (now->group == DIVIDE) pass(machine, core, DIVIDE_CYCLES - 1 + (quotient_bits(machine, &now->basics) + 3) / 4);
        if (now->group == FLOAT_DIVIDE) pass(machine, core, FLOAT_DIVIDE_CYCLES - 1);
        if (now->group == FLOAT_MULTIPLY_ADD) core->fpu_free = machine->time + FLOAT_MULTIPLY_ADD_CYCLES;
        if (now->group == LOAD && now->basics.uses_fpu) latency--;
        if (now->group == LOAD_MANY) set_times_in_turn(core->ready, now->results, machine->time - now->words + 1 + LOAD_LATENCY, 1);
        else set_times(core->ready, now->results, machine->time + latency);
        /* Flags cannot be late, so MULS waits for its own. */
        if (now->results >> FLAGS & 1 && now->group != SHIFTED) pass(machine, core, latency - 1);
    }
    pass(machine, core, 1);
}

static inline void arrive(Machine *machine, Core *core, uint32_t pc, bool has_jumped) {
    if (!has_jumped) return;
    const Instruction *branch = &core->previous->basics;
    machine->time += BRANCH_CYCLES + branch->refill - 1 + core->is_late;
    core->queued = FETCH_BYTES - (pc & 2);
}

#include "in_order.h"

#endif
