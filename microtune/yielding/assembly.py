"""Bounds the time of an assembly routine, and makes its long loops pay for each turn."""

import math
from collections.abc import Sequence
from dataclasses import replace

from microtune.machine.assembler import Assembled
from microtune.machine.instructions import Block, Branch, Instruction, Label
from microtune.machine.operands import registers_in
from microtune.targets.target import Target
from microtune.tir.kernel import Routine
from microtune.yielding.loops import SPEND, Loop, payments
from microtune.yielding.tracing import Trace, trace

_PAYMENT_INSTRUCTIONS, _FRAME_INSTRUCTIONS = 90, 40
_PRICE_OF = {"divide": "divide", "multiply": "multiply", "float": "floating", "store": "store"}
_ELEMENT_BYTES = {"b": 1, "h": 2}


def paced_assembly(
    routine: Routine,
    calls: Sequence[Sequence[int | None]],
    target: Target,
    piece: float,
    kernel_bytes: int,
) -> tuple[Routine, float]:
    """The routine, and what its caller pays. `calls` has the largest arguments of each call."""
    assembled = routine.assembled
    assert isinstance(assembled, Assembled)
    traces = [trace(assembled, arguments) for arguments in calls]
    whole = _Bounds(assembled, traces, target, kernel_bytes).loop(-1, len(assembled.block), 1)
    whole = whole._replace(cycles=whole.cycles + _FRAME_INSTRUCTIONS)
    each_turn, on_entry = payments(whole, piece, _PAYMENT_INSTRUCTIONS)
    if not each_turn:
        return routine, on_entry
    block: Block = []
    for at, item in enumerate(assembled.block):
        if at in each_turn:
            block += assembled.preserving_call(SPEND, math.ceil(each_turn[at]))
        block.append(item)
    return replace(routine, source=assembled.assembler.routine_of(block).source), on_entry


class _Bounds:
    """Each instruction is priced alone, with none of the overlaps that a pipeline allows."""

    def __init__(
        self, routine: Assembled, traces: Sequence[Trace], target: Target, kernel_bytes: int
    ) -> None:
        self._kernel_bytes = kernel_bytes
        self._block, self._traces, self._target = routine.block, traces, target
        self._instruction_bytes = routine.assembler.instruction_bytes
        self._labels = {item: at for at, item in enumerate(self._block) if isinstance(item, Label)}

    def loop(self, start: int, end: int, turns: float) -> Loop:
        """Of what lies between two places. Both sides of every condition are counted."""
        cycles, count, inner, at = self._target.prices.branch + 1, 1, [], end - 1
        while at > start:
            item = self._block[at]
            if isinstance(item, Branch) and (top := self._labels[item.target]) < at:
                inner.append(self.loop(top, at, item.target.most_turns or self._turns(at)))
                at = top
            elif isinstance(item, Branch | Instruction):
                cycles, count = cycles + self._cycles(at, item), count + 1
            at -= 1
        # What is outside the routine's loops is inside the kernel's.
        size = self._kernel_bytes if start < 0 else (end - start) * self._instruction_bytes
        return Loop(end, turns, cycles + count * self._target.memory.miss_share(size), inner)

    def _turns(self, at: int) -> float:
        """A loop that no trace reached may still run, for other arguments or data."""
        return max((each.turns[at] for each in self._traces if at in each.turns), default=math.inf)

    def _cycles(self, at: int, item: Instruction | Branch) -> float:
        prices, memory = self._target.prices, self._target.memory
        if isinstance(item, Branch):
            return prices.branch + 1
        unit, words = item.opcode.unit, sum(1 for x in item.operands[:-1] for _ in registers_in(x))
        if unit != "load":
            price = getattr(prices, _PRICE_OF.get(unit, "alu"))
            return max(price, item.opcode.holds) + words * (unit == "store") + bool(item.condition)
        cycles = max(prices.load + prices.load_run / 2, item.opcode.holds, 1) + words - 1
        if any(at in each.lookups for each in self._traces):
            return cycles + max(memory.flash_wait_states, memory.wait_per_byte * 4 * words)
        is_flash = any(at in each.flash_loads for each in self._traces)
        return cycles + is_flash * (prices.flash_run + memory.wait_per_byte * _bytes(item, words))


def _bytes(load: Instruction, registers: int) -> int:
    if any(register.bank == "q" for register in load.results):
        return 16
    return registers * _ELEMENT_BYTES.get(load.mnemonic.removesuffix("u")[-1], 4)
