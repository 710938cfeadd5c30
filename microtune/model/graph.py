"""The graph that every importer produces and every later stage reads."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from microtune.model.stream import Stream

Classes = tuple[str, ...] | tuple[int, ...]


@dataclass(frozen=True)
class Quantization:
    """real = scale * (stored - zero_point), for the whole tensor or along `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    def __post_init__(self) -> None:
        # TFLite holds scales in single precision, and exact arithmetic starts from those values.
        object.__setattr__(self, "scales", tuple(np.array(self.scales, np.float32).tolist()))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense row-major array. Two tensors are the same only if they are one object."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    quantization: Quantization | None = None
    data: np.ndarray | None = field(default=None, repr=False)  # For state: the initial value.
    is_state: bool = False  # Kept from one run to the next, and updated in place.
    signature_name: str | None = None  # What a TFLite signature calls this input or output.
    # For state that is only a view of a ring: the ring, its cursor, and where that has its offset.
    view: "tuple[Tensor, Tensor, int] | None" = field(default=None, repr=False)
    was_compressed: bool = field(default=False, repr=False)  # A constant that the file had packed.
    # For a classifier's label: the names that it is an index into, or the integers that it can be.
    classes: Classes = field(default=(), repr=False)

    @property
    def label(self) -> str:
        """The tensor's names, quoted for a message."""
        return tensor_label(self.name, self.signature_name)

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_state

    @property
    def holds_reals(self) -> bool:
        """Whether it is float or quantised, and not indices, counts or truth values."""
        return self.dtype == "float32" or bool(self.scale and self.item_bytes <= 4)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.item_bytes

    @property
    def scale(self) -> float:
        return self.quantization.scales[0] if self.quantization else 0.0

    @property
    def zero_point(self) -> int:
        return self.quantization.zero_points[0] if self.quantization else 0


def tensor_label(name: str, signature_name: str | None) -> str:
    """The signature's name comes first, since it is the one that the model's author chose."""
    return repr(name) if signature_name in (None, "", name) else f"{signature_name!r} ({name})"


def constant(name: str, data: np.ndarray, quantization: Quantization | None = None) -> Tensor:
    return Tensor(name, data.shape, data.dtype.name, quantization, np.asarray(data, order="C"))


@dataclass(frozen=True, eq=False)
class Node:
    """One operator, with TFLite's name, operand order and options (in snake case)."""

    kind: str
    operands: tuple[Tensor | None, ...]  # None stands for an optional operand left out.
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    indices: tuple[int, ...] = ()  # The operators of the user's model that this one covers.
    problem: str | None = None  # Why it cannot be compiled, if its importer has found that out.
    bodies: tuple["Graph", ...] = ()  # Of IF and WHILE, as ops/control.py describes.

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The operands that are present."""
        return tuple(tensor for tensor in self.operands if tensor is not None)

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_folded(self) -> bool:
        """Whether its outputs were computed when the model was read."""
        return bool(self.outputs) and all(tensor.is_constant for tensor in self.outputs)

    @property
    def label(self) -> str:
        """The node's kind, after the operators of the user's model that it covers."""
        return f"{'+'.join(map(str, self.indices))} {self.kind}".strip()

    def optional(self, position: int) -> Tensor | None:
        return self.operands[position] if position < len(self.operands) else None

    def substitute(self, replacements: Mapping[Tensor, Tensor]) -> "Node":
        """This node with some tensors exchanged for others."""
        if not any(tensor in replacements for tensor in (*self.inputs, *self.outputs)):
            return self
        operands = tuple(tensor and replacements.get(tensor, tensor) for tensor in self.operands)
        outputs = tuple(replacements.get(tensor, tensor) for tensor in self.outputs)
        return replace(self, operands=operands, outputs=outputs)


@dataclass(frozen=True)
class Provenance:
    """What it takes to hold a graph to the runtimes that run its .tflite file."""

    tensor_indices: Mapping[Tensor, int] = field(default_factory=dict)  # In the first subgraph.
    micro_flaw: str | None = None  # How TFLite Micro is known to get this model wrong.
    is_hybrid: bool = False  # The file has int8 weights where the graph has them in float.
    original: "Graph | None" = None  # The file's own graph, where this one is built round it.


@dataclass(frozen=True, eq=False)
class Graph:
    """A model: its nodes in running order, and its inputs and outputs in the user's order."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    flatbuffer: bytes | None = field(default=None, repr=False)  # A .tflite with the same outputs.
    onnx: bytes | None = field(default=None, repr=False)  # Likewise.
    kinds: tuple[str, ...] = ()  # Of the user's operators, by index.
    is_checked: bool = False  # Every node is supported, and ready to compile.
    operator_names: tuple[str, ...] = ()  # By index, if the file names its operators.
    output_names: tuple[str | None, ...] = ()  # In the signature, by position.
    notes: tuple[str, ...] = ()  # What its user should know of how it was read.
    stream: Stream | None = None
    provenance: Provenance = field(default=Provenance(), repr=False)

    def named_output(self, position: int) -> Tensor:
        """A copy of an output, under the name that it has there.

        An input that is also an output, or an output that is repeated, has a second name.
        """
        output = self.outputs[position]
        is_named = len(self.output_names) == len(self.outputs)
        name = self.output_names[position] if is_named else output.signature_name
        return replace(output, signature_name=name)

    @property
    def named_outputs(self) -> list[Tensor]:
        return [self.named_output(position) for position in range(len(self.outputs))]

    @property
    def digest(self) -> str:
        """The SHA-256 of the model as it was read, or with no file, of its constants."""
        graph = self.provenance.original or self
        constants = (t.data for node in graph.all_nodes for t in node.inputs if t.data is not None)
        contents = graph.flatbuffer or graph.onnx or b"".join(each.tobytes() for each in constants)
        return hashlib.sha256(contents).hexdigest()

    @property
    def all_nodes(self) -> list[Node]:
        """Each node, followed by those in its bodies."""
        return [
            each
            for node in self.nodes
            for each in (node, *(inner for body in node.bodies for inner in body.all_nodes))
        ]

    @property
    def state(self) -> tuple[Tensor, ...]:
        used = (tensor for node in self.nodes for tensor in (*node.inputs, *node.outputs))
        return tuple(
            dict.fromkeys(tensor for tensor in used if tensor.is_state and not tensor.view)
        )

    def readers(self) -> Mapping[Tensor, list[Node]]:
        """The nodes that read each tensor."""
        readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(node)
        return readers

    def producers(self) -> Mapping[Tensor, Node]:
        """The node that writes each tensor."""
        return {tensor: node for node in self.nodes for tensor in node.outputs}

    def wrapped(self, before: Sequence[Node], after: Sequence[Node] = ()) -> "Graph":
        """With nodes that make its inputs or take its outputs. No file has the same outputs now."""
        return replace(
            self,
            nodes=(*before, *self.nodes, *after),
            flatbuffer=None,
            onnx=None,
            provenance=Provenance(original=self.provenance.original or self),
        )

    def pruned(self) -> "Graph":
        """The graph without the nodes that neither its outputs nor its state depend on."""
        needed, kept = {*self.outputs, *self.state}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return replace(self, nodes=tuple(reversed(kept)))
