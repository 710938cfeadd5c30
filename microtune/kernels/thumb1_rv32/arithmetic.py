"""Short sequences for what these cores have no instruction for."""

from collections.abc import Iterator

from microtune.machine.assembler import Assembler
from microtune.machine.cursor import Cursor
from microtune.machine.operands import Register
from microtune.targets.work import Work, ops


def keep_negative(asm: Assembler, value: Register, spare: Register) -> None:
    """`value = min(value, 0)`, in a time that does not depend on it."""
    asm.shift("asr", spare, value, 31)
    asm.compute("and", value, value, spare)


def sign_extend(asm: Assembler, target: Register, source: Register, bits: int) -> None:
    """From the lowest 8 or 16 bits."""
    if (mnemonic := "sxtb" if bits == 8 else "sxth") in asm.opcodes:
        asm.emit(mnemonic, target, source)
    else:
        asm.shift("lsl", target, source, 32 - bits)
        asm.shift("asr", target, target, 32 - bits)


def clamp(asm: Assembler, value: Register, low: int, high: int, bits: int) -> None:
    """The result is in the lowest `bits`. The value is not within 2**15 of overflowing."""
    limit = 1 << bits - 1
    with asm.borrow("spare") as (spare,):
        if low > -limit:
            with asm.lend(spare):
                asm.add_constant(value, value, -low)
            asm.shift("asr", spare, value, 31)
            asm.compute("and", spare, spare, value)
            asm.compute("sub", value, value, spare)
            with asm.lend(spare):
                asm.add_constant(value, value, low)
        if high < limit - 1:
            with asm.lend(spare):
                asm.add_constant(value, value, -high)
            keep_negative(asm, value, spare)
            with asm.lend(spare):
                asm.add_constant(value, value, high)
        if low == -limit or high == limit - 1:
            sign_extend(asm, spare, value, bits)
            with asm.when(spare, "ne", value):
                asm.shift("lsr", value, value, 31)
                with asm.lend(spare):
                    asm.add_constant(value, value, limit - 1)


def signed_bytes(asm: Assembler, word: Register, spare: Register) -> Iterator[tuple[int, Register]]:
    """For Thumb-1: each byte of a word, with its number, in a register that may be changed."""
    for even, odd in ((0, 3), (1, 2)):
        asm.sxtb(spare, word)
        yield even, spare
        last = word if even else spare
        asm.shift("asr", last, word, 24)
        yield odd, last
        if not even:
            asm.rev16(word, word)


def loaded_bytes(asm: Assembler, cursor: Cursor, offset: int) -> Iterator[tuple[int, Register]]:
    """The same for any core, for a word in memory. The cursor may move past it."""
    with asm.borrow("word", "byte") as (word, byte):
        if asm.loads_signed_bytes:
            for number, register in enumerate([word, byte] * 2):
                cursor.load(register, offset + number, "int8")
                yield number, register
        else:
            cursor.load(word, offset)
            yield from signed_bytes(asm, word, byte)


def loaded_bytes_work(core: type[Assembler]) -> Work:
    return ops(load=4) if core.loads_signed_bytes else ops(load=1, alu=5)
