"""A float dense layer that stores, and multiplies by, only the band of each row of its weights.

matrix    . a b . . . .        bands      1 2   2 3   4 3        each start and width
          . . c d e . .        weights    a b   c d e   f g h    each with its bias last, if any
          . . . . f g h
"""

from functools import cached_property

import numpy as np

from microtune.kernels.c.floats import activated
from microtune.kernels.c.formula import c_routine
from microtune.kernels.schedule import ConvolutionSchedule, Facts, Knobs
from microtune.model.bands import bands_of, is_banded
from microtune.model.convolution import Convolution
from microtune.model.graph import Node
from microtune.targets.work import TURN, flash_reads, ops
from microtune.tir.kernel import Kernel
from microtune.tir.loops import LoopBuilder


class BandedDense(ConvolutionSchedule):
    name = "banded_dense"

    @classmethod
    def applies(cls, node: Node) -> bool:
        conv = Convolution.matching(node, "float32")
        if not conv or conv.groups > 1 or conv.in_channels >= 2**16:
            return False
        axes = conv.rows, conv.columns
        is_dense = all(x.taps == 1 and x.stride == 1 and not x.is_padded for x in axes)
        return is_dense and is_banded(node.inputs[1])

    @cached_property
    def _matrix(self) -> np.ndarray:
        return self.conv.weights[:, 0, 0]

    def facts(self) -> Facts:
        products = int(bands_of(self._matrix)[1].sum())
        return {"products": products, "has_bias": bool(self.conv.bias.any())}

    def build(self, knobs: Knobs) -> Kernel:
        conv, code, has_bias = self.conv, LoopBuilder(), bool(self.conv.bias.any())
        bands = np.stack(bands_of(self._matrix), 1)
        rows = zip(self._matrix, bands, conv.bias, strict=True)
        packed = [[*row[at : at + width], *[bias] * has_bias] for row, (at, width), bias in rows]
        weights = np.concatenate(packed).astype(np.float32)
        work = len(weights) * (ops(load=2, load_run=2, floating=2) + TURN)
        work += len(bands) * (ops(load=2, store=1, alu=4) + TURN) + flash_reads(weights.nbytes)
        routine = c_routine(
            "multiply_bands",
            work=work,
            outputs=len(bands),
            has_bias=has_bias,
            result=activated("sum", self.node),
        )
        data, output = code.tensor(conv.input), code.tensor(conv.output)
        tables = code.constant(bands.astype(np.uint16), "bands"), code.constant(weights, "weights")
        with code.loop(conv.output.size // conv.out_channels, "row") as row:
            ends = data.at(row * conv.in_channels), output.at(row * conv.out_channels)
            code.call(routine, *ends, *(table.at() for table in tables))
        return code.finish()
