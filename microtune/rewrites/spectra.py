"""A float FFT and its neighbours become one SPECTRUM, which holds only one frame at a time.

GATHER    MUL      PAD     SIGNAL_RFFT    SQUARE SUM    SQRT
frames    window   zeros                  power         magnitude

Any but the transform may be absent, and reshapes may lie between them.
"""

import math
from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.ops.expressions import fused_activation
from microtune.ops.movement import paddings_of
from microtune.ops.operator import axis_of, integers
from microtune.ops.registry import OPERATORS


class _Links:
    """Steps from a node to its neighbours, over views, where nothing else reads what is between."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._readers, self._producers = graph, graph.readers(), graph.producers()

    def _is_private(self, tensor: Tensor) -> bool:
        is_alone = len(self._readers[tensor]) == 1 and tensor not in self._graph.outputs
        return is_alone and not tensor.is_state

    def source(self, tensor: Tensor) -> Tensor:
        """What it is a view of, or itself."""
        while (node := self._writer(tensor)) and OPERATORS[node.kind].is_view:
            tensor = node.inputs[0]
        return tensor

    def _writer(self, tensor: Tensor) -> Node | None:
        node = self._producers.get(tensor) if self._is_private(tensor) else None
        # State may have changed by the time that the joined node runs.
        return node if node and not any(t.is_state for t in node.inputs) else None

    def before(self, node: Node) -> Node | None:
        return self._writer(self.source(node.inputs[0]))

    def after(self, node: Node) -> Node | None:
        while self._is_private(node.output):
            (node,) = self._readers[node.output]
            if not OPERATORS[node.kind].is_view:
                return node
        return None


def _is_square(node: Node) -> bool:
    is_product = node.kind == "MUL" and node.inputs[0] is node.inputs[1]
    return node.kind == "SQUARE" or (is_product and fused_activation(node) == "NONE")


def _power_after(transform: Node, links: _Links) -> list[Node]:
    """The nodes that take its power, and then the root of that, as far as it has them."""
    square = links.after(transform)
    total = square and links.after(square)
    if not square or not _is_square(square) or not total or total.kind != "SUM":
        return []
    pairs = total.inputs[0]
    axes = {axis_of(pairs, axis) for axis in integers(total.inputs[1], "axes")}
    if pairs.shape[-1] != 2 or axes != {len(pairs.shape) - 1}:
        return []
    root = links.after(total)
    return [square, total, root] if root and root.kind == "SQRT" else [square, total]


def _transforms(graph: Graph) -> list[Node]:
    return [n for n in graph.nodes if n.kind == "SIGNAL_RFFT" and n.output.dtype == "float32"]


def without_squared_roots(graph: Graph) -> Graph:
    """Frameworks write a spectrum's power as the square of its magnitude."""
    links, needless = _Links(graph), set[Node]()
    for transform in _transforms(graph):
        for root in _power_after(transform, links)[2:]:
            if (square := links.after(root)) and _is_square(square):
                needless |= {root, square}
    nodes = (
        replace(n, kind="RESHAPE", operands=n.operands[:1], options={}) if n in needless else n
        for n in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def join_spectra(graph: Graph) -> Graph:
    if not _transforms(graph):
        return graph
    graph = without_squared_roots(graph.pruned())
    for transform in _transforms(graph):
        graph = _joined(graph, transform)
    return graph


def _joined(graph: Graph, transform: Node) -> Graph:
    links, parts = _Links(graph), [transform]
    size, window = transform.inputs[0].shape[-1], list[Tensor]()
    if (pad := links.before(transform)) and _appends_zeros(pad, size):
        parts, size = [pad, *parts], pad.inputs[0].shape[-1]
    if (product := links.before(parts[0])) and _is_window(product, size):
        parts = [product, *parts]
        window = [constant("window", np.asarray(product.inputs[1].data).ravel())]
    signal, step = parts[0].inputs[0], size
    shape, frames = signal.shape, 1
    if (gather := links.before(parts[0])) and (framing := _framing(gather, size)):
        parts, signal = [gather, *parts], links.source(gather.inputs[0])
        shape, frames, step = framing
    parts += (after := _power_after(transform, links))

    length, name = transform.options["fft_length"], transform.output.name
    result = {0: "complex", 2: "power", 3: "magnitude"}[len(after)]
    options = {"fft_length": length, "frame_size": size, "frame_step": step, "result": result}
    samples = Tensor(name, shape, "float32")
    spectra = Tensor(name, (*shape[:-1], frames, (length + 2) // (2 if after else 1)), "float32")
    indices = tuple(sorted({index for node in parts for index in node.indices}))
    joined = (
        Node("RESHAPE", (signal,), (samples,), {}, indices),
        Node("SPECTRUM", (samples, *window), (spectra,), options, indices),
    )
    last = Node("RESHAPE", (spectra,), parts[-1].outputs, {}, parts[-1].indices)
    nodes = [last if node is parts[-1] else node for node in graph.nodes]
    place = graph.nodes.index(transform)
    nodes[place:place] = joined
    return replace(graph, nodes=tuple(nodes)).pruned()


def _appends_zeros(node: Node, size: int) -> bool:
    if node.kind != "PAD" or node.optional(2) or node.output.shape[-1:] != (size,):
        return False
    return not np.ravel(paddings_of(node))[:-1].any()


def _is_window(node: Node, size: int) -> bool:
    if node.kind != "MUL" or fused_activation(node) != "NONE" or not node.inputs[1].is_constant:
        return False
    data, window = node.inputs
    return data.shape[-1:] == window.shape[-1:] == (window.size,) == (size,)


def _framing(node: Node, size: int) -> tuple[tuple[int, ...], int, int] | None:
    """If it cuts frames of that size: the signals' shape, the frames in each, and their step."""
    if node.kind != "GATHER" or node.options.get("batch_dims") or not node.inputs[1].is_constant:
        return None
    source, starts = node.inputs[0], np.ravel(np.asarray(node.inputs[1].data))
    axis = axis_of(source, node.options["axis"])
    block = math.prod(source.shape[axis + 1 :])
    if size % block or starts.size % (size // block) or starts.max() >= source.shape[axis]:
        return None
    frames = starts.reshape(-1, size // block)
    step = int(frames[1, 0]) if len(frames) > 1 else frames.shape[1]
    regular = step * np.arange(len(frames))[:, None] + np.arange(frames.shape[1])
    if step < 1 or not np.array_equal(frames, regular):
        return None
    return (*source.shape[:axis], source.shape[axis] * block), len(frames), step * block
