"""LSTM and SVDF. Each expands into dense layers, which are tuned, and the steps between them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tvm import te, tirx

from microtune.model.graph import Node, Quantization, Tensor, constant
from microtune.model.quantization import output_factors, round_half_away
from microtune.ops import tables
from microtune.ops.expressions import (
    cast,
    centred,
    float_call,
    fused_activation,
    int_call,
    is_quantized,
    real,
    scaled,
    stored,
)
from microtune.ops.operator import ACTIVATION_TYPES, Operator, known, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr, Kernel
from microtune.tir.loops import LoopBuilder

_GATE = Quantization((2**-12,), (0,))
UNIT = 2**-15  # The scale of a gate after its activation.
_LONGEST_SEQUENCE = 4096


def _present(operands: Sequence[Tensor | None]) -> list[Tensor]:
    require(all(operands), "it lacks an operand; coupled gates are not supported")
    return [tensor for tensor in operands if tensor]


def _gate_layer(node: Node, data: Tensor, weights: list[Tensor], biases: list[Tensor]) -> Node:
    """One dense layer for all four gates."""

    def stacked(parts: list[Tensor]) -> Tensor:
        require(len({(p.shape, p.dtype) for p in parts}) == 1, "its gates differ in size or type")
        require(not any(part.zero_point for part in parts), "its weights have zero points")
        values = np.concatenate([known(part, "weights") for part in parts])
        return constant(parts[0].name, values, parts[0].quantization)

    matrix = stacked(weights)
    shape = (data.size // matrix.shape[1], matrix.shape[0])
    gates, options = Tensor("gates", shape, "float32"), {}
    if is_quantized(data):
        gates = Tensor("gates", shape, "int16", _GATE)
        factors = [output_factors(data, part, gates)[0] for part in weights]
        options = {"factors": tuple(np.repeat(factors, shape[1] // 4).tolist())}
    operands = (data, matrix, stacked(biases)) if biases else (data, matrix)
    return Node("FULLY_CONNECTED", operands, (gates,), options, node.indices)


def _expand_lstm(node: Node) -> list[Node]:
    operands, (data, *_) = node.operands, node.inputs
    extras = (*operands[9:12], *operands[16:18], *operands[20:])
    require(not any(extras), "peepholes, projection and layer normalisation are not supported")
    hidden, cell = _present(operands[18:20])
    require(hidden.is_state and cell.is_state, "its state tensors are not variables")
    steps, batch = data.shape[:2][:: 1 if node.options["time_major"] else -1]
    units, depth = _present(operands[1:5])[0].shape
    fits = depth == data.shape[2] and _present(operands[5:9])[0].shape == (units, units)
    require(fits and hidden.size == batch * units, "its weights do not fit its input or its state")
    require(steps <= _LONGEST_SEQUENCE, f"its sequence is longer than {_LONGEST_SEQUENCE:,} steps")
    nodes = [_gate_layer(node, data, _present(operands[1:5]), _present(operands[12:16]))]
    recurrent = _gate_layer(node, hidden, _present(operands[5:9]), [])
    for step in range(steps):
        gates = replace(recurrent.output)
        # The step is an operand, so that all the steps share one kernel.
        inputs = (nodes[0].output, gates, cell, constant("step", np.array([step], np.int32)))
        nodes.append(replace(recurrent, outputs=(gates,)))
        nodes.append(
            replace(node, kind="LSTM_STEP", operands=inputs, outputs=(node.output, hidden, cell))
        )
    return nodes


def _float_cell(node: Node, gates: list[Expr], cell: Expr) -> tuple[Expr, Expr]:
    """The new cell state, and the output gate."""
    admit, forget, _, emit = (float_call("mt_logisticf", gate) for gate in gates)
    activation = fused_activation(node)
    require(activation in ("TANH", "NONE"), f"the activation {activation} is not supported")
    cell = forget * cell + admit * (
        float_call("mt_tanhf", gates[2]) if activation == "TANH" else gates[2]
    )
    if (limit := node.options["cell_clip"]) > 0:
        cell = float_call("mt_clampf", cell, real(-limit), real(limit))
    return cell, emit


def cell_limit(node: Node) -> int | None:
    """Where an integer cell is clipped."""
    clip = node.options["cell_clip"]
    return int(min(clip / node.outputs[2].scale, 32767)) if clip > 0 else None


def _integer_cell(node: Node, gates: list[Expr], cell: Expr, table: Expr) -> tuple[Expr, Expr]:
    def narrow(value: Expr) -> Expr:
        return int_call("mt_clamp", value, -32768, 32767)

    require(fused_activation(node) == "TANH", "a quantised cell's activation must be TANH")
    helpers = ("mt_logistic16", "mt_logistic16", "mt_tanh16", "mt_logistic16")
    admit, forget, update, emit = (
        int_call(helper, narrow(gate) * 3, table)
        for helper, gate in zip(helpers, gates, strict=True)
    )
    scale = node.outputs[2].scale
    cell = narrow(
        narrow(scaled(forget * cell, UNIT)) + narrow(scaled(admit * update, UNIT**2 / scale))
    )
    if (limit := cell_limit(node)) is not None:
        cell = int_call("mt_clamp", cell, -limit, limit)
    return cell, emit


def _lstm_step(node: Node, builder: ComputeBuilder) -> Kernel:
    (output, hidden, cell), all_gates = node.outputs, node.inputs[0]
    batch, units = node.inputs[1].shape[0], all_gates.shape[1] // 4
    steps, is_float = all_gates.shape[0] // batch, output.dtype == "float32"
    fits = hidden.size == cell.size == batch * units and output.size == steps * hidden.size
    require(fits and node.inputs[1].shape[1] == 4 * units, "its state does not fit its weights")
    require(
        (hidden.dtype, cell.dtype) == (output.dtype, all_gates.dtype),
        "its state has the wrong type",
    )
    code, dtype = LoopBuilder(), "float32" if is_float else "int32"
    fed, fed_back, cells, step = map(code.tensor, node.inputs)
    outputs, hiddens = code.tensor(output), code.tensor(hidden)
    table = None if is_float else code.constant(tables.sigmoid_steps()).at()
    with code.loop(batch, "n") as n, code.loop(units) as i:
        row = step[0] * batch + n if node.options["time_major"] else n * steps + step[0]
        gates = [
            cast(fed[(4 * row + g) * units + i], dtype)
            + cast(fed_back[(4 * n + g) * units + i], dtype)
            for g in range(4)
        ]
        state = cast(cells[n * units + i], dtype)
        if is_float:
            new_state, emit = _float_cell(node, gates, state)
            result = emit * float_call("mt_tanhf", state)
        else:
            new_state, emit = _integer_cell(node, gates, state, table)
            shift = 12 + round_half_away(math.log2(cell.scale))
            wide = state * (3 << shift) if shift >= 0 else (state * 3 + (1 << -shift - 1)) >> -shift
            result = stored(
                scaled(emit * int_call("mt_tanh16", wide, table), UNIT**2 / hidden.scale), hidden
            )
        code.store(cells, n * units + i, new_state)
        code.store(hiddens, n * units + i, result)  # Reads the state that was just stored.
        code.store(outputs, row * units + i, hiddens[n * units + i])
    return code.finish()


def _expand_svdf(node: Node) -> list[Node]:
    data, weights, times, bias, state = *node.inputs[:3], node.optional(3), node.inputs[-1]
    require(state.is_state, "its state tensor is not a variable")
    batch, (filters, memory) = data.shape[0], times.shape
    require(state.shape == (batch, filters * memory), "its state does not fit its weights")
    require(weights.shape == (filters, data.shape[1]), "its weights do not fit its input")
    features = Tensor("features", (batch, filters), state.dtype)
    if is_quantized(data):
        features = replace(features, quantization=Quantization((state.scale,), (0,)))
    return [
        Node("FULLY_CONNECTED", (data, weights), (features,), {}, node.indices),
        replace(node, kind="SVDF_REMEMBER", operands=(features, state), outputs=(state,)),
        replace(node, kind="SVDF_FILTER", operands=(state, times, bias)),
    ]


def _svdf_remember(node: Node, builder: ComputeBuilder) -> Kernel:
    """Drop each filter's oldest value and append its newest."""
    code, (features, state) = LoopBuilder(), node.inputs
    newest, history, memory = code.tensor(features), code.tensor(state), state.size // features.size
    if memory > 1:
        code.call("mt_move_down", history.at(), history.at(1), state.nbytes - state.item_bytes)
    with code.loop(features.size) as i:
        value = (
            newest[i] if state.dtype == "float32" else cast(newest[i], "int32") + state.zero_point
        )
        code.store(history, (i + 1) * memory - 1, value)
    return code.finish()


def _svdf_filter(node: Node, code: ComputeBuilder) -> te.Tensor:
    (state, times), bias, output = node.inputs[:2], node.optional(2), node.output
    units = times.shape[0] // max(node.options["rank"], 1)
    depth, is_float = times.size // units, not is_quantized(state)
    fits = units * node.options["rank"] == times.shape[0] and (not bias or bias.size == units)
    require(fits and times.dtype == state.dtype, "its rank, bias or types do not fit its weights")
    shape, dtype = (state.size // times.size, units), "float32" if is_float else "int32"
    history, weights = code.read(state, (*shape, depth)), code.read(times, (units, depth))
    biases, k = code.read(bias, (units,)) if bias else None, te.reduce_axis((0, depth), "k")

    def total(n: Expr, unit: Expr) -> Expr:
        value = history[n, unit, k] if is_float else centred(history[n, unit, k], state)
        return te.sum(value * cast(weights[unit, k], dtype), axis=k)

    def result(n: Expr, unit: Expr) -> Expr:
        value = totals[n, unit] + (
            cast(biases[unit], dtype) if biases is not None else tirx.const(0, dtype)
        )
        if is_float:
            return stored(value, output, fused_activation(node))
        # TFLite Micro applies no activation to a quantised SVDF.
        return stored(scaled(value, state.scale * times.scale / output.scale), output)

    totals = code.reduction(shape, total)
    return code.compute(shape, result)


OPERATORS = (
    Operator("UNIDIRECTIONAL_SEQUENCE_LSTM", ACTIVATION_TYPES, expand=_expand_lstm),
    Operator("LSTM_STEP", ("int16", "float32"), _lstm_step, is_internal=True),
    Operator("SVDF", ("int8", "float32"), expand=_expand_svdf),
    Operator("SVDF_REMEMBER", ACTIVATION_TYPES, _svdf_remember, is_internal=True),
    Operator(
        "SVDF_FILTER",
        ACTIVATION_TYPES,
        _svdf_filter,
        macs=lambda node: node.inputs[0].size,
        is_internal=True,
    ),
)
