"""What ONNX's own tools say of a node: its shapes, its constant value, and its definition."""

import warnings
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from microtune.model import limits
from microtune.model.graph import Tensor
from microtune.ops.operator import UnsupportedError

Opsets = Mapping[str, int]  # By domain.


def opsets_of(owner: Any) -> dict[str, int]:
    """Of a model or a function."""
    return {domain_of(each): each.version for each in owner.opset_import}


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def schema_of(node: Any, opsets: Opsets) -> Any:
    """None unless it is one of ONNX's own operators. Some tools use one in an opset that is too old
    for it."""
    if domain_of(node) or not onnx.defs.has(node.op_type):
        return None
    if onnx.defs.has(node.op_type, opsets[""]):
        return onnx.defs.get_schema(node.op_type, opsets[""])
    return onnx.defs.get_schema(node.op_type)


def attributes_of(node: Any) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: plain(helper.get_attribute_value(each)) for each in node.attribute}


def dtype_name(code: int) -> str:
    return str(helper.tensor_dtype_to_np_dtype(code).name)


def _type_of(tensor: Tensor | None) -> Any:
    if tensor is None:
        return onnx.TypeProto()
    code = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_type_proto(code, tensor.shape)


def inferred_shapes(
    schema: Any, node: Any, inputs: Sequence[Tensor | None]
) -> list[tuple[int, ...] | None]:
    """This also holds the node's attributes and types to the standard."""
    present = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if tensor}
    small = {
        name: numpy_helper.from_array(tensor.data)
        for name, tensor in present.items()
        if tensor.data is not None and tensor.size <= limits.MAX_OPERANDS
    }
    types = {name: _type_of(tensor) for name, tensor in present.items()}
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, small)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"it is not valid ONNX: {_first_line(error)}") from None
    return [
        _fixed_shape(found[name].tensor_type) if name in found else None for name in node.output
    ]


def _fixed_shape(tensor_type: Any) -> tuple[int, ...] | None:
    sizes = tensor_type.shape.dim
    if not tensor_type.HasField("shape") or not all(size.HasField("dim_value") for size in sizes):
        return None
    if any(size.dim_value < 0 for size in sizes):
        raise UnsupportedError("its output would have a negative size")
    return tuple(size.dim_value for size in sizes)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rpartition("Error] ")[2][:200].rstrip(".")


@lru_cache(256)  # A loop's body is converted again for each turn.
def _evaluator(node: bytes, opset: int) -> Any:
    return ReferenceEvaluator(onnx.NodeProto.FromString(node), opsets={"": opset})


def evaluated(node: Any, opset: int, arrays: Sequence[np.ndarray | None]) -> list[Any]:
    """The node's outputs, by ONNX's reference implementation."""
    feeds = dict(zip(node.input, arrays, strict=True))
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_evaluator(node.SerializeToString(), opset).run(None, feeds))
    except Exception as error:  # It raises whatever NumPy does.
        reason = _first_line(error.__cause__ or error)
        raise UnsupportedError(f"it cannot be computed from its constants: {reason}") from None


def definition(schema: Any, node: Any, inputs: Sequence[Tensor | None]) -> tuple[Any, list[Any]]:
    """The function that the standard defines an operator as, and its attributes' defaults."""
    if schema.has_function:
        body = schema.get_function_with_opset_version(schema.function_opset_versions[0])
    elif schema.has_context_dependent_function:
        body = schema.get_context_dependent_function_with_opset_version(
            schema.context_dependent_function_opset_versions[0],
            node.SerializeToString(),
            [_type_of(tensor).SerializeToString() for tensor in inputs],
        )
    else:
        body = b""
    if not body:
        raise UnsupportedError("this form of it is not supported")
    defaults = [each.default_value for each in schema.attributes.values()]
    return onnx.FunctionProto.FromString(body), [each for each in defaults if each.name]


def inlined(node: Any, function: Any, defaults: Sequence[Any]) -> Any:
    """A graph that does what the node does, with the node's names for its inputs and outputs."""
    model = onnx.ModelProto(
        ir_version=onnx.IR_VERSION, opset_import=function.opset_import, functions=[function]
    )
    model.graph.node.append(node)
    call, given = model.graph.node[0], {each.name for each in node.attribute}
    call.attribute.extend(each for each in defaults if each.name not in given)
    # The inliner looks only for functions outside the standard's domain.
    call.domain = model.functions[0].domain = "inlined"
    return onnx.inliner.inline_local_functions(model).graph
