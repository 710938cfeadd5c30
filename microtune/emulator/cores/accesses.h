/* The loads and stores of a core that is timed in blocks: whether each is aligned, and what it
 * waits for. Addresses are worked out here, since Unicorn's memory hooks are five times slower. */
#ifndef ACCESSES_H
#define ACCESSES_H

#include "machine.h"

/* The address is base + offset + (index << shift). Registers have Unicorn's numbers, and 0 is none. */
typedef struct {
    bool is_decoded, must_align;
    uint8_t width, read_bytes, shift; /* The width is 0 where there is nothing to check. */
    uint8_t base, index;
    int32_t offset;
} Transfer;

static const int REGISTER_IDS[] = UNICORN_REGISTERS;

#if IS_THUMB
#include "cortex_m4_decoder.h"

static Transfer decode_transfer(const uint16_t *code, uint32_t pc) {
    Instruction found = decode(code);
    return (Transfer){
        .must_align = ALWAYS_ALIGNS || found.kind == KIND_BURST,
        .width = found.width,
        .read_bytes = found.read_bytes,
        .shift = found.shift,
        .base = found.base == PC ? 0 : REGISTER_IDS[found.base],
        .index = found.index == PC ? 0 : REGISTER_IDS[found.index],
        .offset = found.offset + (found.base == PC ? (pc + 4) & ~3u : 0),
    };
}
#else
static Transfer transfer(bool is_store, int width, int base, int32_t offset) {
    return (Transfer){.must_align = ALWAYS_ALIGNS, .width = width, .read_bytes = is_store ? 0 : width, .base = REGISTER_IDS[base], .offset = offset};
}

/* RV32I and its compressed forms, but for those on the stack, which is always aligned RAM. */
static Transfer decode_transfer(const uint16_t *code, uint32_t pc) {
    (void)pc;
    int32_t op = (int32_t)(code[0] | (uint32_t)code[1] << 16);
    if ((op & 0x6003) == 0x4000) { /* C.LW, C.SW */
        return transfer(op & 0x8000, 4, 8 + (op >> 7 & 7), (op >> 7 & 0x38) | (op >> 4 & 4) | (op << 1 & 0x40));
    }
    if ((op & 0x5F) != 0x03) return (Transfer){0};
    bool is_store = op & 0x20;
    return transfer(is_store, 1 << (op >> 12 & 3), op >> 15 & 31, is_store ? (op >> 20 & ~31) | (op >> 7 & 31) : op >> 20);
}
#endif

static inline void check_access(Machine *machine, Memory *memory, uint32_t pc) {
    uint32_t index = (pc - FLASH_START) / 2;
    Transfer *each = (Transfer *)machine->decoded + index;
    if (!each->is_decoded) {
        *each = decode_transfer(machine->code + index, pc);
        each->is_decoded = true;
        if (!(each->must_align && each->width > 1) && !((WAIT_STATES || EXTERNAL_WAIT_STATES) && each->read_bytes)) each->width = 0;
    }
    if (!each->width) return;
    uint32_t address = each->offset + (each->base ? read_register(machine, each->base) : 0);
    if (each->index) address += read_register(machine, each->index) << each->shift;
    if (each->must_align && address & (each->width - 1)) machine->pc = pc, machine->stop = UNALIGNED;
    machine->time += memory_access(memory, (Access){.start = machine->time, .address = address, .read_bytes = each->read_bytes});
}

#endif
