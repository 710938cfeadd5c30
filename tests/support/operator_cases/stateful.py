"""Cases for the operators that keep state from one run to the next."""

import dataclasses
import math

import numpy as np

from microtune.model.graph import Graph, Node, Quantization, Tensor
from tests.support.layers import activations, constant, frozen, quantization, reshaped, single
from tests.support.operator_cases.drawing import (
    case,
    pick,
    random_shape,
)


@case("READ_VARIABLE", "ASSIGN_VARIABLE")
def _variable(rng, kind, dtype):
    """Each run gives back the input of the one before."""
    data = activations(rng, random_shape(rng), dtype)
    state, output = (
        dataclasses.replace(frozen(rng, data), is_state=True),
        reshaped(data, data.shape),
    )
    nodes = Node("READ_VARIABLE", (state,), (output,)), Node("ASSIGN_VARIABLE", (data,), (state,))
    return Graph((data,), (output,), nodes)


@case("CIRCULAR_BUFFER")
def _circular(rng, kind, dtype):
    row = activations(rng, (1, 1, *random_shape(rng, 2)), dtype)
    return single(kind, (row,), reshaped(row, (1, 3, *row.shape[2:])), cycles_max=1)


def _state(like):
    return dataclasses.replace(
        like, data=np.full(like.shape, like.zero_point, like.dtype), is_state=True
    )


def _weights(rng, shape, dtype):
    if dtype == "float32":
        return constant(rng.normal(0, 1 / math.sqrt(shape[-1]), shape), dtype)
    return frozen(rng, activations(rng, shape, dtype, rng.uniform(1, 2) / math.sqrt(shape[-1]), 0))


def _bias(rng, size, data, weights):
    if data.dtype == "float32":
        return constant(rng.normal(0, 1, size), "float32")
    scale = data.scale * weights.scale
    dtype = "int64" if (data.dtype, weights.dtype) == ("int16", "int8") else "int32"
    return constant(rng.normal(0, 0.5, size) / scale, dtype, quantization(scale))


@case("UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(rng, kind, dtype):
    return lstm(rng, dtype, pick(rng, 1, 2), *random_shape(rng, 3, 6))


def lstm(rng, dtype, batch, steps, depth, units):
    time_major, narrow = bool(rng.integers(2)), "float32" if dtype == "float32" else "int8"
    outer = (steps, batch) if time_major else (batch, steps)
    data, output = (
        activations(rng, (*outer, depth), dtype),
        activations(rng, (*outer, units), dtype, 1.1),
    )
    cell = Tensor("cell", (batch, units), "float32")
    if dtype != "float32":
        cell = Tensor(
            "cell", cell.shape, "int16", Quantization((2.0 ** -pick(rng, 11, 12, 13),), (0,))
        )
    forward = [_weights(rng, (units, depth), narrow) for _ in range(4)]
    back = [_weights(rng, (units, units), narrow) for _ in range(4)]
    biases = [_bias(rng, units, data, weights) for weights in forward]
    states = _state(reshaped(output, cell.shape)), _state(cell)
    operands = (data, *forward, *back, *[None] * 3, *biases, None, None, *states, *[None] * 4)
    options = {"fused_activation_function": "TANH", "cell_clip": pick(rng, 0.0, 0.8, 10.0)}
    return single(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", operands, output, time_major=time_major, **options
    )


@case("SVDF")
def _svdf(rng, kind, dtype):
    batch, rank, (depth, units, memory) = pick(rng, 1, 2), pick(rng, 1, 2), random_shape(rng, 3, 9)
    return svdf(rng, dtype, batch, rank, depth, units, memory)


def svdf(rng, dtype, batch, rank, depth, units, memory):
    data, kept = (
        activations(rng, (batch, depth), dtype),
        dtype if dtype == "float32" else pick(rng, "int8", "int16"),
    )
    state = _state(activations(rng, (batch, units * rank * memory), kept, 40))
    times = _weights(rng, (units * rank, memory), kept)
    operands = (
        data,
        _weights(rng, (units * rank, depth), dtype),
        times,
        _bias(rng, units, state, times),
        state,
    )
    output = activations(rng, (batch, units), dtype, 5)
    return single("SVDF", operands, output, rank=rank, fused_activation_function="RELU")
