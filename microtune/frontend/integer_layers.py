"""Float nodes between DEQUANTIZE and QUANTIZE become int8 or int16 nodes.

A quantised ONNX model is a float model that rounds its tensors on the way:

    DEQUANTIZE RESHAPE CONV_2D RELU QUANTIZE  ->  RESHAPE CONV_2D RELU, all in integers

A DEQUANTIZE sinks through the nodes that only move elements, and a QUANTIZE rises through those.
Where they meet at a layer, `integer_rules` makes its integer form. A layer that has none stays in
float between the two, which is slower and just as right. `float_layers` names those.
"""

from dataclasses import replace

import numpy as np

from microtune.frontend.integer_rules import integer_form
from microtune.frontend.integer_storage import INTEGER_TYPES, SIGNED_FORMS, Storage, most_steps
from microtune.frontend.integer_weights import (
    WEIGHTED_KINDS,
    Affine,
    identity_layer,
    weighted_layer,
)
from microtune.model.graph import Graph, Node, Quantization, Tensor
from microtune.model.quantization import activation_range

# These give some of the elements of their first operand, or zeros.
_SELECTING = frozenset(
    """BROADCAST_TO GATHER MAX_POOL_2D MIRROR_PAD PAD REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_NEAREST_NEIGHBOR STRIDED_SLICE TRANSPOSE""".split()
)
# These give elements of any of their operands that have the output's type.
_MIXING = frozenset({"CONCATENATION", "MAXIMUM", "MINIMUM", "PADV2"})


def with_integer_layers(graph: Graph) -> Graph:
    return _Conversion(graph).converted()


class _Conversion:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._producers, self._readers = graph, graph.producers(), graph.readers()
        self._nodes: list[Node] = []
        # The signed integer tensor that holds exactly the values of a float or integer one.
        self._exact: dict[Tensor, Tensor] = {}
        self._rounded: dict[tuple[Tensor, Storage], Tensor] = {}
        self._operands: dict[Tensor, Tensor] = {}

    def converted(self) -> Graph:
        for node in self._graph.nodes:
            output = node.output
            if node.kind == "QUANTIZE" and output.dtype in INTEGER_TYPES and output.quantization:
                self._exact[output] = self._quantized(node.inputs[0], Storage.of(output), node)
            elif source := self._exact_source(node):
                self._exact[output] = source
                if output.dtype not in INTEGER_TYPES:
                    kind = "DEQUANTIZE" if output.dtype == "float32" else "QUANTIZE"
                    self._nodes.append(Node(kind, (source,), (output,), {}, node.indices))
            else:
                self._nodes.append(node)
        replacements = {old: new for old, new in self._exact.items() if old.dtype in INTEGER_TYPES}
        replacements |= {  # A float constant's scale has served its purpose.
            tensor: replace(tensor, quantization=None)
            for tensor in self._readers
            if tensor.dtype == "float32" and tensor.quantization
        }
        return replace(
            self._graph,
            outputs=tuple(replacements.get(tensor, tensor) for tensor in self._graph.outputs),
            nodes=tuple(node.substitute(replacements) for node in self._nodes),
        ).pruned()

    def _exact_source(self, node: Node) -> Tensor | None:
        """An integer tensor with the values of the node's output, if there can be one."""
        data, output = node.inputs[0], node.output
        if node.kind == "DEQUANTIZE" and data.dtype in SIGNED_FORMS and data not in self._exact:
            return self._requantized(data, Storage.of(data).signed, node)
        if node.kind == "DEQUANTIZE" or (node.kind == "QUANTIZE" and output.dtype in SIGNED_FORMS):
            return self._exact.get(data, data)
        if node.kind not in _SELECTING | _MIXING or output.quantization != data.quantization:
            return None
        sources = [self._exact[tensor] for tensor in _moved(node) if tensor in self._exact]
        are_alike = len(sources) == len(_moved(node)) and len(set(map(Storage.of, sources))) == 1
        return self._moving(node, sources) if are_alike else None

    def _quantized(self, tensor: Tensor, storage: Storage, cause: Node) -> Tensor:
        if (tensor, storage) not in self._rounded:
            self._rounded[tensor, storage] = self._new_quantized(tensor, storage, cause)
        return self._rounded[tensor, storage]

    def _new_quantized(self, tensor: Tensor, storage: Storage, cause: Node) -> Tensor:
        if tensor.is_constant:
            return storage.holding(tensor)
        if source := self._exact.get(tensor):
            if Storage.of(source) == storage:
                return source
            ratio = source.scale / storage.quantization.scales[0]
            can_overflow = most_steps(source) * 2 * ratio >= 2**31
            return self._requantized(tensor if can_overflow else source, storage, cause)
        node = self._private_producer(tensor)
        risen = self._risen(node, storage, cause) if node else None
        return risen or self._requantized(tensor, storage, cause)

    def _private_producer(self, tensor: Tensor) -> Node | None:
        """Its producer, unless the float values are needed as well."""
        readers = self._readers[tensor]
        is_private = len(readers) == 1 or all(node.kind == "QUANTIZE" for node in readers)
        return (
            self._producers.get(tensor)
            if is_private and tensor not in self._graph.outputs
            else None
        )

    def _risen(self, node: Node, storage: Storage, cause: Node) -> Tensor | None:
        """Replace the float node with integer ones, which give its output already quantised."""
        if node.kind in _SELECTING | _MIXING:
            return self._moving(node, [self._quantized(t, storage, cause) for t in _moved(node)])
        if node.kind in ("RELU", "RELU6"):
            return self._clamped(node, self._quantized(node.inputs[0], storage, cause))
        layer = self._on_integers(node, storage)
        return self._emit_all(integer_form(layer)) or self._with_affine(node, storage)

    def _on_integers(self, node: Node, storage: Storage) -> Node:
        operands = tuple(map(self._operand, node.inputs))
        return replace(node, operands=operands, outputs=(storage.holding(node.output),))

    def _with_affine(self, last: Node, storage: Storage) -> Tensor | None:
        """Factors and offsets join the layer before them, or else make a depthwise one."""
        affine, indices, start = Affine(), set[int](), last.output
        node: Node | None = last
        while node and (step := Affine.of(node)):
            affine, start = affine.after(step), node.inputs[0]
            indices.update(node.indices)
            node = None if start in self._exact else self._private_producer(start)
        if node and node is not last and node.kind in WEIGHTED_KINDS:
            layer = self._on_integers(node, storage)
        elif affine.is_by_channel and (source := self._operand(start)).dtype in INTEGER_TYPES:
            if len(source.shape) != 4:
                channels = source.shape[-1]
                source = self._reshaped(source, (1, 1, source.size // channels, channels), last)
            layer = identity_layer(source, storage.holding(source))
        else:
            return None
        layer = replace(layer, indices=tuple(sorted(indices.union(layer.indices))))
        result = self._emit_all(weighted_layer(layer, affine))
        return result and self._reshaped(result, last.output.shape, last)

    def _operand(self, tensor: Tensor) -> Tensor:
        """A layer's input in integers, or else as it is.

        PyTorch puts no fake quantiser after a ReLU of its own, or after a pool. The first keeps
        whole steps. An average of int8 is kept in int16, with seven more bits.
        """
        if tensor in self._exact:
            return self._exact[tensor]
        if tensor not in self._operands:
            self._operands[tensor] = self._new_operand(tensor) or tensor
        return self._operands[tensor]

    def _new_operand(self, tensor: Tensor) -> Tensor | None:
        node = self._producers.get(tensor)
        if not node or node.kind not in (*_SELECTING, "RELU", "MEAN", "AVERAGE_POOL_2D"):
            return None
        source = self._operand(node.inputs[0])
        if tensor.dtype != "float32" or source.dtype not in INTEGER_TYPES:
            return None
        if node.kind in _SELECTING:
            return self._moving(node, [source])
        if node.kind == "RELU":
            return self._clamped(node, source)
        if source.dtype != "int8":
            return None
        finer = Storage("int16", Quantization((source.scale / 128,), (0,)))
        if node.kind == "AVERAGE_POOL_2D":  # It keeps its input's type.
            source = self._requantized(source, finer, node)
        operands, outputs = (source, *node.inputs[1:]), (finer.holding(tensor),)
        return self._emit_all(integer_form(replace(node, operands=operands, outputs=outputs)))

    def _clamped(self, node: Node, source: Tensor) -> Tensor:
        limits = np.iinfo(source.dtype)
        is_implied = activation_range(node.kind, source) == (limits.min, limits.max)
        return source if is_implied else self._emit(node, [source], Storage.of(source))

    def _moving(self, node: Node, sources: list[Tensor]) -> Tensor:
        if node.kind == "RESHAPE":
            return self._reshaped(sources[0], node.output.shape, node)
        integers = dict(zip(_moved(node), sources, strict=True))
        return self._emit(node, [integers.get(t, t) for t in node.inputs], Storage.of(sources[0]))

    def _reshaped(self, source: Tensor, shape: tuple[int, ...], cause: Node) -> Tensor:
        if source.shape == shape:
            return source
        view = Node("RESHAPE", (), (replace(cause.output, shape=shape),), {}, cause.indices)
        return self._emit(view, [source], Storage.of(source))

    def _requantized(self, source: Tensor, storage: Storage, cause: Node) -> Tensor:
        return self._emit(Node("QUANTIZE", (), (source,), {}, cause.indices), [source], storage)

    def _emit(self, node: Node, operands: list[Tensor], storage: Storage) -> Tensor:
        output = storage.holding(node.output)
        self._nodes.append(replace(node, operands=tuple(operands), outputs=(output,)))
        return output

    def _emit_all(self, nodes: list[Node]) -> Tensor | None:
        self._nodes += nodes
        return nodes[-1].output if nodes else None


def _moved(node: Node) -> list[Tensor]:
    """The operands whose elements reach the output."""
    operands = node.inputs if node.kind in _MIXING else node.inputs[:1]
    return [tensor for tensor in operands if tensor.dtype == node.output.dtype]
