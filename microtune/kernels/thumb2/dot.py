"""int8 dense layers with so few outputs that widening the input would not pay, as at the end of a
detector. Each output is one dot product, straight from the input, with no scratch."""

import numpy as np

from microtune.kernels.nests.direct import each_strip
from microtune.kernels.nests.image import Image
from microtune.kernels.schedule import (
    INT8,
    Bands,
    Description,
    Domains,
    Knobs,
)
from microtune.kernels.thumb2.epilogue import Scaling
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.weights.layout import records
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import at, post, ror
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.target import Target
from microtune.targets.work import CALL, flash_reads, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder, moved

_WORDS_AT_ONCE = 4


class DotProduct(QuantizedLayer):
    """Knob: `unroll` groups of sixteen inputs for each turn of the loop."""

    name = "dsp_dot_product"
    types = INT8 | {("int8", "int16")}

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self._words, self._singles = divmod(self.conv.in_channels, 4)

    @classmethod
    def suits(cls, conv: Convolution) -> bool:
        return conv.node.kind == "FULLY_CONNECTED"

    def domains(self) -> Domains:
        return {"unroll": (1, 4)}

    def describe(self, knobs: Knobs) -> Description:
        channels, outputs = self.conv.out_channels, self.conv.output.size
        weight_bytes = channels * 4 * (self._words + self._singles + 4)
        word = ops(load=2, load_run=0.5, simd=4, multiply=2, alu=0.8 / knobs["unroll"])
        each = self._words * word + self._singles * ops(load=2, load_run=2, multiply=1)
        work = outputs * (each + self.requantizer.work + CALL)
        work += flash_reads(weight_bytes, outputs // channels)
        return Description(work, 0, weight_bytes + 400 + 260 * knobs["unroll"])

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, table = self.conv, LoopBuilder(), self.requantizer.table
        rows, whole = conv.weights.reshape(conv.out_channels, -1), 4 * self._words
        singles = rows[:, whole:].astype(np.int32)
        packed = records(table[:, 0], rows[:, :whole], singles, table[:, 1:])
        routine = self._routine(_WORDS_AT_ONCE * knobs["unroll"])
        with each_strip(code, self.node, Image.of(conv), 1) as pixel:
            weights = code.constant(packed, "weights")
            with code.loop(len(rows), "channel") as channel:
                record = weights.at(channel * packed.shape[1])
                code.call(routine, pixel.source, record, moved(pixel.output, channel))
        return code.finish()

    def _routine(self, looped_words: int) -> Routine:
        result = f"{self.conv.output.dtype}_t *output"
        asm = Thumb2Assembler(
            "dot_product", "const int8_t *source", "const int32_t *record", result
        )
        source, record, output = asm.arguments
        stored = asm.spill(output)
        total, count, even_value, even_weight = asm.registers("total", "count", "even", "even")
        pairs = [asm.registers("value", "weight") for _ in range(_WORDS_AT_ONCE)]

        def multiply(words: int) -> None:
            for start in range(0, words, _WORDS_AT_ONCE):
                loaded = pairs[: words - start]
                for value, _ in loaded:
                    asm.ldr(value, post(source, 4))
                for _, weight in loaded:
                    asm.ldr(weight, post(record, 4))
                for value, weight in loaded:
                    for word, even in ((value, even_value), (weight, even_weight)):
                        asm.sxtb16(even, word)
                        asm.sxtb16(word, ror(word, 8))
                    asm.smlad(total, even_value, even_weight, total)
                    asm.smlad(total, value, weight, total)

        asm.ldr(total, post(record, 4))
        rounds, rest = divmod(self._words, looped_words)
        if rounds:
            with asm.count_down(count, rounds):
                multiply(looped_words)
        multiply(rest)
        for value, weight in pairs[: self._singles]:
            asm.ldrsb(value, post(source, 1))
            asm.ldr(weight, post(record, 4))
            asm.mla(total, value, weight, total)
        scaling = Scaling(count, even_value, even_weight)
        for register in scaling:
            asm.ldr(register, post(record, 4))
        self.requantizer.emit(asm, total, scaling)
        asm.ldr(count, stored)
        self.requantizer.store(asm, total, at(count))
        return asm.finish()
