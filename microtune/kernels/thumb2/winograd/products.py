"""Sums the products of inputs' and weights' factors over the input channels.

Both kinds of factor are int16, stored as [pair of input channels][product][tile or output channel],
a pair to a word.
"""

from abc import ABC, abstractmethod
from functools import partial
from typing import ClassVar, NamedTuple

from microtune.kernels.schedule import divisors
from microtune.kernels.thumb2.epilogue import Requantizer
from microtune.kernels.thumb2.loads import Operation, Word, emit_operations
from microtune.machine.cursor import Cursor
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Register
from microtune.targets.work import Work, ops
from microtune.tir.kernel import Routine

TILES, CHANNELS = 2, 4  # What is summed at once.


def factor_steps(products: int) -> tuple[int, int]:
    """The bytes of inputs' and of weights' factors, for one pair of input channels."""
    return 4 * products * TILES, 4 * products * CHANNELS


class PairLoop(NamedTuple):
    """The first `lead` pairs are written out, and start the sums. A loop does the rest."""

    lead: int
    unroll: int
    rounds: int

    @classmethod
    def of(cls, pairs: int, longest: int) -> "PairLoop":
        if pairs <= longest:
            return cls(pairs, 0, 0)
        loops = (cls(pairs % n or n, n, (pairs - 1) // n) for n in range(1, longest))
        fitting = [loop for loop in loops if loop.lead + loop.unroll <= longest]
        fitting += [cls(0, n, pairs // n) for n in divisors(pairs, longest)]
        return min(fitting, key=lambda loop: loop.overhead)

    @property
    def pairs(self) -> int:
        return self.lead + self.rounds * self.unroll

    @property
    def overhead(self) -> int:
        return 7 * self.rounds + 2 * bool(self.rounds) + (0 if self.lead else TILES * CHANNELS)

    @property
    def work(self) -> Work:
        """Of one product's sums."""
        pair = ops(multiply=8, load=6, load_run=2)
        summing = self.pairs * pair + ops(store=8, alu=7 + 2 * bool(self.rounds) + self.overhead)
        # Summing and storing each loop many times, so each need only fit the cache by itself.
        return summing.looped(56 * (self.lead + self.unroll) + 90)


class ProductRoutine(ABC):
    """One tile of channels' outputs for `groups` pairs of tiles. `steps` are the output's."""

    products: ClassVar[int]  # For each tile, and each pair of input and output channels.

    def __init__(
        self, loop: PairLoop, groups: int, steps: tuple[int, int], requantizer: Requantizer
    ) -> None:
        self._loop, self._pairs, self._groups = loop, loop.pairs, groups
        self._steps, self._requantizer = steps, requantizer
        self._input_step, self._weight_step = factor_steps(self.products)
        operands = "const int32_t *inputs", "const int32_t *weights"
        asm = Thumb2Assembler(
            "multiply_factors", *operands, "int8_t *output", "const int32_t *table"
        )
        self._asm = asm
        self._sums_bytes = 4 * len([asm.slot() for _ in range(self.products * TILES * CHANNELS)])
        self._inputs, self._weights, self._output, self._table = map(asm.spill, asm.arguments)
        self._next_sums, self._last_sums, self._last_input = (asm.slot() for _ in range(3))

    def finish(self) -> Routine:
        with self._asm.repeat(self._groups):
            self._sum_products()
            self._store_outputs()
        return self._asm.finish()

    @abstractmethod
    def _store_outputs(self) -> None:
        """Transform a pair of tiles' sums, requantise them, and move `_output` on."""

    def _sum_products(self) -> None:
        """Into the bottom of the stack frame, as [product][channel][tile]."""
        asm, loop = self._asm, self._loop
        names = "inputs", "weights", *["operand"] * 4, *["total"] * (TILES * CHANNELS)
        with asm.borrow(*names) as (inputs, weights, *others):
            operands, totals = others[:4], others[4:]
            spare, end = operands[:2]
            bases = {"inputs": inputs, "weights": weights, "stack": SP}
            pointers = {name: Cursor(asm, register) for name, register in bases.items()}
            asm.load_and_advance(inputs, self._inputs, self._pairs * self._input_step, spare)
            asm.ldr(weights, self._weights)
            asm.mov(spare, SP)
            asm.add_constant(end, SP, self._sums_bytes)
            asm.str(spare, self._next_sums)
            asm.str(end, self._last_sums)
            # With no inner loop, the first loads make the step to the next product.
            steps = {} if loop.rounds else {"inputs": 4 * TILES, "weights": 4 * CHANNELS}
            for name, step in steps.items():
                pointers[name].move(-step)
            with asm.loop():
                for name, step in steps.items():
                    pointers[name].move_with_next_load(step)
                lead = self._products(totals, range(loop.lead), starts=True)
                emit_operations(asm, lead, operands, pointers)
                if loop.rounds:
                    self._loop_over_pairs(loop, totals, operands, pointers)
                    moved = self._pairs - loop.lead
                    asm.add_constant(inputs, inputs, 4 * TILES - moved * self._input_step)
                    asm.add_constant(weights, weights, 4 * CHANNELS - moved * self._weight_step)
                asm.ldr(spare, self._next_sums)
                asm.ldr(end, self._last_sums)
                asm.store_words(totals, Cursor(asm, spare), 0)
                asm.str(spare, self._next_sums)
                asm.cmp(spare, end)

    def _loop_over_pairs(
        self,
        loop: PairLoop,
        totals: list[Register],
        operands: list[Register],
        pointers: dict[str, Cursor],
    ) -> None:
        asm, spare = self._asm, operands[0]
        inputs, weights = pointers["inputs"].register, pointers["weights"].register
        asm.add_constant(spare, inputs, loop.rounds * loop.unroll * self._input_step)
        asm.str(spare, self._last_input)
        if not loop.lead:
            for total in totals:
                asm.constant(total, 0)
        with asm.loop():
            body = self._products(totals, range(loop.lead, loop.lead + loop.unroll), starts=False)
            emit_operations(asm, body, operands, pointers)
            asm.ldr(spare, self._last_input)
            asm.add_constant(inputs, inputs, loop.unroll * self._input_step)
            asm.add_constant(weights, weights, loop.unroll * self._weight_step)
            asm.cmp(inputs, spare)

    def _products(self, totals: list[Register], steps: range, starts: bool) -> list[Operation]:
        def multiply(channel: int, is_first: bool, weight: Register, *values: Register) -> None:
            for total, value in zip(totals[TILES * channel :], values, strict=False):
                if is_first:
                    self._asm.smuad(total, value, weight)
                else:
                    self._asm.smlad(total, value, weight, total)

        operations = []
        for step in steps:
            values = [Word("inputs", step * self._input_step + 4 * tile) for tile in range(TILES)]
            for channel in range(CHANNELS):
                weight = Word("weights", step * self._weight_step + 4 * channel)
                operations.append(
                    Operation((weight, *values), partial(multiply, channel, starts and not step))
                )
        return operations
