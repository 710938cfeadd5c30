/* The Cortex-M7's pipeline. It starts two instructions a cycle, in order, if they need different
 * units. Names in capitals are the costs in cores/cortex_m7.py, and docs/emulator.md has the sources.
 *
 *   early    addresses, the shifter, and an adder for the older instruction of a pair
 *   middle   both ALUs, and a loaded word
 *   late     a product's accumulator, and a loaded byte
 *
 * A register's time is the first cycle in which an instruction that reads it in the middle stage
 * can start. `machine->time` is the cycle of the newest pair. */
#ifndef CORTEX_M7_H
#define CORTEX_M7_H

#include "operands.h"
#include "thumb_flow.h"

/* Two instructions pair unless they share one of these. */
enum { SHIFTER = 1, DSP = 2, MULTIPLIER = 4, STORER = 8, EVEN_BANK = 16, ODD_BANK = 32 };
enum { BRANCHER = 64, FPU = 128, FPU_PORT = 256, OTHER_FPU_PORT = 512, ALL_UNITS = 1023 };

enum { PREDICTIONS = 256, STORES = 4 };

typedef struct {
    uint16_t units;
    uint8_t latency;
    bool is_older;     /* It can only be the first of a pair. */
    bool reads_early;  /* Its second operand. */
} Timing;

static const Timing TIMINGS[GROUPS] = {
    [SIMPLE] = {0, 1, false, false},
    [ADD] = {0, 1, false, false},
    [SHIFT] = {0, 1, false, false},
    [SHIFTED] = {SHIFTER, 1, false, SHIFT_STALL},
    [SHIFTED_CONSTANT] = {SHIFTER, 1, false, false},
    [EXTEND] = {DSP, EXTEND_LATENCY, DSP_IS_OLDER, false},
    [ROTATED_EXTEND] = {DSP, EXTEND_LATENCY, DSP_IS_OLDER, ROTATION_STALL},
    [EXTEND_ADD] = {DSP | SHIFTER, 1, DSP_IS_OLDER, true},
    [PACK] = {DSP | SHIFTER, 1, DSP_IS_OLDER, true},
    [EXTRACT] = {DSP | SHIFTER, 1, DSP_IS_OLDER, true},
    [INSERT] = {DSP | SHIFTER, 1, DSP_IS_OLDER, true},
    [SATURATE] = {DSP | SHIFTER, SATURATE_LATENCY, DSP_IS_OLDER, true},
    [PARALLEL] = {DSP, 1, DSP_IS_OLDER, false},
    [SATURATING] = {DSP, 2, DSP_IS_OLDER, false},
    [MULTIPLY] = {MULTIPLIER | (MULTIPLY_BLOCKS_STORE ? STORER : 0), MULTIPLY_LATENCY, false, false},
    [DIVIDE] = {ALL_UNITS, 1, true, false},
    [LOAD] = {0, LOAD_LATENCY, false, false},
    [STORE] = {STORER, 0, false, false},
    [LOAD_MANY] = {ALL_UNITS, LOAD_LATENCY, true, false},
    [STORE_MANY] = {ALL_UNITS, 0, true, false},
    [BRANCH] = {BRANCHER, 1, false, false},
    [HINT] = {0, 0, false, false},
    [FLOAT] = {FPU, FLOAT_LATENCY, false, false},
    [FLOAT_MULTIPLY_ADD] = {FPU | FPU_PORT | OTHER_FPU_PORT, FLOAT_LATENCY + 2, false, false},
    [FLOAT_DIVIDE] = {FPU, FLOAT_LATENCY, false, false},
    [FLOAT_MOVE] = {FPU_PORT, FLOAT_LATENCY, false, false},
};

typedef struct {
    const Flow *previous;
    int64_t ready[REGISTER_COUNT];
    int64_t settled[REGISTER_COUNT]; /* The same, for readers that a loaded word reaches late. */
    int64_t pair_time;               /* When `units` were taken. */
    uint32_t units;                  /* By the older instruction, or all of them once the pair is full. */
    int64_t banks_free[2];           /* When each will have done its stores. */
    int64_t fpu_free;                /* When a multiply-add has left the FPU's adder. */
    struct {
        uint32_t target;
        int8_t confidence; /* From -2 to 1. The branch is expected to be taken from 0 up. */
    } predictions[PREDICTIONS];
} Core;

static inline int64_t operands_ready(const Core *core, const Flow *now) {
    const Timing *timing = &TIMINGS[now->group];
    bool is_fussy = now->group == MULTIPLY || now->group == DIVIDE || timing->reads_early;
    const int64_t *times = is_fussy ? core->settled : core->ready;
    int64_t time = later(latest(times, now->first), latest(core->ready, now->second) + timing->reads_early);
    if (now->group == MULTIPLY) time = later(time, latest(times, now->second));
    if (now->basics.width) time = later(time, latest(core->ready, now->basics.addresses) + ADDRESS_STALL);
    if (now->basics.uses_fpu && (now->group == FLOAT || timing->units == ALL_UNITS)) time = later(time, core->fpu_free);
    int lateness = now->group == STORE || now->group == FLOAT_MULTIPLY_ADD ? 2 : 1;
    return later(time, latest(core->ready, now->last) - lateness);
}

/* Whether it can run in the early stage, so that its partner can use the result. */
static inline bool runs_early(const Core *core, const Flow *now, int64_t time, bool is_younger) {
    bool has_unit = now->group == SHIFT ? !(is_younger && core->units & SHIFTER) : now->group == ADD && !is_younger;
    return EARLY_ADDER && has_unit && latest(core->ready, now->first | now->second) < time;
}

/* How long a store waits for room. One of less than a word has to read its word first. */
static inline int64_t store_wait(Core *core, const Instruction *access, uint32_t address, int64_t time) {
    int64_t *free = &core->banks_free[address >> 2 & 1];
    int cycles = address & (access->width - 1) ? 2 * NARROW_STORE_CYCLES : access->width < 4 ? NARROW_STORE_CYCLES : 1;
    *free = later(*free, time) + cycles;
    return later(*free - time - STORES * NARROW_STORE_CYCLES, 0);
}

/* How many cycles it holds the pipeline for, after its first. */
static inline int64_t extra_cycles(Machine *machine, Core *core, Memory *memory, const Flow *now, uint32_t address) {
    const Instruction *basics = &now->basics;
    if (now->group == DIVIDE) return DIVIDE_CYCLES - 1 + (quotient_bits(machine, basics) + 1) / 2;
    if (now->group == FLOAT_DIVIDE) return FLOAT_DIVIDE_CYCLES - 1;
    if (!basics->width) return 0;
    int64_t cycles = memory_access(memory, (Access){.start = machine->time, .address = address, .read_bytes = basics->read_bytes});
    if (now->group == STORE) return cycles + store_wait(core, basics, address, machine->time);
    if (now->group == LOAD) return cycles + ((address & 3) + basics->width > 4 ? UNALIGNED_CYCLES : 0);
    return cycles + LIST_CYCLES + (now->words - 1 + (now->group == STORE_MANY && address & 4)) / 2;
}

static inline void issue(Machine *machine, Core *core, Memory *memory, const Flow *now, bool runs) {
    const Timing *timing = &TIMINGS[now->group];
    uint32_t address = runs && now->basics.width ? address_of(machine, &now->basics) : 0;
    uint32_t units = timing->units;
    if (now->group == LOAD) units |= !LOADS_PAIR ? EVEN_BANK : address & 4 ? ODD_BANK : EVEN_BANK;
    if (now->basics.width && now->basics.uses_fpu) units |= core->units & FPU_PORT ? OTHER_FPU_PORT : FPU_PORT;

    int64_t time = later(machine->time, operands_ready(core, now));
    bool is_younger = time == core->pair_time;
    bool is_older = !DUAL_ISSUE || timing->is_older || (now->basics.uses_fpu && time < core->fpu_free);
    if (is_younger && (is_older || core->units == ALL_UNITS || core->units & units)) {
        time++;
        is_younger = false;
    }
    int latency = timing->latency - runs_early(core, now, time, is_younger);
    machine->time = time;
    int64_t extra = runs ? extra_cycles(machine, core, memory, now, address) : 0;
    time = core->pair_time = machine->time += extra;
    core->units = is_younger ? ALL_UNITS : units;
    if (now->group == FLOAT_MULTIPLY_ADD) core->fpu_free = time + 1 + MULTIPLY_ADD_STALL;

    bool is_word = now->basics.read_bytes >= 4;
    if (now->group == LOAD && !is_word) latency = NARROW_LOAD_LATENCY;
    set_times(core->ready, now->updates, time);
    set_times(core->settled, now->updates, time);
    if (now->group == LOAD_MANY) {
        int64_t first = time - (now->words - 1) / 2 + latency;
        set_times_in_turn(core->ready, now->results, first, 2);
        set_times_in_turn(core->settled, now->results, first + LOAD_TO_MULTIPLY_STALL, 2);
    } else {
        set_times(core->ready, now->results, time + latency);
        set_times(core->settled, now->results, time + latency + (is_word ? LOAD_TO_MULTIPLY_STALL : 0));
    }
}

/* A branch is expected to do what it has mostly done of late. */
static inline void arrive(Machine *machine, Core *core, uint32_t pc, bool has_jumped) {
    __auto_type guess = &core->predictions[machine->pc / 2 % PREDICTIONS];
    const Instruction *branch = &core->previous->basics;
    bool is_wrong = (guess->confidence >= 0) != has_jumped || (has_jumped && guess->target != pc);
    if (has_jumped) guess->target = pc;
    guess->confidence += has_jumped ? guess->confidence < 1 : -(guess->confidence > -2);
    if (is_wrong) {
        bool is_known_early = branch->refill == 1 && (branch->kind != KIND_CONDITIONAL || core->ready[FLAGS] + 2 <= machine->time);
        machine->time += MISPREDICTION_CYCLES - 2 * is_known_early;
    } else if (has_jumped) {
        machine->time += BRANCH_CYCLES;
    }
}

#include "in_order.h"

#endif
