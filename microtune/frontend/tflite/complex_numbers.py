"""RFFT2D and the operators that read its result, with each complex number as a pair of floats.

Nothing writes the file's own complex tensor, so any other use of it is refused for its type.
"""

from collections.abc import Callable
from dataclasses import replace

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import fourier, movement
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.frontend.tflite.schema import OPAQUE
from microtune.model.graph import Node, Tensor
from microtune.ops.operator import integers, require

_VIEWS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def _part(number: int) -> Callable[[GraphBuilder, Tensor], Tensor]:
    return lambda graph, pairs: movement.sliced(
        graph, pairs, {len(pairs.shape) - 1: slice(number, number + 1)}
    )


_TO_REALS = {"COMPLEX_ABS": fourier.magnitude, "REAL": _part(0), "IMAG": _part(1)}
KINDS = ("RFFT2D", *_TO_REALS)


class ComplexNumbers:
    def __init__(self) -> None:
        self._pairs: dict[Tensor, Tensor] = {}

    def takes(self, node: Node) -> bool:
        is_view = node.kind in _VIEWS and not self._pairs.keys().isdisjoint(node.inputs[:1])
        return node.kind in KINDS or is_view

    def restated(self, node: Node) -> tuple[list[Node], Tensor]:
        """Nodes on floats, and what stands for the output."""
        graph, data, (output,) = GraphBuilder(), node.inputs[0], node.outputs
        graph.index, graph.name = node.indices[0], output.name
        wanted = "float32" if node.kind in _TO_REALS else OPAQUE
        require(output.dtype == wanted, "it takes only float32 and complex64")
        if node.kind == "RFFT2D":
            pairs = _transform(graph, node)
        else:
            require(data in self._pairs, "its complex input must come from RFFT2D")
            pairs = self._pairs[data]
        if node.kind in _TO_REALS:
            output = replace(output, shape=pairs.shape[:-1])
            graph.append(Node("RESHAPE", (_TO_REALS[node.kind](graph, pairs),), (output,)))
            return graph.nodes, output
        shape = CONTRACTS[node.kind].shapes(node)[0] if node.kind in _VIEWS else pairs.shape[:-1]
        output = replace(output, shape=tuple(map(int, shape)))
        self._pairs[output] = graph.reshape(pairs, (*output.shape, 2))
        return graph.nodes, output


def _transform(graph: GraphBuilder, node: Node) -> Tensor:
    data, lengths = node.inputs
    require(data.dtype == "float32" and len(data.shape) > 1, "it takes a matrix of float32")
    height, width = integers(lengths, "lengths")
    require(min(height, width) > 0, "its lengths must be positive")
    axis = len(data.shape) - 2
    rows = movement.sliced(graph, data, {axis: slice(height)})
    spectra = fourier.transform(graph, graph.reshape(rows, (*rows.shape, 1)), width, is_half=True)
    if height == 1:
        return spectra
    swap = (*range(axis), axis + 1, axis, axis + 2)
    columns = fourier.transform(graph, graph.transpose(spectra, swap), height, is_half=False)
    return graph.transpose(columns, swap)
