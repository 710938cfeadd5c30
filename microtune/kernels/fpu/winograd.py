"""Float 3x3 convolutions by Winograd's method: four tiles by four channels at a time.

Inputs and weights have their factors in one layout. A slab holds four input channels:

    slab    [factor 0: k0 k1 k2 k3][factor 1: k0 k1 k2 k3] ... [factor 15]
    each k  [tile 0, 1, 2, 3], or [output channel 0, 1, 2, 3]

It is the first slab that is left short, so the loop over the slabs is entered part way:

    vldmia    r0!, {s18, s19, s20, s21}
    vldmia    r1!, {s22, s23, s24, s25}
    vmul.f32  s2, s18, s22              the first k starts the sums, and the others add to them
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from microtune.kernels.fpu.epilogue import Clamp
from microtune.kernels.fpu.gather import FloatGather
from microtune.kernels.fpu.twins import with_twin
from microtune.kernels.nests.patches import Patches
from microtune.kernels.nests.winograd import Step, WinogradLayer, WinogradSteps
from microtune.kernels.schedule import FLOAT32, Knobs
from microtune.kernels.weights.layout import records
from microtune.machine.cursor import Cursor
from microtune.machine.isa.fpu import FLOATS, FREE, FloatAssembler, Floats
from microtune.machine.isa.thumb import SP
from microtune.machine.operands import Register, at, post
from microtune.targets.work import CALL, flash_reads, ops
from microtune.tir.kernel import Routine

_SIDE = 4  # Tiles, output channels, and input channels in a slab.
_FACTORS = 16
_FACTOR_STEP = _SIDE * _SIDE
_SLAB = _FACTORS * _FACTOR_STEP

# A transform along one axis: its operations as (name, result, left, right), and its results.
# Letters name registers. The values arrive in a to d; e and f are spare, and h holds a half.
Transform = tuple[Sequence[tuple[str, str]], str]
_INPUTS: Transform = (("sub", "aac"), ("sub", "dbd"), ("add", "ebc"), ("sub", "ccb")), "aecd"
_OUTPUTS: Transform = (("add", "aab"), ("sub", "bbc"), ("add", "aac"), ("sub", "bbd")), "ab"
_WEIGHTS: Transform = (
    (("add", "eac"), ("sub", "feb"), ("add", "eeb"), ("mul", "ffh"), ("mul", "eeh")),
    "aefc",
)
_HALF = FLOATS[-1]


def _transformed(asm: FloatAssembler, values: Floats, transform: Transform) -> list[Register]:
    """A square, along both axes. Lines take turns, so that no result is wanted at once."""
    operations, results = transform
    side = 3 if len(values) == 9 else 4
    square = [list(values[first : first + side]) for first in range(0, len(values), side)]
    for _ in range(2):
        used = {_HALF, *(register for line in square for register in line)}
        spare = (register for register in FLOATS if register not in used)
        lines = [
            dict(zip("abcd", line, strict=False), e=next(spare), f=next(spare), h=_HALF)
            for line in square
        ]
        for (name, operands), line in product(operations, lines):
            asm.f32(name, *(line[letter] for letter in operands))
        square = [[line[letter] for line in lines] for letter in results]
    return [register for line in square for register in line]


@dataclass(frozen=True)
class _Routines:
    patches: Patches
    clamp: Clamp

    @property
    def depth(self) -> int:
        return self.patches.conv.in_channels

    @property
    def unused(self) -> int:
        """Of the first slab's input channels."""
        return -self.depth % _SIDE

    @property
    def size(self) -> int:
        """The floats that hold the factors of four tiles, or of four output channels."""
        return (self.depth + self.unused) // _SIDE * _SLAB

    @property
    def groups(self) -> int:
        """Of four tiles, in a strip."""
        return self.patches.width // (2 * _SIDE)

    def _emit_factors(
        self, asm: FloatAssembler, factors: Register, make: Callable[[], Floats]
    ) -> None:
        """Store those that `make` gives for each input channel of one tile or output channel."""
        with asm.borrow("target", "left") as (target, left):
            asm.add_constant(target, factors, 4 * _SIDE * self.unused)
            with asm.count_down(left, self.depth):
                for index, factor in enumerate(make()):
                    asm.vstr(factor, at(target, 4 * _FACTOR_STEP * index))
                asm.add(target, target, 4 * _SIDE)
                with asm.borrow("place") as (place,):
                    asm.and_(place, left, _SIDE - 1)
                    asm.cmp(place, 1)
                asm.emit("add", target, target, 4 * (_SLAB - _FACTOR_STEP), condition="eq")
        asm.add(factors, factors, 4)

    def inputs(self) -> Routine:
        asm = FloatAssembler("transform_inputs", "const float *patches", "int32_t *factors")
        patches, factors = asm.arguments

        def make() -> Floats:
            cursor = Cursor(asm, patches)
            for column, row in product(range(4), range(4)):
                index = column * self.patches.column_size + row * self.depth
                asm.vldr(FLOATS[4 * row + column], cursor.reach(4 * index, "float32"))
            cursor.step(4)
            return _transformed(asm, FLOATS[:16], _INPUTS)

        with asm.times(self.groups):
            with asm.times(_SIDE):
                self._emit_factors(asm, factors, make)
                asm.add_constant(patches, patches, 4 * (2 * self.patches.column_size - self.depth))
            asm.add_constant(factors, factors, 4 * (self.size - _SIDE))
        return with_twin(asm.finish(), "transform_inputs", layer=self)

    def weights(self) -> Routine:
        asm = FloatAssembler("transform_weights", "const int32_t *weights", "int32_t *factors")
        weights, factors = asm.arguments

        def make() -> Floats:
            asm.load_floats(FLOATS[:9], weights)
            return _transformed(asm, FLOATS[:9], _WEIGHTS)

        with asm.borrow("bits") as (bits,):
            asm.float_constant(_HALF, 0.5, bits)
        with asm.times(_SIDE):
            self._emit_factors(asm, factors, make)
        return with_twin(asm.finish(), "transform_weights", layer=self)

    def product(self) -> Routine:
        parameters = "const int32_t *inputs", "const int32_t *weights", "float *output"
        asm = FloatAssembler("multiply_factors", *parameters, "const int32_t *biases")
        for _ in range(_SLAB):  # The sums, as [factor][tile][channel].
            asm.slot()
        (inputs, weights, *_), sums = asm.arguments, asm.register("sums")
        for pointer in (inputs, weights):
            asm.add_constant(pointer, pointer, 4 * _SIDE * self.unused)
        with asm.times(self.groups):
            asm.mov(sums, SP)
            with asm.times(_FACTORS):
                self._emit_sums(asm, inputs, weights)
                asm.vstmia(FREE[:_FACTOR_STEP], post(sums, 4 * _FACTOR_STEP))
            asm.add_constant(inputs, inputs, 4 * (self.size - _SLAB))
            asm.add_constant(weights, weights, -4 * _SLAB)
            self._emit_outputs(asm, sums)
        limits = self.clamp.limits
        return with_twin(asm.finish(), "multiply_factors", layer=self, limits=limits)

    def _emit_sums(self, asm: FloatAssembler, *pointers: Register) -> None:
        """One factor's, which leaves the pointers at the next one's."""
        tiles, channels = FREE[16:20], FREE[20:24]

        def step(is_first: bool) -> None:
            for registers, pointer in zip((tiles, channels), pointers, strict=True):
                asm.load_floats(registers, pointer)
            for total, factors in zip(FREE, product(tiles, channels), strict=False):
                if is_first:
                    asm.f32("mul", total, *factors)
                else:
                    asm.multiply_add(total, *factors)
            asm.settle()

        with asm.borrow("slabs") as (slabs,):
            entry = asm.label()
            asm.constant(slabs, self.size // _SLAB)
            step(is_first=True)
            asm.branch(entry)
            with asm.count_down(slabs):
                for k in range(_SIDE):
                    step(is_first=False)
                    if k == self.unused:
                        asm.place(entry)
                for pointer in pointers:
                    asm.add(pointer, pointer, 4 * (_SLAB - _FACTOR_STEP))
        for pointer in pointers:
            asm.add_constant(pointer, pointer, 4 * (_FACTOR_STEP + _SIDE * self.unused - self.size))

    def _emit_outputs(self, asm: FloatAssembler, sums: Register) -> None:
        (*_, output, biases), (row_step, step) = asm.arguments, self.patches.image.output_steps
        values, bias = FREE[:_FACTORS], FREE[_FACTORS]
        asm.mov(sums, SP)
        with asm.times(_SIDE):
            with asm.times(_SIDE):
                asm.load_floats([bias], biases)
                for index, value in enumerate(values):
                    asm.vldr(value, at(sums, 4 * _FACTOR_STEP * index))
                asm.f32("add", values[5], values[5], bias)  # All four outputs add this sum.
                asm.add(sums, sums, 4)
                results, cursor = _transformed(asm, values, _OUTPUTS), Cursor(asm, output)
                places = 0, step, row_step, row_step + step
                outputs = dict(zip(places, results, strict=True))
                self.clamp.store(asm, cursor, outputs)
                cursor.step(4)
            asm.sub(biases, biases, 4 * _SIDE)
            asm.add_constant(output, output, 4 * (2 * step - _SIDE))


class FloatWinograd(WinogradLayer):
    name = "fpu_winograd"
    types = FLOAT32
    can_reorder = True
    pixels, channels = 2 * _SIDE, _SIDE

    @cached_property
    def gather(self) -> FloatGather:
        return FloatGather(self.conv.in_channels)

    def steps(self, patches: Patches, knobs: Knobs) -> WinogradSteps:
        routines = _Routines(patches, Clamp(self.epilogue))
        depth, groups, size = routines.depth, routines.groups, routines.size
        summing = depth * ops(floating=32, list=2, word=8) + ops(alu=5 * size // _SLAB + 9)
        activation = routines.clamp.work
        storing = _FACTOR_STEP * (ops(floating=28, word=20, alu=18) + 4 * activation)
        product = _FACTORS * summing.looped(690) + storing + ops(alu=40)
        inputs = depth * ops(floating=32, word=32, list=32, alu=12) + ops(alu=8)
        weights = ops(floating=36, word=25, list=18, alu=6) + flash_reads(36)
        return WinogradSteps(
            Step(routines.inputs, groups * _SIDE * inputs),
            Step(routines.weights, _SIDE * depth * weights + 2 * CALL),
            Step(routines.product, groups * product + ops(alu=40)),
            input_bytes=4 * groups * size,
            weight_bytes=4 * size,
            flash_bytes=(36 * _SIDE * depth, 4 * _SIDE),
            stack_bytes=4 * _SLAB + 64,
        )

    def pack(self, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A block is [output channel][input channel][row][column]."""
        taps = self.conv.weights[channels].transpose(0, 1, 4, 2, 3)
        return records(taps), records(self.epilogue.bias[channels])
