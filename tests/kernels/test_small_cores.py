"""The families for Thumb-1 and RV32, each on layers that it suits, against the oracle."""

import dataclasses

import numpy as np
import pytest

from microtune.planning.task import tasks_of
from microtune.program.library import Library
from tests.kernels import test_portable as portable
from tests.kernels.test_spaces import broadcast, check_space, conv, dense, depthwise, unpadded
from tests.support import layers
from tests.support.devices import device_outputs, loader_for
from tests.support.operator_cases import fused, pick

THUMB, RISC_V = "cortex-m0plus", "rv32imc"


def shallow(rng, dtype):
    kernel, depth = pick(rng, (1, 2), (1, 7), (1, 96), (3, 1), (3, 3), ((1, 5), 4))
    shape, groups = (pick(rng, 1, 2), 5, pick(rng, 3, 8)), pick(rng, 1, 1, 2)
    window = {"kernel": kernel, "stride": pick(rng, 1, 2), "groups": groups}
    options = {
        "activation": fused(rng),
        "gain": pick(rng, 1, 4, 900),
        "per_channel": pick(rng, 0, 1),
    }
    return layers.conv(
        rng, (*shape, groups * depth), groups * pick(rng, 3, 4, 10), **window, **options
    )


def vectors(rng, dtype):
    shape = pick(rng, 1, 1, 3), pick(rng, 1, 5, 32, 129)
    return layers.dense(rng, shape, pick(rng, 1, 2, 9, 16), pick(rng, False, True))


def unpadded_quads(rng, dtype):
    sizes, kernel = pick(rng, ((23, 1), (23, 1)), ((1, 12), (1, 9)), ((6, 7), 3), ((9, 2), (7, 1)))
    shape, options = (pick(rng, 1, 2), *sizes, pick(rng, 4, 12, 136)), {"gain": pick(rng, 1, 900)}
    window = {"kernel": kernel, "stride": pick(rng, 1, 2), "padding": "VALID"}
    return layers.depthwise(rng, shape, **window, activation=fused(rng), **options)


def matrices(rng, dtype):
    while (graph := portable.matmul(rng, dtype)).outputs[0].shape[-1] < 4:
        pass
    (node,), scale = graph.nodes, graph.outputs[0].scale * pick(rng, 1, 1, 2**-9)
    output = dataclasses.replace(node.output, quantization=layers.quantization(scale, 7))
    return layers.single(node.kind, node.inputs, output, **node.options)


def binary(*kinds):
    def make(rng, dtype):
        while (graph := broadcast(rng, dtype)).nodes[0].kind not in kinds:
            pass
        return graph

    return make


def by_channel(rng, dtype):
    data, output = (layers.activations(rng, (1, 6, 7, 5), reach=reach) for reach in (3, 6))
    factors = layers.frozen(rng, layers.activations(rng, pick(rng, (5,), (1,))))
    kind, operands = pick(rng, "ADD", "SUB", "MUL"), (data, factors)[:: pick(rng, 1, -1)]
    options = {"pot_scale_int16": False} if kind != "MUL" else {}
    return layers.single(kind, operands, output, fused_activation_function=fused(rng), **options)


def max_pool(rng, dtype):
    shape, kernel = (2, 7, 9, pick(rng, 4, 12)), pick(rng, 2, 3, (1, 2), (4, 1))
    return layers.pool(rng, "MAX_POOL_2D", shape, kernel, pick(rng, 1, 2))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("core", "make", "dtype", "schedule"),
    [
        (THUMB, shallow, "int8", "thumb1_shallow_matrix"),
        (THUMB, conv, "int16", None),
        (THUMB, matrices, "int8", "thumb1_matmul"),
        slow(THUMB, vectors, "int8", "thumb1_stored_pairs"),
        slow(THUMB, dense, "int16", None),
        slow(THUMB, depthwise, "int16", None),
        slow(THUMB, unpadded, "int8", "small_depthwise"),
        slow(THUMB, unpadded_quads, "int8", "small_direct_depthwise"),
        slow(THUMB, binary("ADD", "SUB"), "int8", "thumb1_addition"),
        slow(THUMB, binary("MUL"), "int8", "thumb1_product"),
        slow(THUMB, by_channel, "int8", "channel_tables"),
        slow(THUMB, max_pool, "int8", "row_max_pool"),
        slow(THUMB, portable.softmax, "float32", None),
        slow(THUMB, portable.dequantize, "int8", "tabled_dequantize"),
        slow(THUMB, portable.softmax, "int8", None),
        slow(THUMB, portable.lstm, "int8", None),
        slow(RISC_V, vectors, "int8", "riscv_stored_pairs"),
        slow(RISC_V, conv, "int16", None),
        slow(RISC_V, depthwise, "int16", None),
        slow(RISC_V, unpadded_quads, "int8", "small_direct_depthwise"),
    ],
)
def test_random_points(core, make, dtype, schedule):
    with loader_for(core) as loader:
        check_space(loader, make, dtype, 0, 8, schedule)


@pytest.mark.parametrize(
    ("core", "schedule"), [(THUMB, "thumb1_lookup"), ("cortex-m4f", "dsp_lookup")]
)
def test_tables(core, schedule):
    rng = np.random.default_rng(0)
    table, values = rng.permutation(256) - 128, np.resize(np.arange(-128, 128, dtype="int8"), 275)
    data = layers.activations(rng, values.shape)
    operands = data, layers.constant(table, "int8")
    graph = layers.single("LOOKUP", operands, layers.reshaped(data, data.shape))
    with loader_for(core) as loader:
        (task,) = tasks_of(graph, target := loader.board.target)
        config = next(each for each in task.candidates if each.schedule == schedule)
        library = Library("table", graph, target, [task.call(config, *graph.nodes)])
        ((result,),) = device_outputs(loader, library, [[values]])
    np.testing.assert_array_equal(result, table[values.astype(int) + 128])
