/* What Unicorn calls too often for Python: the hook before each instruction, and the UART's data
 * path. microtune/emulator/native_code.py builds this and mirrors `Shared`. */
#include "core_model.h"

enum { RUNNING, PAUSED, UNALIGNED, FPU_OFF };
enum { UART_BUFFER_BYTES = 4096, IDLE_POLLS = 16 };
enum { UART_ISR = 0x1C, UART_RDR = 0x24, UART_TDR = 0x28 };
enum { RECEIVED = 1 << 5, READY_TO_SEND = 3 << 6 | 3 << 21 };

typedef struct {
    int64_t pause_at; /* A cycle count. */
    uint32_t stop, fpu_is_on;
    uint32_t empty_polls; /* Of the UART, since it last moved a byte. */
    uint32_t received_next, received_end, sent_end;
    uint32_t uart_registers[16];
    uint8_t received[UART_BUFFER_BYTES], sent[UART_BUFFER_BYTES];
} Shared;

typedef struct {
    Shared shared;
    Core core;
    int (*stop_unicorn)(void *unicorn);
} Machine;

uint32_t machine_bytes(void) { return sizeof(Machine); }

uint32_t instruction_bytes(void) { return sizeof(Instruction); }

void machine_connect(Machine *m, void *unicorn, void *read_register, void *stop, void *flash, void *decoded) {
    m->core = (Core){.unicorn = unicorn, .read_register = read_register, .flash = flash, .decoded = decoded};
    m->stop_unicorn = stop;
}

int64_t machine_cycles(const Machine *m) { return m->core.time; }

uint32_t machine_pc(const Machine *m) { return m->core.pc; }

void machine_skip(Machine *m, int64_t cycles) { m->core.time += cycles; }

/* For a jump that no instruction made: a reset or a fault. */
void machine_flush_pipeline(Machine *m) {
    m->core.previous = 0;
    m->core.is_misaligned = false;
}

void machine_set_flash(Machine *m, uint32_t settings, uint32_t clears_code, uint32_t clears_data) {
    Memory *memory = &m->core.memory;
    memory->settings = settings;
    memory->wait_states = settings & LATENCY_MASK;
    for (int i = 0; clears_code && i < CODE_CACHE_LINES; i++) memory->code_cache[i] = (Line){0, 0};
    for (int i = 0; clears_data && i < DATA_CACHE_LINES; i++) memory->data_cache[i] = (Line){0, 0};
}

static void stop(Machine *m, uint32_t why) {
    m->shared.stop = why;
    m->stop_unicorn(m->core.unicorn);
}

void machine_before_instruction(void *unicorn, uint64_t pc, uint32_t size, Machine *m) {
    (void)unicorn, (void)size;
    if (m->shared.stop) return;
    /* Unicorn cannot stop inside an IT block, and the instruction after a branch is never in one. */
    const Instruction *previous = m->core.previous;
    if (m->core.time >= m->shared.pause_at && previous && previous->refill) return stop(m, PAUSED);

    const Instruction *now = instruction_at(&m->core, pc);
    execute(&m->core, pc, now);
    if (m->core.is_misaligned) stop(m, UNALIGNED);
    if (now->uses_fpu && !m->shared.fpu_is_on) stop(m, FPU_OFF);
}

uint64_t machine_read_uart(void *unicorn, uint64_t offset, unsigned size, Machine *m) {
    (void)unicorn, (void)size;
    Shared *s = &m->shared;
    bool has_byte = s->received_next < s->received_end;
    if (offset == UART_RDR) return has_byte ? s->received[s->received_next++] : 0;
    if (offset != UART_ISR) return s->uart_registers[offset / 4 % 16];
    s->empty_polls = has_byte ? 0 : s->empty_polls + 1;
    bool is_full = s->sent_end == UART_BUFFER_BYTES;
    if (is_full || s->empty_polls >= IDLE_POLLS) s->pause_at = 0;
    return (has_byte ? RECEIVED : 0) | (is_full ? 0 : READY_TO_SEND);
}

void machine_write_uart(void *unicorn, uint64_t offset, unsigned size, uint64_t value, Machine *m) {
    (void)unicorn, (void)size;
    Shared *s = &m->shared;
    s->empty_polls = 0;
    if (offset != UART_TDR) s->uart_registers[offset / 4 % 16] = (uint32_t)value;
    else if (s->sent_end < UART_BUFFER_BYTES) s->sent[s->sent_end++] = (uint8_t)value;
}
