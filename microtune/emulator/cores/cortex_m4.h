/* The Cortex-M4's pipeline: what each instruction costs, given the one ahead of it.
 * Names in capitals are the costs in cores/cortex_m4.py. */
#ifndef CORTEX_M4_H
#define CORTEX_M4_H

#include "operands.h"

typedef struct {
    const Instruction *previous;
    uint32_t straddling; /* 32-bit instructions in a row that lie astride two words. */
    bool is_pipelined;   /* The last access overlapped the load ahead of it. */
} Core;

typedef Instruction Decoded;

static const Instruction NOTHING, SKIPPED[2] = {{.size = 2}, {.size = 4}};

static inline const Instruction *instruction_at(Machine *machine, uint32_t pc) {
    uint32_t index = (pc - FLASH_START) / 2;
    Instruction *instruction = (Instruction *)machine->decoded + index;
    if (!instruction->size) *instruction = decode(machine->code + index);
    return instruction;
}

/* Charges for the way from the previous instruction to `now`, and returns the instruction that is
 * ahead of `now` in the pipeline. */
static inline const Instruction *arrive(Machine *machine, Core *core, Memory *memory, uint32_t pc, const Instruction *now) {
    const Instruction *previous = core->previous;
    uint32_t next = previous ? machine->pc + previous->size : 0;
    if (previous && previous->kind == KIND_CONDITIONAL) {
        if (next == pc) return previous;
        machine->time += previous->refill;
    }
    if (!previous || previous->refill) {
        if (previous) machine->time += BRANCH_CYCLES - 1 + (previous->refill < 3 && now->size == 4 && (pc & 2));
        memory_jump(memory, pc);
        core->straddling = 0;
        return &NOTHING;
    }
    /* Unicorn does not call the hook for instructions that fail an IT condition. */
    for (; next < pc; next += previous->size) {
        previous = &SKIPPED[instruction_at(machine, next)->size == 4];
        machine->time = memory_fetch(memory, machine->time, next, previous->size, false) + 1;
        core->straddling = 0;
    }
    return previous;
}

/* Charges for the waits of a load or store, and returns its core cycles. */
static inline int access_cycles(Machine *machine, Core *core, Memory *memory, const Instruction *now, const Instruction *ahead) {
    uint32_t address = address_of(machine, now);
    int cycles = now->cycles;
    if (now->kind == KIND_LOAD) cycles = LOAD_CYCLES;
    else if (now->kind == KIND_BURST) cycles += LIST_CYCLES - 1;
    else if (now->kind == KIND_STORE && now->index != PC) cycles = INDEXED_STORE_CYCLES;

    bool is_single = now->kind == KIND_LOAD || now->kind == KIND_STORE;
    bool follows_load = is_single && ahead->kind == KIND_LOAD && !(now->addresses & ahead->loads);
    bool base_is_late = now->addresses & ahead->updates;
    /* A write-back holds up the next access only where it starts a run. */
    core->is_pipelined = follows_load && (core->is_pipelined || !base_is_late);
    if (core->is_pipelined) cycles = later(cycles - PIPELINED_SAVING, 0);
    else if (follows_load) cycles = LOAD_CYCLES - PIPELINED_SAVING + WRITE_BACK_STALL;
    if (now->uses_fpu && now->read_bytes == 4 && ahead->uses_fpu && ahead->read_bytes == 4) cycles -= FLOAT_LOADS_PIPELINE;
    /* A one-cycle store finishes during the next instruction, and so holds up a load. */
    if (ahead->kind == KIND_STORE && ahead->cycles == 1 && (now->read_bytes || base_is_late)) cycles += STORE_TO_LOAD_STALL;
    if (now->addresses & ahead->computes) cycles += ADDRESS_STALL;
    if (address & (now->width - 1)) cycles += UNALIGNED_CYCLES * (now->width == 4 && (address & 1) ? 2 : 1);
    int64_t start = machine->time + cycles - (now->kind == KIND_BURST ? now->cycles : 2);
    machine->time += memory_access(memory, (Access){start, address, now->read_bytes, ahead->width, core->is_pipelined});
    return cycles;
}

static inline int compute_cycles(const Machine *machine, const Instruction *now, const Instruction *ahead) {
    int stall = ahead->kind == KIND_EXTEND && now->factors & ahead->computes ? EXTEND_TO_MULTIPLY_STALL : 0;
    switch (now->kind) {
    case KIND_MULTIPLY: return MULTIPLY_CYCLES + stall;
    case KIND_HIGH_MULTIPLY: return HIGH_MULTIPLY_CYCLES + stall;
    case KIND_FLOAT_MULTIPLY_ADD: return FLOAT_MULTIPLY_ADD_CYCLES;
    case KIND_FLOAT_DIVIDE: return FLOAT_DIVIDE_CYCLES;
    case KIND_IT: return !(FOLDS && ahead->size == 2);
    case KIND_DIVIDE: {
        int bits = quotient_bits(machine, now);
        return bits ? DIVIDE_CYCLES + (bits + 3) / 4 : now->cycles;
    }
    default: return now->cycles;
    }
}

static inline void core_run(Machine *machine, Core *core, Memory *memory, uint32_t pc, uint32_t size) {
    (void)size;
    const Instruction *now = instruction_at(machine, pc), *ahead = arrive(machine, core, memory, pc, now);
    machine->pc = pc;
    core->previous = now;
    machine->time = memory_fetch(memory, machine->time, pc, now->size, now->refill);
    core->straddling = now->size == 4 && (pc & 2) ? core->straddling + 1 : 0;
    if (core->straddling == 4) machine->time += STRADDLING_WAITS;

    int64_t start = machine->time;
    int cycles = now->width ? access_cycles(machine, core, memory, now, ahead) : compute_cycles(machine, now, ahead);
    if (now->kind != KIND_CONDITIONAL) cycles += now->refill;
    if (now->fp_reads & ahead->fp_computes) cycles += FLOAT_STALL;
    machine->time += cycles;
    if (machine->time > start + 1) core->straddling = 0;
    if (now->uses_fpu && !machine->fpu_is_on) machine->stop = FPU_OFF;
}

static inline bool core_has_branched(const Core *core, uint32_t pc) {
    (void)pc;
    return core->previous && core->previous->refill;
}

static inline void core_flush(Core *core) { core->previous = 0; }

#endif
