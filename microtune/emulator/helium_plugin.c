/* A QEMU plugin that times each block on the scoreboard. It reads the table from a file, and keeps
 * the count in another, which the firmware reads. Both are in QEMU's working folder.
 * On a board whose memory waits, it also sees each load and store, and adds the wait to its block. */
#include <stddef.h>

#include "bare_memory.h"
#include "scoreboard.h"

/* No headers are at hand, so these declare the parts of the C library and of QEMU that are used. */
void *fopen(const char *path, const char *mode), *malloc(size_t bytes);
size_t fread(void *data, size_t size, size_t count, void *file);
size_t fwrite(const void *data, size_t size, size_t count, void *file);
int fflush(void *file);
void rewind(void *file), _exit(int status);
int dprintf(int descriptor, const char *format, ...);
uint64_t qemu_plugin_tb_vaddr(const void *block), qemu_plugin_insn_vaddr(const void *instruction);
size_t qemu_plugin_tb_n_insns(const void *block), qemu_plugin_insn_size(const void *instruction);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t id, void *block));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*)(unsigned cpu, void *data), int flags, void *data);
void *qemu_plugin_insn_haddr(const void *instruction);
unsigned qemu_plugin_mem_size_shift(uint32_t access);
bool qemu_plugin_mem_is_store(uint32_t access);
void qemu_plugin_register_vcpu_mem_cb(
    void *instruction, void (*)(unsigned cpu, uint32_t access, uint64_t address, void *data), int flags, int kinds, void *data);

enum { READS_AND_WRITES = 3, STANDARD_ERROR = 2 };

int qemu_plugin_version = PLUGIN_VERSION;

static Machine machine;
static Core core;
static Memory memory;
static void *clock_file;
static uint32_t coupled_memory; /* As memory_configure takes it. */
static struct {
    void *pc;
    uint64_t row;
} last_access; /* In the block that is running. */

/* `block` has the size in its upper half, and the address in its lower. */
static void on_block(unsigned cpu, void *block) {
    (void)cpu;
    last_access.pc = 0;
    core_run(&machine, &core, &memory, (uint32_t)(uintptr_t)block, (uintptr_t)block >> 32);
}

static void on_semihosting_block(unsigned cpu, void *block) {
    on_block(cpu, block);
    rewind(clock_file);
    fwrite(&machine.time, sizeof machine.time, 1, clock_file);
    fflush(clock_file);
    /* This empties the caches, which makes a time independent of what ran before. */
    memory_configure(&memory, coupled_memory);
}

/* QEMU reports each element of a vector or a list, but an instruction waits only once for a row. */
static void on_access(unsigned cpu, uint32_t access, uint64_t address, void *pc) {
    (void)cpu;
    uint32_t bytes = 1u << qemu_plugin_mem_size_shift(access);
    uint32_t row_bytes = is_external(address) ? EXTERNAL_ROW_BYTES : FLASH_ROW_BYTES;
    uint64_t row = (address + bytes - 1) / row_bytes;
    if (pc == last_access.pc && row == last_access.row) return;
    last_access.pc = pc, last_access.row = row;
    uint32_t read_bytes = qemu_plugin_mem_is_store(access) ? 0 : bytes;
    machine.time += memory_access(&memory, (Access){.start = machine.time, .address = address, .read_bytes = read_bytes});
}

/* The chip faults unless each element of a vector is aligned, and QEMU does not check. */
static void on_vector_access(unsigned cpu, uint32_t access, uint64_t address, void *pc) {
    (void)cpu;
    unsigned bytes = 1u << qemu_plugin_mem_size_shift(access);
    if (address % (bytes < 4 ? bytes : 4) == 0) return; /* A doubleword needs only a word's alignment. */
    dprintf(STANDARD_ERROR, "A vector instruction at pc %#010x made an unaligned access (%#010x).",
            (unsigned)(uintptr_t)pc, (unsigned)address);
    _exit(1);
}

/* Any vector load or store, but for the common ones of consecutive bytes, which it would only slow. */
static bool needs_alignment(const uint16_t *code) {
    if (!code || (code[0] & 0xEE00) != 0xEC00) return false;
    bool is_consecutive = code[0] & 0x0120; /* It is indexed first, or written back. */
    bool has_whole_bytes = !(code[0] & 0x1000) && (code[1] & 0x1F80) == 0x1E00;
    bool has_widened_bytes = !(code[0] & 0x0008) && (code[1] & 0x1E00) == 0x0E00;
    return !(is_consecutive && (has_whole_bytes || has_widened_bytes));
}

static void on_translation(uint64_t id, void *block) {
    (void)id;
    for (size_t index = 0; index < qemu_plugin_tb_n_insns(block); index++) {
        void *each = qemu_plugin_tb_get_insn(block, index), *pc = (void *)qemu_plugin_insn_vaddr(each);
        if (WAIT_STATES || EXTERNAL_WAIT_STATES) qemu_plugin_register_vcpu_mem_cb(each, on_access, 0, READS_AND_WRITES, pc);
        if (!needs_alignment(qemu_plugin_insn_haddr(each))) continue;
        qemu_plugin_register_vcpu_mem_cb(each, on_vector_access, 0, READS_AND_WRITES, pc);
    }
    void *last = qemu_plugin_tb_get_insn(block, qemu_plugin_tb_n_insns(block) - 1);
    uint64_t start = qemu_plugin_tb_vaddr(block), last_address = qemu_plugin_insn_vaddr(last);
    uint64_t size = last_address + qemu_plugin_insn_size(last) - start;
    bool calls_host = timing_at(&machine, last_address)->flags & CALLS_HOST;
    qemu_plugin_register_vcpu_tb_exec_cb(block, calls_host ? on_semihosting_block : on_block, 0, (void *)(size << 32 | start));
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    (void)info, (void)argc, (void)argv;
    void *table = fopen(TABLE_FILE, "rb");
    clock_file = fopen(CLOCK_FILE, "wb");
    if (!table || !clock_file || !fread(&coupled_memory, sizeof coupled_memory, 1, table)) return 1;
    if (!fread(&machine.timing_count, sizeof(uint32_t), 1, table)) return 1;
    void *timings = malloc(machine.timing_count * sizeof(Timing));
    machine.timings = timings;
    if (fread(timings, sizeof(Timing), machine.timing_count, table) < machine.timing_count) return 1;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    return 0;
}
