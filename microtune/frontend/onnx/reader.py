"""An ONNX model as a graph.

The nodes are visited in order, and every shape is known on the way. A node of constants is
computed, which settles the shape arithmetic. Functions, branches and loops are converted in place.
"""

from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from microtune.errors import ModelError
from microtune.frontend.attributes import Attributes
from microtune.frontend.finishing import finished
from microtune.frontend.float_layers import with_float_layers_named
from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.input_shapes import DeclaredShape, InputShapes, fixed_shapes
from microtune.frontend.onnx import cutting, standard
from microtune.frontend.onnx.call import Call, Converter, Value
from microtune.frontend.onnx.classical.classes import make_outputs_plain, with_classes
from microtune.frontend.onnx.file import damaged, nodes_within, parsed, subgraphs
from microtune.frontend.onnx.folding import Constants, is_affordable
from microtune.frontend.onnx.operators import BY_DEFINITION, CONVERTERS, QUANTIZING
from microtune.frontend.refusals import Problem, unsupported_operators
from microtune.model import limits
from microtune.model.graph import Graph, Tensor, constant
from microtune.ops.operator import ALL_TYPES, UnsupportedError, problems_named, require

# ONNX's shape inference is needless for the first, and fails on forms of the others that run.
_NOT_INFERRED = "Constant OptionalHasElement Pad AveragePool LpPool MaxPool STFT".split()
# ONNX multiplies their scales in double precision, and so may infer one less than ONNX Runtime.
_SCALED = ("Resize", "Upsample")
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass
class _RefusedError(Exception):
    """It stands for the outputs of a refused node, and of all the nodes that depend on them.

    So every problem is found in one pass, and one in a node that nothing needs does no harm.
    """

    problems: frozenset[Problem]


Scope = MutableMapping[str, Value | _RefusedError]


def from_onnx(
    data: bytes, folder: Path | None, input_shapes: InputShapes | None, ends: Sequence[str] = ()
) -> Graph:
    """`folder` is where weights that are kept beside the model are looked for."""
    model = parsed(data, folder)
    if ends:
        cutting.cut_at(model.graph, ends)
    names = make_outputs_plain(model)
    _fix_shapes(model.graph, input_shapes)
    return replace(with_classes(graph_of(model), model, names), onnx=model.SerializeToString())


def graph_of(model: Any) -> Graph:
    """For a model that has its weights inside it, and inputs of fixed shapes."""
    reader, inputs = _Reader(model), list(map(_input, _true_inputs(model.graph)))
    with np.errstate(all="ignore"):
        outputs = reader.outputs(inputs)
        graph = finished(reader.builder, inputs, outputs)
    nodes = model.graph.node
    kinds, names = tuple(str(n.op_type) for n in nodes), tuple(str(n.name) for n in nodes)
    graph = replace(graph, kinds=kinds or ("Identity",), operator_names=names or ("",))
    if reader.builder.is_quantized:
        graph = with_float_layers_named(graph, reader.builder.nodes, QUANTIZING)
    return graph


def _true_inputs(graph: Any) -> list[Any]:
    """Older files list their weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def _fix_shapes(graph: Any, given: InputShapes | None) -> None:
    def declared(tensor_type: Any) -> DeclaredShape:
        sizes = [
            size.dim_value if size.HasField("dim_value") else str(size.dim_param).strip("?")
            for size in tensor_type.shape.dim
        ]
        # Some tools write an open size as -1, and an open batch as 0.
        is_network = any(len(tensor.dims) > 1 for tensor in graph.initializer)
        sizes[:1] = ["" if size == 0 and is_network else size for size in sizes[:1]]
        sizes = ["" if isinstance(size, int) and size < 0 else size for size in sizes]
        return sizes if tensor_type.HasField("shape") else None

    for value in (*graph.input, *graph.output):
        if not isinstance(value.name, str):
            raise damaged("a name is not text")
        if value.type.WhichOneof("value") not in ("tensor_type", None):
            raise _not_a_tensor(value.name)
    types = {value.name: value.type.tensor_type for value in _true_inputs(graph)}
    shapes = fixed_shapes({name: declared(each) for name, each in types.items()}, given)
    for name, each in types.items():
        each.CopyFrom(onnx.helper.make_tensor_type_proto(each.elem_type, shapes[name]).tensor_type)
    # These shapes are only hints, and may be from before the inputs' were chosen.
    graph.ClearField("value_info")
    for value in graph.output:
        if value.HasField("type"):
            value.type.tensor_type.ClearField("shape")


def _not_a_tensor(name: str) -> ModelError:
    return ModelError(
        f"The model's input or output {name!r} is not a tensor, and so has an unsupported type.",
        "Export it with tensors there, and no sequences, maps or optional values.",
    )


def _input(value: Any) -> Tensor:
    tensor_type = value.type.tensor_type
    if tensor_type.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise damaged(f"input {value.name!r} has no type")
    if (dtype := standard.dtype_name(tensor_type.elem_type)) not in ALL_TYPES:
        raise ModelError(
            f"The model's input {value.name!r} has an unsupported type, {dtype}.",
            f"Export the model with one of these types there: {', '.join(ALL_TYPES)}.",
        )
    shape = tuple(size.dim_value for size in tensor_type.shape.dim)
    if 0 in shape:
        raise ModelError(f"The model's input {value.name!r} is empty.", "Export it without that.")
    return Tensor(value.name, shape, dtype)


def _weights(graph: Any) -> Scope:
    if graph.sparse_initializer:
        raise ModelError("The ONNX model has sparse weights.", "Save it with dense ones.")
    weights: Scope = {}
    for tensor in graph.initializer:
        limits.check_shape(tensor.name, [max(size, 0) for size in tensor.dims])
        try:
            weights[tensor.name] = constant(tensor.name, onnx.numpy_helper.to_array(tensor))
        except (LookupError, TypeError, ValueError):
            raise damaged(f"the weights {tensor.name!r} do not fit their shape or type") from None
    return weights


def _raise_refusals(values: Iterable[Value | _RefusedError]) -> list[Value]:
    values = list(values)
    if refused := [value.problems for value in values if isinstance(value, _RefusedError)]:
        raise _RefusedError(frozenset().union(*refused))
    return [value for value in values if not isinstance(value, _RefusedError)]


def _looked_up(name: str, scope: Scope) -> Value | _RefusedError:
    if name and name not in scope:
        raise damaged(f"tensor {name!r} is read before anything writes it")
    return scope[name] if name else None


class _Reader:
    def __init__(self, model: Any) -> None:
        nodes = nodes_within(model.graph, *model.functions)
        self.builder = GraphBuilder(any(node.op_type in QUANTIZING for node in nodes))
        self._model = model
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._visited, self._constants = 0, Constants(model)

    def outputs(self, inputs: list[Tensor]) -> list[tuple[str, Tensor]]:
        graph, opsets = self._model.graph, standard.opsets_of(self._model)
        if not 0 < opsets.get("", 1) <= onnx.defs.onnx_opset_version():
            raise ModelError(
                f"The model uses operator set {opsets['']}, which onnx {onnx.__version__} lacks.",
                "Run `pip install --upgrade onnx onnxruntime`, or export it for an older one.",
            )
        scope = _weights(graph)
        scope.update({tensor.name: tensor for tensor in inputs})
        for self.builder.index, node in enumerate(graph.node):
            self.builder.name = str(next(iter(node.output), ""))
            self._visit(node, scope, opsets)
        try:
            values = _raise_refusals(_looked_up(value.name, scope) for value in graph.output)
        except _RefusedError as refused:
            raise unsupported_operators(refused.problems, "onnx", cutting.dataflow(graph)) from None
        outputs = []
        for declared, value in zip(graph.output, values, strict=True):
            if not isinstance(value, Tensor):
                raise _not_a_tensor(declared.name)
            outputs.append((declared.name, value))
        return outputs

    def _visit(self, node: Any, scope: Scope, opsets: standard.Opsets) -> None:
        self._visited += 1
        limits.check_limit("The number of nodes, unrolled,", self._visited, limits.MAX_ONNX_NODES)
        inputs = [_looked_up(name, scope) for name in node.input]
        results: Sequence[Value | _RefusedError]
        try:
            with problems_named():
                results = self._results(node, _raise_refusals(inputs), scope, opsets)
        except _RefusedError as refused:
            is_known = self._is_listed(node)
            own = () if is_known else self._refusal(node, "not supported").problems
            results = [_RefusedError(refused.problems.union(own))] * len(node.output)
        except UnsupportedError as problem:
            results = [self._refusal(node, str(problem))] * len(node.output)
        for position, name in enumerate(node.output):
            is_made = position < len(results)
            reason = f"its output {position} is not supported"
            scope[name] = results[position] if is_made else self._refusal(node, reason)

    def _refusal(self, node: Any, reason: str) -> _RefusedError:
        problem = Problem(self.builder.index, _full_name(node), reason, str(node.name))
        return _RefusedError(frozenset([problem]))

    def _is_listed(self, node: Any) -> bool:
        is_function = (node.domain, node.op_type, node.overload) in self._functions
        return is_function or _full_name(node) in CONVERTERS or _full_name(node) in BY_DEFINITION

    def _results(
        self, node: Any, inputs: list[Value], scope: Scope, opsets: standard.Opsets
    ) -> Sequence[Value]:
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._call(node, inputs, function, function.attribute_proto)
        converter, schema = CONVERTERS.get(_full_name(node)), standard.schema_of(node, opsets)
        tensors = [value for value in inputs if not isinstance(value, list)]
        is_plain = schema and len(tensors) == len(inputs) and not subgraphs(node)
        is_foldable = (
            is_plain
            and all(tensor.is_constant for tensor in tensors if tensor)
            and not (converter and converter.takes_constants)
            and not node.op_type.startswith(_RANDOM)
        )
        require(is_foldable or self._is_listed(node), "not supported")
        shapes: Sequence[tuple[int, ...] | None] = [None] * len(node.output)
        if is_plain and (is_foldable or node.op_type not in _NOT_INFERRED):
            shapes = standard.inferred_shapes(schema, node, tensors)
        for shape in filter(None, shapes):
            limits.check_shape(self.builder.name, shape)
        if is_foldable and is_affordable(node, tensors, shapes):
            return self._constants.folded(node, tensors, shapes, opsets[""], self.builder.name)
        require(self._is_listed(node), "it is too large to compute from its constants")
        if not converter:
            return self._by_definition(node, tensors, schema)
        if node.op_type in (*_SCALED, *_NOT_INFERRED):
            shapes = [None] * len(node.output)
        if node.op_type == "Gather" and all(tensor and tensor.is_constant for tensor in tensors):
            self._constants.expect(tensors, shapes)

        def run(body: Any, arguments: Sequence[Value]) -> list[Value]:
            names = (value.name for value in body.input)
            given: Scope = dict(zip(names, arguments, strict=True))
            inner = ChainMap(given, _weights(body), scope)
            return self._body(body.node, [value.name for value in body.output], inner, opsets)

        attributes = Attributes(standard.attributes_of(node))
        attributes.ignore("consumed_inputs")  # A hint about memory, in the first operator sets.
        call = Call(inputs, attributes, opsets.get("", 1), len(node.output), shapes, run)
        return self._converted(converter, call)

    def _converted(self, converter: Converter, call: Call) -> Sequence[Value]:
        for value in call.inputs:
            if isinstance(value, Tensor) and not value.is_constant:
                allowed = ", ".join(converter.types)
                require(value.dtype in converter.types, f"it takes {allowed}, not {value.dtype}")
        first = len(self.builder.nodes)
        results = converter.convert(self.builder, call)
        call.refuse_unread()
        results = results if isinstance(results, tuple) else (results,)
        operands = (tensor for node in self.builder.nodes[first:] for tensor in node.inputs)
        self._constants.count(t for t in (*operands, *results) if isinstance(t, Tensor))
        for result, shape in zip(results, call.shapes, strict=False):
            is_as_inferred = (
                shape is None or not isinstance(result, Tensor) or result.shape == shape
            )
            require(is_as_inferred, "this form of it is not supported")
        return results

    def _by_definition(self, node: Any, inputs: list[Tensor | None], schema: Any) -> list[Value]:
        try:
            return self._call(node, inputs, *standard.definition(schema, node, inputs))
        except _RefusedError as refused:  # The nodes of the definition are not in the user's file.
            raise UnsupportedError(min(refused.problems).reason) from None

    def _call(
        self, node: Any, inputs: Sequence[Value], function: Any, defaults: Sequence[Any]
    ) -> list[Value]:
        scope: Scope = dict(zip(node.input, inputs, strict=True))
        nodes = standard.inlined(node, function, defaults).node
        return self._body(nodes, node.output, scope, standard.opsets_of(function))

    def _body(
        self, nodes: Iterable[Any], outputs: Iterable[str], scope: Scope, opsets: standard.Opsets
    ) -> list[Value]:
        for node in nodes:
            self._visit(node, scope, opsets)
        return _raise_refusals(_looked_up(name, scope) for name in outputs)


def _full_name(node: Any) -> str:
    domain = standard.domain_of(node)
    return f"{domain}.{node.op_type}" if domain else str(node.op_type)
