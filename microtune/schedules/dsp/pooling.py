"""int8 MAX_POOL_2D, four channels to an instruction."""

from collections.abc import Iterator

from microtune.boards.cpu import Cpu
from microtune.model.graph import Node
from microtune.model.quantization import activation_range
from microtune.ops.expressions import fused_activation
from microtune.ops.kernel import Kernel, Routine
from microtune.ops.loops import LoopBuilder
from microtune.ops.pooling import pool_axes
from microtune.schedules.dsp.assembler import Assembler
from microtune.schedules.dsp.loads import LONGEST_OFFSET
from microtune.schedules.dsp.thumb import at, post
from microtune.schedules.schedule import Estimate, Knobs, Schedule, grid

_VALUES = 6


class PackedMaxPool(Schedule):
    """Knob: how many `words` of channels are done for each turn of the loop."""

    name = "dsp_max_pool"

    @classmethod
    def applies(cls, node: Node, cpu: Cpu) -> bool:
        if node.kind != "MAX_POOL_2D" or node.output.dtype != "int8" or "dsp" not in cpu.features:
            return False
        (rows, columns), channels = pool_axes(node), node.output.shape[3]
        is_plain = not rows.is_padded and not columns.is_padded and channels % 4 == 0
        is_small = (
            rows.taps * columns.taps <= 64
            and rows.taps <= 4
            and columns.taps * channels <= LONGEST_OFFSET
        )
        return (
            is_plain
            and is_small
            and activation_range(fused_activation(node), node.output) == (-128, 127)
        )

    def facts(self) -> dict[str, int | bool | str]:
        return {"is_unclamped": True}

    def space(self) -> Iterator[Knobs]:
        return grid(
            words=[words for words in (1, 2, 4) if self.node.output.shape[3] % (4 * words) == 0]
        )

    def estimate(self, knobs: Knobs) -> Estimate:
        rows, columns = pool_axes(self.node)
        instructions = 3 * rows.taps * columns.taps
        code_bytes = 4 * instructions * knobs["words"]
        each = instructions * (1 if code_bytes < 900 else 3) + (3 + rows.taps) / knobs["words"]
        return Estimate(self.node.output.size / 4 * each, 0, code_bytes + 400, 0)

    def build(self, knobs: Knobs) -> Kernel:
        code, (rows, columns) = LoopBuilder(), pool_axes(self.node)
        batch, *_, channels = self.node.output.shape
        data, output = code.tensor(self.node.inputs[0]), code.tensor(self.node.output)
        with code.loop(batch, "n") as n, code.loop(rows.output, "y") as y:
            source = data.at((n * rows.input + y * rows.stride) * columns.input * channels)
            target = output.at((n * rows.output + y) * columns.output * channels)
            code.call(self._routine(knobs["words"]), source, target, columns.output)
        return code.finish({self.node.inputs[0]: 0})

    def _routine(self, words: int) -> Routine:
        """One row of outputs."""
        (rows, columns), channels = pool_axes(self.node), self.node.output.shape[3]
        asm = Assembler("pool_row", "const int8_t *source", "int8_t *output", "int32_t pixels")
        source, output, pixels = asm.arguments
        lines = [source, *asm.registers(*["row"] * (rows.taps - 1))]
        count, spare, best, *values = asm.registers(
            "count", "spare", "best", *["value"] * (_VALUES - 1)
        )
        for number, line in enumerate(lines[1:], start=1):
            asm.add_constant(line, source, number * columns.input * channels)
        with asm.count_down(pixels):
            asm.constant(count, channels // (4 * words))
            with asm.count_down(count):
                for word in range(words):
                    first, *taps = (
                        at(line, tap * channels + 4 * word)
                        for line in lines
                        for tap in range(columns.taps)
                    )
                    asm.ldr(best, first)
                    for start in range(0, len(taps), len(values)):
                        loaded = list(zip(values, taps[start:], strict=False))
                        for value, address in loaded:
                            asm.ldr(value, address)
                        for value, _ in loaded:
                            asm.ssub8(spare, best, value)
                            asm.sel(best, best, value)
                    asm.str(best, post(output, 4))
                for line in lines:
                    asm.add_constant(line, line, 4 * words)
            for line in lines:
                asm.add_constant(line, line, (columns.stride - 1) * channels)
        return asm.finish()
