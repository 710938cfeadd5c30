"""LSTM, GRU and RNN, as loops over dense layers and elementwise nodes.

TFLite's own LSTM keeps its state from one run to the next, and these start afresh each time.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder, ints
from microtune.frontend.layers import movement
from microtune.frontend.layers.arithmetic import dense
from microtune.frontend.onnx.call import Call, Converter
from microtune.frontend.onnx.operators.elementwise import hard_sigmoid
from microtune.frontend.scans import State, scan
from microtune.model.graph import Tensor, constant
from microtune.ops.operator import known, require

Activation = Callable[[GraphBuilder, Tensor], Tensor]

_ACTIVATIONS = {"sigmoid": "LOGISTIC", "tanh": "TANH", "relu": "RELU"}


@dataclass(frozen=True)
class _Cell:
    """One direction of a layer. Its state is the hidden one, and then an LSTM's cell state."""

    call: Call
    direction: int
    weights: np.ndarray
    recurrent: np.ndarray
    bias: np.ndarray
    recurrent_bias: np.ndarray
    activations: list[Activation]

    def fed(self, graph: GraphBuilder, row: Tensor, more_bias: np.ndarray) -> Tensor:
        """The input's dense layer, which also adds what it can of the recurrent bias."""
        bias = constant("bias", self.bias + more_bias)
        return dense(graph, row, constant("weights", self.weights), bias)

    def fed_in_two(
        self, graph: GraphBuilder, row: Tensor, more_bias: np.ndarray, first: int
    ) -> list[Tensor]:
        """Two layers save splitting the result. A lone step keeps a single layer, so that existing
        tuning logs still match."""
        if self.call.data.size == row.size:
            sizes = [first, len(self.weights) - first]
            return movement.split(graph, self.fed(graph, row, more_bias), 1, sizes)
        halves = (np.split(x, [first]) for x in (self.weights, self.bias + more_bias))
        return [
            dense(graph, row, constant("weights", weights), constant("bias", bias))
            for weights, bias in zip(*halves, strict=True)
        ]


def _rnn(cell: _Cell, graph: GraphBuilder, row: Tensor, state: State) -> State:
    fed, (activation,) = cell.fed(graph, row, cell.recurrent_bias), cell.activations
    recalled = dense(graph, state[0], constant("recurrent", cell.recurrent))
    return [activation(graph, graph.elementwise("ADD", fed, recalled))]


def _gru(cell: _Cell, graph: GraphBuilder, row: Tensor, state: State) -> State:
    (gate, activation), (hidden,), apply = cell.activations, state, graph.elementwise
    units, bias = cell.recurrent.shape[1], cell.recurrent_bias
    for_gates, for_new = (constant("recurrent", x) for x in np.split(cell.recurrent, [2 * units]))
    new_bias = constant("bias", bias[2 * units :])
    gates_bias = np.where(np.arange(3 * units) < 2 * units, bias, 0)
    fed_gates, fed_new = cell.fed_in_two(graph, row, gates_bias, 2 * units)
    gates = gate(graph, apply("ADD", fed_gates, dense(graph, hidden, for_gates)))
    update, reset = movement.split_columns(graph, gates, 2)
    if cell.call.attributes.get("linear_before_reset", 0):
        recalled = apply("MUL", reset, dense(graph, hidden, for_new, new_bias))
    else:
        recalled = dense(graph, apply("MUL", reset, hidden), for_new, new_bias)
    new = activation(graph, apply("ADD", fed_new, recalled))
    return [apply("ADD", new, apply("MUL", update, apply("SUB", hidden, new)))]


def _lstm(cell: _Cell, graph: GraphBuilder, row: Tensor, state: State) -> State:
    (gate, activation, squash), (hidden, memory) = cell.activations, state
    apply, peepholes = graph.elementwise, cell.call.optional(7)
    is_coupled = cell.call.attributes.get("input_forget", 0)

    def opened(total: Tensor, number: int, memory: Tensor) -> Tensor:
        if peepholes:
            factors = np.split(known(peepholes, "peepholes")[cell.direction], 3)[number]
            total = apply("ADD", total, apply("MUL", memory, constant("peephole", factors)))
        return gate(graph, total)

    fed = cell.fed(graph, row, cell.recurrent_bias)
    totals = apply("ADD", fed, dense(graph, hidden, constant("recurrent", cell.recurrent)))
    admit, emit, forget, new = movement.split_columns(graph, totals, 4)
    admit = opened(admit, 0, memory)
    forget = apply("SUB", 1, admit) if is_coupled else opened(forget, 2, memory)
    kept = apply("MUL", forget, memory)
    memory = apply("ADD", kept, apply("MUL", admit, activation(graph, new)))
    return [apply("MUL", opened(emit, 1, memory), squash(graph, memory)), memory]


def _activations(call: Call, names: list[str]) -> Iterator[Activation]:
    get = call.attributes.get
    alphas, betas = iter(get("activation_alpha", [])), iter(get("activation_beta", []))
    for name in names:
        if name.lower() == "hardsigmoid":
            yield partial(hard_sigmoid, alpha=next(alphas, 0.2), beta=next(betas, 0.5))
        else:
            require(name.lower() in _ACTIVATIONS, f"the activation {name} is not supported")
            yield partial(_activated, _ACTIVATIONS[name.lower()])


def _activated(kind: str, graph: GraphBuilder, data: Tensor) -> Tensor:
    return graph.elementwise(kind, data)


def _clipped(limit: float | None, activation: Activation) -> Activation:
    if limit is None:
        return activation
    return lambda graph, x: activation(
        graph, graph.elementwise("MINIMUM", graph.elementwise("MAXIMUM", x, -limit), limit)
    )


@dataclass(frozen=True)
class _Layer:
    step: Callable[[_Cell, GraphBuilder, Tensor, State], State]
    activations: list[str]  # By default.
    states: int = 1

    def __call__(self, graph: GraphBuilder, call: Call) -> tuple[Tensor, ...]:
        """The outputs are every step's hidden state, and then the last of each state."""
        get = call.attributes.get
        direction = call.attributes.choice("direction", "forward", "reverse", "bidirectional")
        reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        time = call.attributes.choice("layout", 0, 1)  # The axis of the steps.
        steps, batch = call.data.shape[time], call.data.shape[1 - time]
        weights, recurrent = (known(call.tensor(i), "weights") for i in (1, 2))
        count, rows, units = recurrent.shape
        require(get("hidden_size", units) == units, "its `hidden_size` is not its weights'")
        require(count == len(reversals), "its weights do not fit its direction")
        is_whole = set(call.setting(4, "sequence_lens", [steps])) == {steps}
        require(is_whole, "sequences of different lengths are not supported")
        bias = call.optional(3)
        biases = known(bias, "bias") if bias else np.zeros((count, 2 * rows), np.float32)
        activations = list(_activations(call, get("activations", self.activations * count)))
        zeros = constant("zeros", np.zeros((batch, units), np.float32))

        histories, finals, each = [], [], len(self.activations)
        for number, is_reversed in enumerate(reversals):
            own = activations[number * each : (number + 1) * each]
            # The limit does not apply to an LSTM's last activation, that of its cell state.
            own[:2] = (_clipped(get("clip", None), function) for function in own[:2])
            both = np.split(biases[number], 2)
            cell = _Cell(call, number, weights[number], recurrent[number], both[0], both[1], own)
            state = [
                movement.gather(graph, given, ints(number), time) if given else zeros
                for given in map(call.optional, range(5, 5 + self.states))
            ]
            step = partial(self.step, cell)
            history, state = scan(graph, step, call.data, time, state, is_reversed)
            histories.append(history)
            finals.append(state)
        lasts = (movement.stack(graph, states, time) for states in zip(*finals, strict=True))
        every = movement.stack(graph, histories, 1)
        return graph.transpose(every, (2, 0, 1, 3)) if time else every, *lasts


CONVERTERS = {
    "GRU": Converter(_Layer(_gru, ["Sigmoid", "Tanh"])),
    "LSTM": Converter(_Layer(_lstm, ["Sigmoid", "Tanh", "Tanh"], states=2)),
    "RNN": Converter(_Layer(_rnn, ["Tanh"])),
}
