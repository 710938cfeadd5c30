"""A converted graph, run in float with every tensor and weight rounded as its type would be.

Building the integer code takes seconds, and a search tries hundreds of graphs. This builds nothing
for a new choice of types or scales. It leaves out the error inside integer kernels, such as that of
a table, so `checking` has the last word.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack
from functools import partial

import numpy as np

from microtune.frontend.checking import checked
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.quantization import real_values
from microtune.quantizer import rules
from microtune.quantizer.batches import Batch
from microtune.quantizer.conversion import Conversion
from microtune.quantizer.float_kernels import FloatKernel, FloatKernels
from microtune.quantizer.loops import Loop, carried, loops_of
from microtune.quantizer.precision import FLOAT
from microtune.quantizer.scales import Range
from microtune.samples.values import dequantized, quantized
from microtune.verify.reference import Reference

Values = dict[Tensor, np.ndarray]  # With a row for each sample.
_Step = Callable[[Values], None]


class Simulator(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._kernels = FloatKernels(self)

    def run(
        self,
        model: Conversion | Graph,
        batches: Iterable[Batch],
        tensors: Sequence[Tensor],
        limits: Mapping[Tensor, Range] | None = None,
    ) -> Iterator[tuple[Batch, list[np.ndarray]]]:
        """The real values of these tensors, for each batch. State carries on from first to last.

        A float graph runs as it is, but that the tensors in `limits` are clipped.
        """
        if isinstance(model, Graph):
            model = Conversion(model, model, {node: node for node in model.nodes})
        graph, limits = model.graph, limits or {}
        whole = [node for node in graph.nodes if node.kind in rules.RECURRENT]
        kernels = self._kernels.of(
            [n for n in model.sources.values() if n.kind not in (*rules.RECURRENT, rules.LOOP_END)]
        )
        with ExitStack() as builds:
            exact = {node: _Exact(node, builds) for node in whole}
            loops, by_node = loops_of(graph), dict[Node, list[_Step]]()
            for node in graph.nodes:
                if loop := loops.get(node):
                    turn = _clips((variable for variable, _, _ in carried(node)), limits)
                    turn += [step for each in loop.nodes for step in by_node.pop(each)]
                    own: _Step = partial(_go_round, loop, turn, {*loop.changing} & {*tensors})
                else:
                    own = exact.get(node) or _rounding_step(node, model.sources.get(node), kernels)
                by_node[node] = [own, *_clips(node.outputs, limits)]
            steps = _clips(graph.inputs, limits) + list(itertools.chain(*by_node.values()))
            values = {t: _real(t)[None] for t in graph.state}
            # Where a variable is fed back, each sample has to wait for the one before it.
            is_fed_back = any(node.kind in rules.VARIABLES for node in graph.nodes)
            for batch in batches:
                count = len(batch.numbers)
                rows = [slice(i, i + 1) for i in range(count)] if is_fed_back else [slice(count)]
                found = []
                for row in rows:
                    ends = zip(model.source.inputs, graph.inputs, batch.inputs, strict=True)
                    values |= {new: _rounded(given[row], old, new) for old, new, given in ends}
                    with np.errstate(all="ignore"):
                        for step in steps:
                            step(values)
                    size = row.stop - (row.start or 0)
                    found.append([_rows(values[tensor], size) for tensor in tensors])
                yield batch, [np.concatenate(each) for each in zip(*found, strict=True)]


def _rows(values: np.ndarray, count: int) -> np.ndarray:
    return values if len(values) == count else np.repeat(values, count, axis=0)


def _real(tensor: Tensor) -> np.ndarray:
    return (
        real_values(tensor).astype(np.float32) if tensor.quantization else np.asarray(tensor.data)
    )


def _rounded(values: np.ndarray, source: Tensor, tensor: Tensor) -> np.ndarray:
    """What was in integers before the conversion keeps its stored values."""
    if source.dtype != FLOAT or not tensor.quantization:
        return values
    half, scale = 2 ** (8 * tensor.item_bytes - 1), np.float32(tensor.scale)
    steps = np.rint(values / scale)
    np.maximum(steps, -half - tensor.zero_point, out=steps)
    np.minimum(steps, half - 1 - tensor.zero_point, out=steps)
    return np.multiply(steps, scale, out=steps)


def _go_round(loop: Loop, turn: Sequence[_Step], watched: Set[Tensor], values: Values) -> None:
    """A tensor that is watched is left with all its turns, along a second axis."""
    ends, seen = list(carried(loop.end)), {tensor: list[np.ndarray]() for tensor in watched}
    for _ in range(loop.turns):
        for step in turn:
            step(values)
        for tensor, turns in seen.items():
            turns.append(values[tensor])
        values |= {variable: values[result] for variable, result, _ in ends}
    values |= {final: values[variable] for variable, _, final in ends}
    values |= {tensor: np.stack(np.broadcast_arrays(*turns), 1) for tensor, turns in seen.items()}


def _clips(tensors: Iterable[Tensor], limits: Mapping[Tensor, Range]) -> list[_Step]:
    return [partial(_clip, tensor, limits[tensor]) for tensor in tensors if tensor in limits]


def _clip(tensor: Tensor, limits: Range, values: Values) -> None:
    values[tensor] = values[tensor].clip(*limits)


def _rounding_step(node: Node, source: Node | None, kernels: Mapping[Node, FloatKernel]) -> _Step:
    """A node with no source is a QUANTIZE or a DEQUANTIZE that the conversion added."""
    if source is None:
        real = Tensor("real", node.output.shape, FLOAT)
        return lambda values: values.update(
            {node.output: _rounded(values[node.inputs[0]], real, node.output)}
        )
    kernel = kernels[source]
    constants = {
        new: (_real(new) if old.dtype == FLOAT else np.asarray(new.data))[None]
        for old, new in zip(source.inputs, node.inputs, strict=True)
        if new.is_constant
    }
    is_copy = node.kind in rules.MOVING and all(
        t.dtype != FLOAT or not t.is_constant for t in source.inputs
    )
    inputs, outputs = node.inputs, list(zip(source.outputs, node.outputs, strict=True))

    def step(values: Values) -> None:
        results = kernel([constants[t] if t in constants else values[t] for t in inputs])
        for (old, new), result in zip(outputs, results, strict=True):
            values[new] = result if is_copy else _rounded(result, old, new)

    return step


class _Exact:
    """An LSTM or an SVDF has many roundings inside, so its own code is built and run."""

    def __init__(self, node: Node, builds: ExitStack) -> None:
        self._input, self._is_first = node.inputs[0], True
        self._tensors = [node.output, *(t for t in node.inputs if t.is_state)]
        graph = checked(Graph((self._input,), (node.output,), (node,)))
        self._reference = builds.enter_context(Reference(graph, self._tensors))

    def __call__(self, values: Values) -> None:
        samples = [[row] for row in quantized(values[self._input], self._input)[0]]
        runs, self._is_first = self._reference.values(samples, self._is_first), False
        for tensor in self._tensors:
            stored = np.stack([run[tensor] for run in runs])
            values[tensor] = dequantized(stored, tensor).astype(np.float32)
