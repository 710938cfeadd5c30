"""int8 pools with small windows and no padding, four channels to a word."""

from collections.abc import Iterator

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import Bands, Description, Domains, Knobs, Schedule
from microtune.machine.isa.thumb2 import LONGEST_OFFSET, Thumb2Assembler
from microtune.machine.operands import Address, Register, at, ror
from microtune.model.graph import Node
from microtune.model.quantization import activation_range
from microtune.ops.expressions import fused_activation
from microtune.ops.pooling import pool_axes
from microtune.targets.target import Target
from microtune.targets.work import TURN, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_MOST_ROWS, _MOST_TAPS = 4, 64


class PackedPool(Schedule):
    """Knob: how many `words` of channels are done for each turn of the loop."""

    name = "dsp_pool"
    can_reorder = True
    makes_bands = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self._rows, self._columns = pool_axes(node)
        self._taps, self._channels = self._rows.taps * self._columns.taps, node.output.shape[3]
        self._is_average = node.kind == "AVERAGE_POOL_2D"
        # A last word that would run past the channels is moved back, and reads some of them again.
        self._has_tail = self._channels % 4 > 0
        self._overlap_gap = self._channels if self._has_tail else 0

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_pool = node.kind in ("MAX_POOL_2D", "AVERAGE_POOL_2D") and node.output.dtype == "int8"
        if not is_pool:
            return False
        (rows, columns), channels = pool_axes(node), node.output.shape[3]
        is_plain = not rows.is_padded and not columns.is_padded and channels >= 4
        is_small = rows.taps <= _MOST_ROWS and 1 < rows.taps * columns.taps <= _MOST_TAPS
        is_unclamped = activation_range(fused_activation(node), node.output) == (-128, 127)
        return is_plain and is_small and is_unclamped and columns.taps * channels <= LONGEST_OFFSET

    def domains(self) -> Domains:
        return {"words": [words for words in (1, 2, 4) if self._channels // 4 % words == 0]}

    def describe(self, knobs: Knobs) -> Description:
        word = self._taps * ops(load=1, simd=2) + self._is_average * ops(multiply=4, alu=8)
        code_bytes = round(4 * word.operations * (knobs["words"] + self._has_tail))
        looping = 1 / knobs["words"] * (TURN + ops(alu=1, load_run=self._rows.taps))
        words = self.node.output.size // self._channels * -(-self._channels // 4)
        work = words * (word.looped(code_bytes + 84) + looping)
        return Description(work, 0, code_bytes + 400, self._overlap_gap)

    def build(self, knobs: Knobs) -> Kernel:
        code, batch = LoopBuilder(), self.node.output.shape[0]
        image = Image.between(self.node, batch, self._rows, self._columns, self.bands)
        with each_strip(code, self.node, image, self._columns.output) as row:
            code.call(self._routine(knobs["words"]), row.source, row.output)
        return code.finish({self.node.inputs[0]: self._overlap_gap})

    def _routine(self, words: int) -> Routine:
        """One row of outputs."""
        columns, channels = self._columns, self._channels
        asm = Thumb2Assembler("pool_row", "const int8_t *source", "int8_t *output")
        source, output = asm.arguments
        lines = [source, *asm.registers(*["row"] * (self._rows.taps - 1))]
        pixels, count, *working = asm.registers("pixels", "count", *["working"] * 7)
        for number, line in enumerate(lines[1:], start=1):
            asm.add_constant(line, source, number * columns.input * channels)

        def pool(channel: int) -> None:
            offsets = range(channel, channel + columns.taps * channels, channels)
            taps = [at(line, offset) for line in lines for offset in offsets]
            (_average if self._is_average else _maximum)(asm, taps, at(output, channel), working)

        def advance(input_step: int, output_step: int) -> None:
            for line in lines:
                asm.add_constant(line, line, input_step)
            asm.add_constant(output, output, output_step)

        if self._is_average:
            # A little over the reciprocal, so that halves round away from zero on either side.
            asm.constant(working[0], 2**31 // self._taps + 1)
            asm.constant(working[1], 2**14)
        with asm.count_down(pixels, columns.output):
            with asm.count_down(count, channels // (4 * words)):
                for word in range(words):
                    pool(4 * word)
                advance(4 * words, 4 * words)
            if tail := channels % 4:
                pool(tail - 4)
            advance((columns.stride - 1) * channels + tail, tail)
        return asm.finish()


def _loaded(
    asm: Thumb2Assembler, taps: list[Address], values: list[Register]
) -> Iterator[Register]:
    """Each tap in a register, with as many loads together as there are registers."""
    for start in range(0, len(taps), len(values)):
        group = list(zip(values, taps[start:], strict=False))
        for value, address in group:
            asm.ldr(value, address)
        yield from (value for value, _ in group)


def _maximum(
    asm: Thumb2Assembler, taps: list[Address], target: Address, working: list[Register]
) -> None:
    spare, best, *values = working
    asm.ldr(best, taps[0])
    for value in _loaded(asm, taps[1:], values):
        asm.ssub8(spare, best, value)
        asm.sel(best, best, value)
    asm.str(best, target)


def _average(
    asm: Thumb2Assembler, taps: list[Address], target: Address, working: list[Register]
) -> None:
    reciprocal, half, even, odd, *values = working
    asm.ldr(odd, taps[0])
    for number, value in enumerate(_loaded(asm, taps[1:], values)):
        if number == 0:
            asm.sxtb16(even, odd)
            asm.sxtb16(odd, ror(odd, 8))
        asm.sxtab16(even, even, value)
        asm.sxtab16(odd, odd, ror(value, 8))
    lanes = ("smlawb", even), ("smlawb", odd), ("smlawt", even), ("smlawt", odd)
    for lane, (mnemonic, sums) in enumerate(lanes):
        asm.emit(mnemonic, values[0], reciprocal, sums, half)
        asm.asr(values[0], values[0], 15)
        asm.strb(values[0], at(target.base, target.offset + lane))
