"""A table of 256 bytes at the bottom of a routine's frame, where reading it takes no register."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.instructions import Instruction, Item
from microtune.machine.operands import Address, Operand, Register
from microtune.targets.work import TURN, flash_reads, ops

if TYPE_CHECKING:
    from microtune.machine.assembler import Assembler

TABLE_WORDS = 64
_EACH_TURN = 8  # Words.
# What each call of the routine spends on its copy.
STAGING = (
    TABLE_WORDS * ops(load=1, flash_run=1, store=1)
    + TABLE_WORDS / _EACH_TURN * (TURN + ops(alu=3))
    + flash_reads(4 * TABLE_WORDS, 1)
)


def is_staged(table: np.ndarray | None) -> bool:
    return table is not None and table.nbytes == 4 * TABLE_WORDS


def emit_copy(asm: "Assembler", table: Register) -> None:
    """From where the register points. It is released."""
    source, target = Cursor(asm, table), Cursor(asm, asm.register("copy"))
    asm.move(target.register, asm.stack_pointer)
    at_once = 4 if asm.free_registers > 4 else 2

    def copy(count: int) -> None:
        with asm.borrow(*["word"] * at_once) as words:
            for offset in range(0, 4 * count, 4 * at_once):
                asm.load_words(words, source, offset)
                asm.store_words(words, target, offset)

    unrolled(asm, {source: 4, target: 4}, TABLE_WORDS, _EACH_TURN, copy)
    asm.release(table, target.register)


def above_table(item: Item, stack_pointer: Register) -> Item:
    """With any slot that it names moved up. The table's own reads are those with no fixed place."""

    def moved(operand: Operand) -> Operand:
        if isinstance(operand, Address) and operand.base == stack_pointer and not operand.index:
            return replace(operand, offset=operand.offset + 4 * TABLE_WORDS)
        return operand

    if not isinstance(item, Instruction):
        return item
    if stack_pointer in item.operands and item.operands != (*[item.operands[0]] * 2, stack_pointer):
        raise ValueError("A routine that copies the stack pointer cannot have a table.")
    return replace(item, operands=tuple(map(moved, item.operands)))
