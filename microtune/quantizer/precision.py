"""The type in which each node computes: the one asked for, if TFLite Micro has that kernel."""

from collections.abc import Mapping

from microtune.model.bands import is_banded
from microtune.model.graph import Graph, Node, Tensor
from microtune.quantizer import rules
from microtune.quantizer.floats import kept_in_float
from microtune.quantizer.loops import carried

FLOAT = "float32"
WIDTHS = ("int8", "int16", FLOAT)  # From the narrowest.

Part = Node | Tensor  # The tensors are the model's float inputs, outputs and state.
Types = Mapping[Part, str]


class Precision:
    """`base` is the type of whatever nothing is said about."""

    def __init__(self, graph: Graph, base: str) -> None:
        self._graph, self._base, self._kept = graph, base, kept_in_float(graph)

    def types(self, wishes: Types, pins: Types) -> dict[Part, str]:
        """The search has `wishes`, and the user `pins`. A wide pin needs only a kernel."""
        graph, base, asked = self._graph, self._base, {**wishes, **pins}
        written = {
            tensor: FLOAT if tensor in self._kept else asked.get(tensor, base)
            for tensor in (*graph.inputs, *graph.state)
            if tensor.dtype == FLOAT
        }
        types = dict[Part, str](written.items())
        for node in graph.nodes:
            if node.kind == rules.LOOP_END:
                types[node] = base
                written |= {final: written[v] for v, _, final in carried(node) if v in written}
                continue
            is_pinned = pins.get(node, base) != base
            types[node] = dtype = self._type(node, asked.get(node, base), is_pinned, written)
            written |= {tensor: dtype for tensor in node.outputs if tensor.dtype == FLOAT}
        is_plain = all(dtype == base for dtype in asked.values())
        for tensor in graph.outputs:
            if tensor.dtype == FLOAT:
                types[tensor] = base if is_plain and tensor not in self._kept else written[tensor]
        return types

    def is_free(self, part: Part) -> bool:
        """Whether a wish can change its type."""
        if isinstance(part, Tensor):
            return part.dtype == FLOAT and part not in self._kept
        is_led = part.kind in rules.VARIABLES or _follows_its_input(part)
        return has_kernel(part, self._base) and not is_led and not self.is_ruined(part)

    def _type(self, node: Node, dtype: str, is_pinned: bool, written: Mapping[Tensor, str]) -> str:
        if node.kind in rules.VARIABLES:
            state = node.inputs[0] if node.kind == "READ_VARIABLE" else node.output
            return written.get(state, FLOAT)
        given = {written[tensor] for tensor in _variables(node)}
        if _follows_its_input(node) and not is_pinned:
            (dtype,) = given
        if not has_kernel(node, dtype):
            return FLOAT
        if is_pinned or (is_layer(node) and not self.is_ruined(node)):
            return dtype
        # What is in float already stays so until a layer gains from integers.
        return FLOAT if given == {FLOAT} or self.is_ruined(node) else dtype

    def is_ruined(self, node: Node) -> bool:
        """Whether `floats` knows, without a trial, that rounding would ruin it."""
        is_filter_bank = node.kind == "FULLY_CONNECTED" and is_banded(node.inputs[1])
        return node.output in self._kept and (is_filter_bank or not is_layer(node))


def is_layer(node: Node) -> bool:
    """Whether it sums products, which is where integers save the most."""
    return node.kind in rules.WEIGHTED or node.kind == "BATCH_MATMUL"


def has_kernel(node: Node, dtype: str) -> bool:
    """Whether TFLite Micro can run this float node in that integer type."""
    floats = [tensor for tensor in node.inputs if tensor.dtype == FLOAT]
    if not floats or node.kind not in rules.IN_INTEGERS.get(dtype, ()):
        return False
    if node.kind in rules.WEIGHTED:
        data = node.inputs[2 if node.kind == "TRANSPOSE_CONV" else 0]
        return all(tensor is data or tensor.data is not None for tensor in floats)
    return node.kind != "PRELU" or node.inputs[1].is_constant


def _variables(node: Node) -> set[Tensor]:
    """A buffer keeps its type whatever is put in it, or all of it would be converted."""
    is_update = node.kind == "DYNAMIC_UPDATE_SLICE" and not node.inputs[0].is_constant
    inputs = node.inputs[:1] if is_update else node.inputs
    return {tensor for tensor in inputs if tensor.dtype == FLOAT and not tensor.is_constant}


def _follows_its_input(node: Node) -> bool:
    return node.kind in rules.MOVING and len(_variables(node)) == 1
