"""Code that is written once, with the assembler's own methods, runs on every instruction set."""

import numpy as np
import pytest

from microtune.kernels.weights.storage import Dense, Storage
from microtune.machine.cursor import Cursor, unrolled
from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.model.graph import Tensor
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.tir.loops import LoopBuilder
from tests.support import layers
from tests.support.devices import device_outputs, loader_for

ROWS, COLUMNS, STEP, FLIP = 3, 11, 700, 0x1234_5678  # The step is past some CPUs' reach.


def _routine(isa):
    """Each row of the output is `(input * weight ^ FLIP) >> 3`, plus the bias unless that is 0."""
    pointers = "const int16_t *input", "const int32_t *weights", "int32_t *output"
    asm = isa("mix", *pointers, "int32_t rows", "int32_t bias")
    source, weights, output = (Cursor(asm, pointer) for pointer in asm.arguments[:3])

    def columns(count):
        with asm.borrow("value", "other") as (value, other):
            for column in range(count):
                source.load(value, 2 * STEP * column, "int16")
                weights.load(other, 4 * column)
                asm.compute("mul", value, value, other)
                asm.constant(other, FLIP)
                asm.compute("xor", value, value, other)
                asm.shift("asr", value, value, 3)
                asm.load_argument(other, 4)
                with asm.when(other, "ne", 0):
                    asm.compute("add", value, value, other)
                output.store(value, 4 * column)

    with asm.count_on_stack(asm.arguments[3]):
        unrolled(asm, {output: 4, weights: 4, source: 2 * STEP}, COLUMNS, 4, columns)
        source.step(2)
        weights.step(4 * COLUMNS)
        output.step(4 * COLUMNS)
    return asm.finish()


@pytest.mark.parametrize(
    ("core", "isa"),
    [
        ("cortex-m0plus", Thumb1Assembler),
        ("cortex-m4", Thumb2Assembler),
        ("rv32imc", RiscVAssembler),
    ],
)
def test_staged_weights_and_a_routine(core, isa):
    rng = np.random.default_rng(0)
    values = rng.integers(-(2**15), 2**15, (COLUMNS, STEP), np.int16)
    weights = rng.integers(-(2**15), 2**15, (1 + ROWS, COLUMNS), np.int32)
    data, result = (
        Tensor("input", values.shape, "int16"),
        Tensor("output", (ROWS, COLUMNS), "int32"),
    )
    graph, code = layers.single("CAST", (data,), result), LoopBuilder()
    source, output = code.tensor(data), code.tensor(result)
    fetch = Storage(4 * COLUMNS, Dense(isa), ROWS).place(code, weights)
    code.call(_routine(isa), source.at(), fetch(1, ROWS), output.at(), ROWS, -77)
    with loader_for(core, toolchain="zig") as loader:
        calls = [Call.of(graph.nodes[0], code.finish())]
        library = Library("mix", graph, loader.board.target, calls)
        ((found,),) = device_outputs(loader, library, [[values]])
    expected = ((values.T[:ROWS] * weights[1:] ^ FLIP) >> 3) - 77
    np.testing.assert_array_equal(found, expected)
