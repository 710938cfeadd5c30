"""A portable float graph, rebuilt in integers.

Each float tensor becomes one or more versions of itself: the one that its producer writes, and any
that a reader needs in another form, which a QUANTIZE or a DEQUANTIZE then makes. An operator that
stays in float thus runs between a DEQUANTIZE and a QUANTIZE.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from microtune.model.graph import Graph, Node, Quantization, Tensor
from microtune.quantizer import rules
from microtune.quantizer.loops import carried
from microtune.quantizer.precision import FLOAT
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.scales import for_range, range_of, stored, symmetric, weights_and_bias

_CELL_HEADROOM = 4  # Calibration sees an LSTM's cell only at the end of each sequence.

_Form = tuple[str, Quantization | None]
_REAL: _Form = FLOAT, None


@dataclass(frozen=True)
class Conversion:
    source: Graph
    graph: Graph
    sources: Mapping[Node, Node]  # Of each node, but for those that only change a tensor's form.


def converted(recipe: Recipe) -> Conversion:
    return _Converter(recipe).conversion()


class _Converter:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._scales = {dtype: recipe.scales(dtype) for dtype in {*recipe.types.values()} - {FLOAT}}
        self._nodes: list[Node] = []
        self._versions: dict[Tensor, dict[_Form, Tensor]] = {}  # The first was written.

    def conversion(self) -> Conversion:
        source, types, sources = self._recipe.graph, self._recipe.types, {}
        inputs = tuple(self._written(t, self._own(t, types.get(t, FLOAT))) for t in source.inputs)
        for node in source.nodes:
            if node.kind == rules.LOOP_END:
                new = self._loop_end(node)
            elif types[node] == FLOAT:
                new = self._float(node)
            else:
                new = self._integer(node, types[node])
            self._nodes.append(new)
            sources[new] = node
        outputs = tuple(self._any_scale(t, types.get(t, FLOAT)) for t in source.outputs)
        graph = Graph(inputs, outputs, tuple(self._nodes), output_names=source.output_names)
        return Conversion(source, graph.pruned(), sources)

    def _own(self, tensor: Tensor, dtype: str) -> _Form:
        """The form that calibration gives it in that type."""
        return _REAL if dtype == FLOAT else (dtype, self._scales[dtype].get(tensor))

    def _written(self, tensor: Tensor, form: _Form) -> Tensor:
        """The version that a node writes, or the caller does."""
        if tensor.dtype != FLOAT:
            return tensor
        versions, (dtype, scale) = self._versions.setdefault(tensor, {}), form
        if form not in versions:
            versions[form] = stored(tensor, dtype, scale) if scale else tensor
        return versions[form]

    def _version(self, tensor: Tensor, form: _Form) -> Tensor:
        if tensor.dtype != FLOAT or tensor.data is not None:
            return self._written(tensor, form)
        if form not in self._versions[tensor]:
            first, target = next(iter(self._versions[tensor].values())), self._written(tensor, form)
            kind = "DEQUANTIZE" if form == _REAL else "QUANTIZE"
            self._nodes.append(Node(kind, (first,), (target,)))
        return self._versions[tensor][form]

    def _any_scale(self, tensor: Tensor, dtype: str) -> Tensor:
        """A version in that type: the one that was written, if it will do."""
        if tensor.dtype != FLOAT or dtype == FLOAT:
            return self._version(tensor, _REAL)
        if tensor.data is not None:
            return self._version(tensor, (dtype, for_range(range_of(tensor.data), dtype)))
        first = next(iter(self._versions[tensor]))
        return self._version(tensor, first if first[0] == dtype else self._own(tensor, dtype))

    def _loop_end(self, node: Node) -> Node:
        """A variable's next value and its final one take the form that it has."""
        columns = []
        for variable, result, final in carried(node):
            form = next(iter(self._versions.get(variable, [_REAL])))
            own = self._version(result, form), self._written(variable, form)
            columns.append((*own, self._written(final, form)))
        results, variables, finals = zip(*columns, strict=True)
        return replace(node, operands=results + variables, outputs=finals)

    def _float(self, node: Node) -> Node:
        return replace(
            node,
            operands=tuple(tensor and self._version(tensor, _REAL) for tensor in node.operands),
            outputs=tuple(self._written(tensor, _REAL) for tensor in node.outputs),
        )

    def _integer(self, node: Node, dtype: str) -> Node:
        operands: list[Tensor | None]
        if node.kind in rules.LAYERS:
            operands = self._layer(node, dtype)
        elif node.kind == rules.LSTM:
            operands = self._lstm(node, dtype)
        elif node.kind == "SVDF":
            operands = self._svdf(node)
        elif node.kind in rules.KEEP_SCALE:
            shared = self._own(node.output, dtype)
            operands = [tensor and self._version(tensor, shared) for tensor in node.operands]
        elif node.kind == "PRELU":
            operands = [self._any_scale(node.inputs[0], dtype), symmetric(node.inputs[1])]
        else:
            operands = [tensor and self._any_scale(tensor, dtype) for tensor in node.operands]
        fixed = rules.FIXED_OUTPUTS[dtype].get(node.kind)
        outputs = (
            self._written(tensor, (dtype, fixed) if fixed else self._own(tensor, dtype))
            for tensor in node.outputs
        )
        return replace(node, operands=tuple(operands), outputs=tuple(outputs))

    def _layer(self, node: Node, dtype: str) -> list[Tensor | None]:
        position, axis = rules.LAYERS[node.kind]
        operands = list(node.operands)
        operands[position] = data = self._any_scale(node.inputs[position], dtype)
        bias = self._recipe.biases.get(node, node.inputs[-1])
        if (nibbles := self._recipe.nibbles.get(node)) and nibbles.quantization:
            steps = nibbles.quantization.scales
            pair = weights_and_bias(nibbles, bias, data, axis if len(steps) > 1 else None, steps)
        else:
            pair = weights_and_bias(node.inputs[1], bias, data, axis)
        operands[1], operands[-1] = pair
        return operands

    def _lstm(self, node: Node, dtype: str) -> list[Tensor | None]:
        """Operands 1 to 4 are the gates' weights, 5 to 8 their recurrent ones, 12 to 15 biases."""
        operands, given = list(node.operands), node.inputs
        operands[0] = data = self._any_scale(given[0], dtype)
        for gate in range(4):
            operands[1 + gate], operands[12 + gate] = weights_and_bias(
                given[1 + gate], given[9 + gate], data, None
            )
            operands[5 + gate] = symmetric(given[5 + gate])
        hidden, cell = given[-2:]
        reach = _CELL_HEADROOM * max(*map(abs, self._recipe.extents[cell].range), 2)
        reach = min(reach, node.options["cell_clip"] or reach)
        scale = Quantization((2.0 ** (math.ceil(math.log2(reach)) - 15),), (0,))
        operands[18] = stored(hidden, dtype, self._scales[dtype][hidden])
        operands[19] = stored(cell, "int16", scale)
        return operands

    def _svdf(self, node: Node) -> list[Tensor | None]:
        (data, weights, times), bias, state = node.inputs[:3], node.optional(3), node.inputs[-1]
        # Its sums of products have 32 bits, so the state leaves as many free as they need.
        low, high = (
            end * 2 * math.sqrt(times.shape[1]) for end in self._recipe.extents[state].range
        )
        state = stored(state, "int16", for_range((low, high), "int16"))
        times = symmetric(times, "int16")
        bias = bias and stored(bias, "int32", Quantization((state.scale * times.scale,), (0,)))
        return [self._any_scale(data, "int8"), symmetric(weights), times, bias, state]
