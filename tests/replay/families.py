"""Every family's code at some fixed points, on cores that have it.

`points.json` lists them for each CPU, as [a layer below, the family, its knobs]. A fourth element
makes the kernel a stage of a chain, with bands of so many rows.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np

from microtune.files import digest
from microtune.kernels import orders
from microtune.kernels.registry import schedules_for
from microtune.kernels.schedule import Bands
from microtune.model.graph import Tensor
from microtune.targets.catalog import TARGETS
from tests.support import formats, layers

POINTS = json.loads(Path(__file__).with_name("points.json").read_text())
_IMAGE, _ROWS = (1, 6, 10, 8), (4, 18)


def _plain(rng, kind, shapes, dtype="int8", *constants, output_dtype=None, reach=8, **options):
    """`shapes` are the operands' and then the output's."""
    operands = [layers.activations(rng, shape, dtype) for shape in shapes[:-1]]
    output = layers.activations(rng, shapes[-1], output_dtype or dtype, reach)
    return layers.single(kind, (*operands, *map(layers.constant, constants)), output, **options)


def _moved(rng, kind, shape, constant, **options):
    data = layers.activations(rng, _IMAGE)
    operands = data, layers.constant(constant)
    return layers.single(kind, operands, layers.reshaped(data, shape), **options)


def _softmax(rng, classes, dtype):
    data = layers.activations(rng, (8, classes), dtype)
    output = layers.activations(rng, data.shape, dtype, 0.5, zero_point=-128)
    return layers.single("SOFTMAX", (data,), output, beta=1.0)


def _banded(rng):
    data, output = (layers.activations(rng, (2, size), "float32") for size in (40, 5))
    weights = layers.constant(np.eye(5, 40) + np.eye(5, 40, 3), "float32")
    return layers.single("FULLY_CONNECTED", (data, weights), output)


def _lookup(rng):
    data, table = layers.activations(rng, _ROWS), layers.constant(np.arange(256) - 128, "int8")
    return layers.single("LOOKUP", (data, table), layers.reshaped(data, _ROWS))


def _by_channel(rng):
    data, factors = layers.activations(rng, _IMAGE), layers.activations(rng, _IMAGE[3:])
    return layers.single(
        "MUL", (data, layers.frozen(rng, factors)), layers.activations(rng, _IMAGE)
    )


def _lstm_step(rng, dtype):
    def tensor(size, dtype, scale, is_state=False):
        quantization = None if dtype == "float32" else layers.quantization(scale)
        return Tensor("tensor", (1, size), dtype, quantization, is_state=is_state)

    wide = "int16" if dtype == "int8" else dtype
    hidden, cell = tensor(6, dtype, 2**-7, True), tensor(6, wide, 2**-11, True)
    operands = (
        tensor(24, wide, 2**-12),
        tensor(24, wide, 2**-12),
        cell,
        Tensor("step", (1,), "int32"),
    )
    options = {"fused_activation_function": "TANH", "cell_clip": 10.0, "time_major": False}
    return layers.single("LSTM_STEP", operands, (tensor(6, dtype, 2**-7), hidden, cell), **options)


def _small(rng, values, **window):
    return formats.with_weights(rng, layers.conv(rng, (1, 6, 10, 16), 12, **window), values)


_RESIZE = {"align_corners": False, "half_pixel_centers": True}
_MATRICES = (2, 5, 7), (2, 7, 6), (2, 5, 6)
LAYERS = {
    "conv": lambda rng: layers.conv(rng, _IMAGE, 10, activation="RELU"),
    "thin": lambda rng: layers.conv(rng, (1, 9, 9, 3), 6, stride=2, activation="RELU6"),
    "pointwise": lambda rng: layers.conv(rng, (1, 4, 7, 20), 16, kernel=1),
    "amplifying": lambda rng: layers.conv(rng, _IMAGE, 8, kernel=1, gain=4000),
    "grouped": lambda rng: layers.conv(rng, _IMAGE, 12, groups=2, dilation=2),
    "dilated": lambda rng: layers.conv(rng, (1, 1, 30, 8), 8, kernel=(1, 3), dilation=5),
    "dense": lambda rng: layers.dense(rng, (1, 70), 9),
    "depthwise": lambda rng: layers.depthwise(rng, (1, 6, 9, 10), activation="RELU"),
    "unpadded": lambda rng: layers.depthwise(rng, _IMAGE, padding="VALID"),
    "4-bit": lambda rng: _small(rng, formats.four_bit),
    "palette": lambda rng: _small(rng, formats.palette),
    "pruned": lambda rng: _small(rng, formats.pruned),
    "half pruned": lambda rng: _small(rng, formats.half_pruned, dilation=4),
    "pruned dense": lambda rng: formats.with_weights(
        rng, layers.dense(rng, (1, 300), 9), formats.pruned
    ),
    "int16 conv": lambda rng: layers.conv(rng, _IMAGE, 8, dtype="int16"),
    "int16 depthwise": lambda rng: layers.depthwise(rng, _IMAGE, dtype="int16"),
    "float conv": lambda rng: layers.conv(rng, _IMAGE, 10, dtype="float32", activation="RELU6"),
    "float depthwise": lambda rng: layers.depthwise(
        rng, _IMAGE, dtype="float32", activation="RELU"
    ),
    "add": lambda rng: layers.add(rng, _ROWS, activation="RELU"),
    "float add": lambda rng: layers.add(rng, _ROWS, _ROWS[1:], "float32", "RELU"),
    "multiply": lambda rng: _plain(rng, "MUL", (_ROWS, _ROWS[1:], _ROWS)),
    "difference": lambda rng: _plain(rng, "SQUARED_DIFFERENCE", [_ROWS] * 3, reach=30),
    "tanh": lambda rng: _plain(rng, "TANH", [_ROWS] * 2, "float32"),
    "maximum": lambda rng: _plain(rng, "MAXIMUM", [_ROWS] * 3, "float32"),
    "prelu": lambda rng: _plain(rng, "PRELU", (_ROWS, _ROWS[1:], _ROWS)),
    "int16 tanh": lambda rng: _plain(rng, "TANH", [_ROWS] * 2, "int16", reach=1),
    "banded": _banded,
    "lookup": _lookup,
    "by channel": _by_channel,
    "quantize": lambda rng: _plain(rng, "QUANTIZE", [_ROWS] * 2, "float32", output_dtype="int8"),
    "dequantize": lambda rng: _plain(rng, "DEQUANTIZE", [_ROWS] * 2, output_dtype="float32"),
    "max pool": lambda rng: layers.pool(rng, "MAX_POOL_2D", _IMAGE),
    "float max pool": lambda rng: layers.pool(rng, "MAX_POOL_2D", _IMAGE, 3, 2, "SAME", "float32"),
    "average pool": lambda rng: layers.pool(rng, "AVERAGE_POOL_2D", (1, 6, 6, 10), 3),
    "image mean": lambda rng: _plain(rng, "MEAN", (_IMAGE, (1, 8)), "int8", [1, 2]),
    "row mean": lambda rng: _plain(rng, "MEAN", (_ROWS, (4,)), "int8", [1]),
    "softmax": lambda rng: _softmax(rng, 10, "int8"),
    "int16 softmax": lambda rng: _plain(rng, "SOFTMAX", [_ROWS] * 2, "int16", reach=1, beta=1.0),
    "log softmax": lambda rng: _plain(rng, "LOG_SOFTMAX", [_ROWS] * 2),
    "norm": lambda rng: _plain(rng, "L2_NORMALIZATION", [_ROWS] * 2),
    "int16 multiply": lambda rng: _plain(rng, "MUL", (_ROWS, _ROWS[1:], _ROWS), "int16"),
    "int16 difference": lambda rng: _plain(rng, "SQUARED_DIFFERENCE", [_ROWS] * 3, "int16"),
    "int16 matmul": lambda rng: _plain(rng, "BATCH_MATMUL", _MATRICES, "int16", reach=40),
    "pair softmax": lambda rng: _softmax(rng, 2, "int8"),
    "float softmax": lambda rng: _softmax(rng, 10, "float32"),
    "matmul": lambda rng: _plain(rng, "BATCH_MATMUL", _MATRICES, reach=40),
    "deep matmul": lambda rng: _plain(rng, "BATCH_MATMUL", ((3, 20), (20, 6), (3, 6)), reach=40),
    "time filter": lambda rng: _plain(rng, "SVDF_FILTER", ((1, 48), (6, 8), (1, 6)), rank=1),
    "float matmul": lambda rng: _plain(rng, "BATCH_MATMUL", _MATRICES, "float32"),
    "lstm": lambda rng: _lstm_step(rng, "int8"),
    "float lstm": lambda rng: _lstm_step(rng, "float32"),
    "nearest": lambda rng: _moved(rng, "RESIZE_NEAREST_NEIGHBOR", (1, 9, 9, 8), [9, 9], **_RESIZE),
    "bilinear": lambda rng: _moved(rng, "RESIZE_BILINEAR", (1, 9, 9, 8), [9, 9], **_RESIZE),
    "tile": lambda rng: _moved(rng, "TILE", (1, 12, 20, 8), [1, 2, 2, 1]),
    "pad": lambda rng: _moved(rng, "PAD", (1, 7, 13, 8), [[0, 0], [1, 0], [1, 2], [0, 0]]),
    "transpose": lambda rng: _moved(rng, "TRANSPOSE", (1, 8, 6, 10), [0, 3, 1, 2]),
}


@cache
def layer(name):
    (node,) = LAYERS[name](np.random.default_rng(0)).nodes
    return node


def _text(kernel):
    constants = "".join(digest(values.tobytes().hex()) for values in kernel.constants)
    routines = (routine.source + routine.without_fpu for routine in kernel.routines)
    overlaps = list(kernel.overlaps.values())
    return "\n".join([f"/* {constants} {overlaps} */", kernel.lowered.body, *routines])


def kernels(cpu):
    for number, (name, family, knobs, *rows) in enumerate(POINTS[cpu]):
        bands = Bands(*rows, multiple=2) if rows else None
        found = schedules_for(layer(name), TARGETS[cpu], bands)
        (schedule,) = (each for tier in found for each in tier if each.name == family)
        assert orders.accepts(schedule, knobs), (name, family, knobs)
        yield f"{number:02}-{family}", _text(orders.build(schedule, knobs))
