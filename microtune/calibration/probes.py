"""A few instructions for each timing rule, whose time turns on that rule.

In Thumb code, r0 points at RAM and r1 at a table in flash. r2 and r3 hold numbers, r4 to r6 are
free, and s0 to s7 hold ones. RISC-V code has the same in a0 to a6. Earlier probes need fewer rules.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from microtune.boards.profile import Board
from microtune.targets.memory import MemoryCosts

_CODE_SHARES = (0.45, 0.7, 0.8, 0.9, 0.96, 1.1, 1.6)  # Of a cache, that a loop takes up.
_DATA_SHARES = (0.4, 0.7, 0.9, 1.6)
_LEAST_CACHE_BYTES = 128  # No loop fits a smaller one.
_STRIDE = 128  # Past any line, and any row that is read ahead.


@dataclass(frozen=True)
class Probe:
    name: str
    body: str  # Instructions, between semicolons. Its time is that of one pass through them.
    settings: str = ""  # Those of a profile that may explain a difference, between spaces.
    copies: int = 32  # Of the body, in a straight line.
    loops: int = 1  # Through those copies, after each `setup`.
    setup: str = ""
    table_bytes: int = 32
    ram_bytes: int = 32


_GAP = "; eor.w r8, r8, r2; eor.w r9, r9, r2"  # So that one copy does not overlap the next.
_ALONE = "ldrd r8, r9, [r0]; "  # It pairs with nothing, so the next instruction starts a pair.
_BASELINE = (
    Probe("taken branch", "b.n 3f; nop; 3:", "branch_cycles", copies=16),
    Probe("addition", "adds r4, r4, r2"),
    Probe("multiplication", "muls r4, r3, r4", "multiply_cycles"),
    Probe("load", "ldr r4, [r0]; adds r5, r5, r2", "access_cycles"),
    Probe("store", "str r4, [r0]; adds r5, r5, r2", "access_cycles"),
    Probe("list of loads", "mov r6, r0; ldm r6!, {r4, r5}", "list_cycles"),
)
_THUMB2 = (
    Probe("taken branch", "b.n 3f; nop; 3:", "branch_cycles"),
    Probe("two additions", "add.w r4, r4, r2; add.w r5, r5, r2", "dual_issue"),
    Probe("addition, then its use", _ALONE + "add.w r4, r5, r2; eor.w r6, r4, r3", "early_adder"),
    Probe("branch first of two", _ALONE + "b.n 3f; nop; 3: eor.w r6, r4, r3", "branch_cycles"),
    Probe("IT after a short instruction", "cmp r2, r3; it ne; movne r4, r2", "folds"),
    Probe(
        "branch at random",
        "lsrs r10, r10, #1; bcc.n 3f; eor r10, r10, #0xA3000000; 3:",
        "misprediction_cycles",
    ),
    Probe("chain of shifted operands", "add r4, r2, r4, lsl #1", "shifted_latency shift_stall"),
    Probe("chain of SSAT", "ssat r4, #8, r4", "saturate_latency"),
    Probe("chain of MUL", "mul r4, r4, r3", "multiply_cycles multiply_latency"),
    Probe("division", "udiv r4, r2, r3", "divide_cycles"),
    Probe("lone load", "ldr r4, [r0]" + _GAP, "load_cycles"),
    Probe(
        "run of loads",
        "ldr r4, [r0]; ldr r5, [r0, #4]; ldr r6, [r0, #8]; ldr r11, [r0, #12]" + _GAP,
        "pipelined_saving loads_pair",
    ),
    Probe("load, then its use", "ldr r4, [r0]; eor.w r5, r5, r4", "load_latency"),
    Probe("byte load, then its use", "ldrb r4, [r0]; eor.w r5, r5, r4", "narrow_load_latency"),
    Probe("load, then MLA of it", "ldr r4, [r0]; mla r5, r4, r3, r5", "load_to_multiply_stall"),
    Probe("new address, then a load", "eor r6, r0, #0; ldr r4, [r6]" + _GAP, "address_stall"),
    Probe("write-back, then a load", "ldr r4, [r0, #0]!; ldr r5, [r0]" + _GAP, "write_back_stall"),
    Probe("unaligned load", "ldr r4, [r0, #2]" + _GAP, "unaligned_cycles"),
    Probe("list of loads", "ldm r0, {r4, r5, r6, r11}" + _GAP, "list_cycles"),
    Probe("lone store", "str r4, [r0]" + _GAP, "store_cycles"),
    Probe("store with an index", "str r4, [r0, r12]" + _GAP, "indexed_store_cycles"),
    Probe("store, then a load", "str r4, [r0]; ldr r5, [r0, #4]" + _GAP, "store_to_load_stall"),
    Probe("load, then a store", "ldr r5, [r0, #4]; str r4, [r0]" + _GAP, "pipelined_saving"),
    Probe("store with write-back, twice", "str r4, [r0, #0]!; str r4, [r0]" + _GAP),
    Probe("byte stores", "strb r4, [r0]", "narrow_store_cycles"),
    Probe("MLA beside a store", "mla r5, r2, r3, r5; str r4, [r0]", "multiply_blocks_store"),
    Probe(
        "long instructions across words",
        "mov r4, r2" + 2 * _GAP + "; mov r5, r2; ldr.w r6, [r0]",
        "straddling_waits",
    ),
)
_DSP = (
    Probe("SMLAD", "smlad r4, r2, r3, r4; smlad r5, r2, r3, r5", "multiply_cycles"),
    Probe("SMLAL", "smlal r4, r5, r2, r3; smlal r8, r9, r2, r3", "multiply_cycles"),
    Probe("SMMLA", "smmla r4, r2, r3, r4; smmla r5, r2, r3, r5", "high_multiply_cycles"),
    Probe("chain of SXTB16", "sxtb16 r4, r4", "extend_latency"),
    Probe(
        "chain of rotated SXTB16", "sxtb16 r4, r4, ror #8", "rotated_extend_latency rotation_stall"
    ),
    Probe("SXTB16, then SMLAD", "sxtb16 r4, r2; smlad r5, r4, r3, r5", "extend_to_multiply_stall"),
    Probe("chain of SADD16", "sadd16 r4, r4, r2", "dsp_latency"),
    Probe(
        "SXTB16 second of two",
        _ALONE + "eor.w r5, r5, r2; sxtb16 r4, r2",
        "dsp_is_older",
    ),
)
_FPU = (
    Probe("chain of VADD", "vadd.f32 s0, s0, s1", "float_stall float_latency"),
    Probe(
        "VFMA",
        "vfma.f32 s0, s4, s5; vfma.f32 s1, s4, s5; vfma.f32 s2, s4, s5; vadd.f32 s3, s4, s5",
        "float_multiply_add_cycles multiply_add_stall",
    ),
    Probe("VDIV", "vdiv.f32 s0, s1, s2", "float_divide_cycles"),
    Probe("run of VLDR", "vldr s0, [r0]; vldr s1, [r0, #4]" + _GAP, "float_loads_pipeline"),
)
_HELIUM = (
    Probe("VMLADAVA", "vmladava.s8 r4, q0, q1", "vector_cycles"),
    Probe("vector load beside VMLADAVA", "vldrb.8 q2, [r0]; vmladava.s8 r4, q0, q2"),
    Probe("chain of VQRDMULH", "vqrdmulh.s32 q0, q0, q1", "vector_latency"),
    Probe("narrowing, then a store", "vqmovnb.s32 q2, q1; vstrw.32 q2, [r0]", "narrowing_latency"),
    Probe(
        "vector store, then a load",
        "vstrw.32 q1, [r0]; vadd.i32 q3, q0, q0; vldrw.32 q2, [r0, #16]",
        "store_load_stall",
    ),
    Probe("gather of bytes", "vmov.i8 q3, #0; vldrb.u8 q2, [r0, q3]"),
)
_RISCV = (
    Probe("jump", "j 3f; nop; 3:", "jump_cycles"),
    Probe("taken branch", "beq a2, a2, 3f; nop; 3:", "branch_cycles"),
    Probe("addition", "add a4, a4, a2"),
    Probe("chain of MUL", "mul a4, a4, a3", "multiply_cycles"),
    Probe("MULH", "mulh a4, a2, a3", "high_multiply_cycles"),
    Probe("division", "divu a4, a2, a3", "divide_cycles"),
    Probe("load", "lw a4, 0(a0); add a5, a5, a2", "load_cycles"),
    Probe("load, then its use", "lw a4, 0(a0); add a5, a5, a4"),
    Probe("store", "sw a4, 0(a0); add a5, a5, a2"),
)


def probes_for(board: Board) -> list[Probe]:
    features = board.cpu.features
    if "riscv" in features:
        return list(_RISCV)
    probes = list(_THUMB2 if "thumb2" in features else _BASELINE)
    for feature, more in (("dsp", _DSP), ("fpu", _FPU), ("mve", _HELIUM)):
        probes += more * (feature in features)
    if (board.memory or board.emulator) and board.target.memory.flash_wait_states:
        eight_bytes = _GAP if "thumb2" in features else 2 * "; adds r4, r4, r2; adds r5, r5, r2"
        probes += _flash_probes(board.target.memory, eight_bytes)
        probes += _bus_probes(board) if "thumb2" in features else ()
    return probes


def _walk(name: str, settings: str, size: int, step: int, in_ram: bool = False) -> Probe:
    """Loads a word at every step through so many bytes."""
    return Probe(
        name,
        f"ldr r4, [r6]; adds r6, #{step}",
        settings,
        copies=4,
        loops=max(size // (4 * step), 1),
        setup=f"mov r6, {'r0' if in_ram else 'r1'}",
        table_bytes=32 if in_ram else max(size, 4 * step),
        ram_bytes=size if in_ram else 32,
    )


def _flash_probes(memory: MemoryCosts, eight_bytes: str) -> Iterator[Probe]:
    waits = "flash_wait_states miss_cycles"
    uncached = max(4 * memory.data_cache_bytes, 8 * 1024)
    yield _walk("flash, a word here and there", waits, uncached, _STRIDE)
    yield _walk("flash, every word", f"flash_row_bytes prefetches_data {waits}", uncached, 4)
    for share in _DATA_SHARES if memory.data_cache_bytes >= _LEAST_CACHE_BYTES else ():
        size = int(share * memory.data_cache_bytes) // 16 * 16
        yield _walk(
            f"{size:,} bytes of flash, again", "data_cache_lines data_cache code_cache", size, 4
        )
    has_cache = memory.code_cache_bytes >= _LEAST_CACHE_BYTES
    for share in _CODE_SHARES if has_cache else (1,):
        size = int(share * (memory.code_cache_bytes if has_cache else 1024)) // 8 * 8
        settings = "code_cache_lines code_cache prefetch fetch_ahead_words"
        yield Probe(f"loop of {size:,} bytes", eight_bytes, settings, copies=size // 8)


def _bus_probes(board: Board) -> Iterator[Probe]:
    in_turn = "ldr.w r4, [r1]; ldr.w r5, [r0]; ldr.w r6, [r1]" + _GAP
    yield Probe("flash and RAM in turn", in_turn, "bus_change_waits code_bus_cycles", copies=16)
    if board.memory and board.memory.data_cache and board.memory.fills_lines:
        size = 2 * board.memory.data_cache
        yield _walk("RAM, a word here and there", "ram_miss_cycles", size, _STRIDE, in_ram=True)
    for start in board.emulator.slow_ram_starts if board.emulator else ():
        if start + 16 * 1024 < (board.ram_bytes or 0):
            yield Probe(
                f"lone load past {start // 1024} KiB of RAM",
                "ldr r4, [r6]" + _GAP,
                "slow_ram_waits",
                setup=f"ldr r6, ={start}; add r6, r0",
                ram_bytes=start + 32,
            )
