"""A graph as a .tflite file. Its nodes are written as they are, and nothing is checked."""

import itertools
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
import tflite
from flatbuffers import flexbuffers

from microtune.frontend.tflite import schema
from microtune.frontend.tflite.custom import KINDS as CUSTOM_KINDS
from microtune.frontend.tflite.subgraphs import with_loop_subgraphs
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Node, Quantization, Tensor


def to_tflite(
    graph: Graph,
    description: str | None = None,
    subgraphs: Sequence[Graph] = (),
    packs_nibbles: bool = False,
) -> bytes:
    """Options that a node leaves out take the schema's defaults. `subgraphs` count from 1.

    With `packs_nibbles`, weights are INT4 wherever they fit that and TFLite Micro takes it.
    """
    graphs = [graph, *subgraphs] if subgraphs else _with_resource_variables(graph)
    layers = filter(_takes_nibbles, graph.all_nodes if packs_nibbles else ())
    writer = _Writer({node.inputs[1] for node in layers})
    return writer.model(with_loop_subgraphs(*graphs), description)


def _takes_nibbles(node: Node) -> bool:
    if node.kind not in CONVOLUTION_KINDS or {t.dtype for t in node.inputs[:2]} != {"int8"}:
        return False
    weights = node.inputs[1]
    if weights.data is None or not weights.quantization:
        return False
    has_kernel = node.kind != "FULLY_CONNECTED" or len(weights.quantization.scales) == 1
    return has_kernel and weights.data.min() >= -8 and weights.data.max() <= 7


def _packed_nibbles(values: np.ndarray) -> bytes:
    """The first of each pair is the low one."""
    nibbles = np.pad(values.ravel(), (0, values.size % 2)).astype(np.uint8) & 15
    return bytes(nibbles[::2] | nibbles[1::2] << 4)


def _with_resource_variables(graph: Graph) -> list[Graph]:
    """The main subgraph in TFLite's terms, and the one that initialises its variables if needed."""
    handles, nodes = dict[Tensor, Tensor](), []

    def handle(state: Tensor) -> Tensor:
        return handles.setdefault(state, Tensor(state.name, (), schema.OPAQUE))

    for node in graph.nodes:
        if node.kind == "READ_VARIABLE":
            nodes.append(replace(node, operands=(handle(node.inputs[0]),)))
        elif node.kind == "ASSIGN_VARIABLE":
            nodes.append(replace(node, operands=(handle(node.output), *node.inputs), outputs=()))
        else:
            nodes.append(node)
    if not handles:
        return [graph]
    declarations = [
        Node("VAR_HANDLE", (), (tensor,), {"container": "", "shared_name": f"variable_{number}"})
        for number, tensor in enumerate(handles.values())
    ]
    assignments = [
        Node("ASSIGN_VARIABLE", (tensor, replace(state, is_state=False)), ())
        for state, tensor in handles.items()
    ]
    call = Node("CALL_ONCE", (), (), {"init_subgraph_index": 1})
    main = replace(graph, nodes=(call, *declarations, *nodes))
    return [main, Graph((), (), (*declarations, *assignments))]


def _intermediates(node: Node) -> tuple[Tensor, ...]:
    """LiteRT wants five of these for a quantised LSTM, and reads the hidden state's scale there."""
    hidden = node.optional(18) if node.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" else None
    if not hidden or not hidden.quantization:
        return ()
    gates = (Tensor("gate", (0,), "int16", Quantization((2**-12,), (0,))) for _ in range(4))
    return (*gates, Tensor("hidden", (0,), hidden.dtype, hidden.quantization))


def _tensors(graph: Graph) -> list[Tensor]:
    used = [tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs)]
    return list(dict.fromkeys([*graph.inputs, *used, *graph.outputs]))


class _Writer:
    def __init__(self, nibbles: Set[Tensor]) -> None:
        self.nibbles = nibbles
        self.builder = flatbuffers.Builder()
        self.buffers = [self.table("Buffer")]
        self.kinds: dict[str, int] = {}
        self.buffer_of: dict[bytes, int] = {}

    def table(self, name: str, **fields: Any) -> int:
        getattr(tflite, f"{name}Start")(self.builder)
        for field, value in fields.items():
            if value is not None:
                getattr(tflite, f"{name}Add{field}")(self.builder, value)
        return self.builder.EndObject()

    def numbers(self, values: Any, dtype: str = "int32") -> int:
        return self.builder.CreateNumpyVector(np.array(values, dtype))

    def tables(self, offsets: Sequence[int]) -> int:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return self.builder.EndVector()

    def model(self, graphs: Sequence[Graph], description: str | None) -> bytes:
        root = self.table(
            "Model",
            Version=3,
            Description=description and self.builder.CreateString(description),
            Subgraphs=self.tables([self.subgraph(graph) for graph in graphs]),
            OperatorCodes=self.tables([self.operator_code(kind) for kind in self.kinds]),
            Buffers=self.tables(self.buffers),
            SignatureDefs=self.signatures(graphs[0]),
        )
        self.builder.Finish(root, schema.IDENTIFIER)
        return bytes(self.builder.Output())

    def signatures(self, graph: Graph) -> int | None:
        if not all(tensor.signature_name for tensor in (*graph.inputs, *graph.outputs)):
            return None
        tensors = _tensors(graph)

        def names(side: Sequence[Tensor], given: Sequence[str | None]) -> int:
            return self.tables(
                [
                    self.table(
                        "TensorMap",
                        Name=self.builder.CreateString(name or tensor.signature_name),
                        TensorIndex=tensors.index(tensor),
                    )
                    for tensor, name in itertools.zip_longest(side, given)
                ]
            )

        signature = self.table(
            "SignatureDef",
            Inputs=names(graph.inputs, ()),
            Outputs=names(graph.outputs, graph.output_names),
            SignatureKey=self.builder.CreateString("serving_default"),
        )
        return self.tables([signature])

    def subgraph(self, graph: Graph) -> int:
        extras = {node: _intermediates(node) for node in graph.nodes}
        tensors = [*_tensors(graph), *itertools.chain(*extras.values())]
        index: dict[Tensor | None, int] = {tensor: i for i, tensor in enumerate(tensors)}
        index[None] = -1
        return self.table(
            "SubGraph",
            Tensors=self.tables([self.tensor(tensor) for tensor in tensors]),
            Inputs=self.numbers([index[tensor] for tensor in graph.inputs]),
            Outputs=self.numbers([index[tensor] for tensor in graph.outputs]),
            Operators=self.tables(
                [self.operator(node, extras[node], index) for node in graph.nodes]
            ),
        )

    def tensor(self, tensor: Tensor) -> int:
        type_name = "RESOURCE" if tensor.dtype == schema.OPAQUE else tensor.dtype.upper()
        return self.table(
            "Tensor",
            Name=self.builder.CreateString(tensor.name),
            Shape=self.numbers(tensor.shape),
            Type=getattr(tflite.TensorType, "INT4" if tensor in self.nibbles else type_name),
            Buffer=self.buffer(tensor) if tensor.is_constant else 0,
            Quantization=tensor.quantization and self.quantization(tensor.quantization),
            IsVariable=tensor.is_state,
        )

    def buffer(self, tensor: Tensor) -> int:
        """Equal constants share one, as the steps of an unrolled loop do their weights."""
        values = np.asarray(tensor.data, tensor.dtype)
        data = _packed_nibbles(values) if tensor in self.nibbles else values.tobytes()
        if data not in self.buffer_of:
            self.builder.Prep(16, len(data))
            self.buffer_of[data] = len(self.buffers)
            self.buffers.append(self.table("Buffer", Data=self.builder.CreateByteVector(data)))
        return self.buffer_of[data]

    def quantization(self, quantization: Quantization) -> int:
        return self.table(
            "QuantizationParameters",
            Scale=self.numbers(quantization.scales, "float32"),
            ZeroPoint=self.numbers(quantization.zero_points, "int64"),
            QuantizedDimension=quantization.axis,
        )

    def operator(
        self, node: Node, intermediates: Sequence[Tensor], index: Mapping[Tensor | None, int]
    ) -> int:
        table = schema.options_table(node.kind)
        fields = table.fields if table else {}
        is_custom = node.kind in CUSTOM_KINDS.values()
        given = {} if is_custom else node.options
        options = {fields[key]: self.option(key, value) for key, value in given.items()}
        packed = is_custom and node.options and bytes(flexbuffers.Dumps(dict(node.options)))
        return self.table(
            "Operator",
            OpcodeIndex=self.kinds.setdefault(node.kind, len(self.kinds)),
            Inputs=self.numbers([index[tensor] for tensor in node.operands]),
            Outputs=self.numbers([index[tensor] for tensor in node.outputs]),
            Intermediates=self.numbers([index[t] for t in intermediates])
            if intermediates
            else None,
            CustomOptions=self.builder.CreateByteVector(packed) if packed else None,
            BuiltinOptionsType=table and table.code,
            BuiltinOptions=table and self.table(table.name, **options),
        )

    def option(self, key: str, value: Any) -> Any:
        if key in schema.ENUM_FIELDS:
            return {name: code for code, name in schema.ENUM_FIELDS[key].items()}[value]
        if isinstance(value, str):
            return self.builder.CreateString(value)
        if isinstance(value, tuple | list | np.ndarray):
            return self.numbers(value, "float32" if key == "boundaries" else "int32")
        return value

    def operator_code(self, kind: str) -> int:
        names = {known: f"CUSTOM({name})" for name, known in CUSTOM_KINDS.items()}
        builtin, _, custom = names.get(kind, kind).removesuffix(")").partition("(")
        code = getattr(tflite.BuiltinOperator, builtin)
        return self.table(
            "OperatorCode",
            BuiltinCode=code,
            Version=2 if builtin == "BROADCAST_TO" else 1,  # LiteRT has no first version of it.
            DeprecatedBuiltinCode=min(
                code, tflite.BuiltinOperator.PLACEHOLDER_FOR_GREATER_OP_CODES
            ),
            CustomCode=self.builder.CreateString(custom) if custom else None,
        )
