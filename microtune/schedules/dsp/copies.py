"""Routines that bring operands into RAM, in the form that the products want."""

from microtune.ops.kernel import Routine
from microtune.schedules.dsp.assembler import Assembler
from microtune.schedules.dsp.thumb import Register, at, post, ror

STAGE_BLOCK_BYTES = 32
_WORDS_AT_ONCE = 4


def stage_routine() -> Routine:
    """Copies whole blocks from flash, so that weights used many times wait for it only once."""
    asm = Assembler("stage", "const int32_t *source", "int32_t *target", "int32_t blocks")
    source, target, blocks = asm.arguments
    words = asm.registers(*["word"] * (STAGE_BLOCK_BYTES // 4))
    with asm.count_down(blocks):
        for word in words:
            asm.ldr(word, post(source, 4))
        for word in words:
            asm.str(word, post(target, 4))
    return asm.finish()


def stage_cycles(size: int) -> float:
    return 30 + 1.25 * size


def widened_order(depth: int) -> list[int]:
    """SXTB16 takes every other byte, so each four channels come out as 0, 2, 1, 3."""
    whole = depth // 4 * 4
    return [start + i for start in range(0, whole, 4) for i in (0, 2, 1, 3)] + list(
        range(whole, depth)
    )


def widen_cycles(depth: int) -> float:
    """For one column."""
    return 1.4 * (depth // 4 * 4) + 2 * (depth % 4) + 5 + depth // 16


def widen_routine(depth: int, target_step: int) -> Routine:
    """For each column, turns `depth` int8 values into int16, in `widened_order`."""
    asm = Assembler(
        "widen", "const int8_t *source", "int16_t *target", "int32_t columns", "int32_t step"
    )
    source, target, columns, step = asm.arguments
    spare, *values = asm.registers("spare", *["value"] * (_WORDS_AT_ONCE + 3))
    chunk = 4 * _WORDS_AT_ONCE
    # Few chunks are written out, and many are looped over.
    rounds = depth // chunk if depth > 4 * chunk + 3 else 0
    if rounds:
        asm.add_constant(step, step, -rounds * chunk)
    with asm.count_down(columns):
        if rounds:
            count = asm.register("count")
            asm.constant(count, rounds)
            with asm.count_down(count):
                _widen(asm, source, target, 0, chunk, values, spare)
                asm.add_constant(source, source, chunk)
                asm.add_constant(target, target, 2 * chunk)
        rest, start = depth - rounds * chunk, 0
        while start < rest:
            size = rest - start if rest - start < chunk + 4 else chunk
            _widen(asm, source, target, start, size, values, spare)
            start += size
        asm.add(source, source, step)
        asm.add_constant(target, target, 2 * (target_step - rounds * chunk))
    return asm.finish()


def _widen(
    asm: Assembler,
    source: Register,
    target: Register,
    start: int,
    size: int,
    values: list[Register],
    spare: Register,
) -> None:
    whole = start + size // 4 * 4
    words = list(zip(range(start, whole, 4), values, strict=False))
    singles = list(zip(range(whole, start + size), values[len(words) :], strict=False))
    for offset, value in words:
        asm.ldr(value, at(source, offset))
    for offset, value in singles:
        asm.ldrsb(value, at(source, offset))
    for offset, value in singles:
        asm.strh(value, at(target, 2 * offset))
    for offset, value in words:
        asm.sxtb16(spare, value)
        asm.sxtb16(value, ror(value, 8))
        asm.str(spare, at(target, 2 * offset))
        asm.str(value, at(target, 2 * offset + 4))
