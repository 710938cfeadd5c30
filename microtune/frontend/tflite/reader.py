"""A .tflite file as graphs, one for each subgraph, with no knowledge of any operator."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite

from microtune.errors import InputError, ModelError
from microtune.frontend.tflite import custom, flaws, schema, sparsity
from microtune.frontend.tflite.fields import check_fields
from microtune.frontend.tflite.signature import signature_names
from microtune.model import limits
from microtune.model.graph import Graph, Node, Provenance, Quantization, Tensor

_SCHEMA_VERSION = 3


def damaged(reason: str) -> ModelError:
    return ModelError(
        f"The .tflite model is truncated or damaged: {reason}.",
        "Download, copy or convert it again, and transfer it as a binary file.",
    )


def read_subgraph(data: bytes, number: int = 0) -> Graph:
    with reporting_damage():
        model = tflite.Model.GetRootAs(data)
        _check_model(model)
        return _SubgraphReader(data, model, number).graph()


def _check_model(model: tflite.Model) -> None:
    if model.Version() != _SCHEMA_VERSION:
        raise damaged(f"it has version {model.Version()} of the format, not {_SCHEMA_VERSION}")
    check_fields(model, "The model")
    for number in range(min(model.MetadataLength(), limits.MAX_OPERANDS)):
        if model.Metadata(number).Name() == b"COMPRESSION_METADATA":
            raise ModelError(
                "The model's weights are compressed in TFLite Micro's older way, by metadata.",
                "Give the model from before that step, or compress it into DECODE operators.",
            )


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Flatbuffers are read unverified, so a damaged offset may raise any kind of error."""
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise damaged("an option has a value that the format does not define") from error
    except (struct.error, IndexError, OverflowError, TypeError, ValueError) as error:
        raise damaged("it refers to data outside the file") from error


def _item(table: Any, field: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{field}Length")():
        raise damaged(f"its list of {field} has no entry {index}")
    return getattr(table, field)(index)


class _SubgraphReader:
    def __init__(self, data: bytes, model: tflite.Model, number: int) -> None:
        self.data = data
        self.model = model
        self.subgraph = _item(model, "Subgraphs", number)
        self.input_names = signature_names(model, number, "Inputs")
        self.output_names = signature_names(model, number, "Outputs")
        self.tensors: dict[int, Tensor] = {}
        self.opaque_types: dict[Tensor, str] = {}
        self.operand_count = 0
        self.sparse_bytes = 0  # Of the sparse tensors, once their zeros are filled in.
        self.kind = cache(self.read_kind)
        check_fields(self.subgraph, f"Subgraph {number}")

    def graph(self) -> Graph:
        count = self.subgraph.OperatorsLength()
        if count * 4 > len(self.data):
            raise damaged("it lists more operators than it holds")
        limits.check_limit("The number of operators", count, limits.MAX_OPERATORS)
        nodes = tuple(self.node(index) for index in range(count))
        inputs = tuple(map(self.tensor, self.indices(self.subgraph, "Inputs")))
        returned = self.indices(self.subgraph, "Outputs")
        outputs = tuple(map(self.tensor, returned))
        unused = {index: iter(self.output_names[index]) for index in returned}
        names = tuple(next(unused[index], None) for index in returned)
        flaw = flaws.SPARSE_TENSORS if self.sparse_bytes else None
        provenance = Provenance({tensor: index for index, tensor in self.tensors.items()}, flaw)
        return Graph(inputs, outputs, nodes, self.data, output_names=names, provenance=provenance)

    def indices(self, table: Any, field: str) -> list[int]:
        indices = schema.vector(table, field)
        limits.check_limit(f"The number of {field.lower()}", len(indices), limits.MAX_OPERANDS)
        self.operand_count += len(indices)
        limits.check_limit(
            "The number of all operands", self.operand_count, limits.MAX_OPERANDS_IN_ALL
        )
        return indices.tolist()

    def node(self, index: int) -> Node:
        operator = self.subgraph.Operators(index)
        check_fields(operator, f"Operator {index}")
        kind = self.kind(operator.OpcodeIndex())
        operands = (None if i == -1 else self.tensor(i) for i in self.indices(operator, "Inputs"))
        outputs = map(self.tensor, self.indices(operator, "Outputs"))
        options = {}
        if table := schema.options_table(kind):
            is_present = operator.BuiltinOptionsType() == table.code
            options = table.read(operator.BuiltinOptions() if is_present else None)
        elif kind in custom.KINDS.values():
            options = custom.read_options(kind, self.custom_options(operator))
        node = Node(kind, tuple(operands), tuple(outputs), options, (index,))
        for tensor in (*node.inputs, *node.outputs):
            if name := self.opaque_types.get(tensor):
                return replace(node, problem=f"tensor {tensor.label} has the type {name}")
        return node

    def custom_options(self, operator: tflite.Operator) -> bytes:
        if (start := operator.LargeCustomOptionsOffset()) > 1:
            return self.data[start : start + operator.LargeCustomOptionsSize()]
        return schema.vector(operator, "CustomOptions").tobytes()

    def read_kind(self, index: int) -> str:
        entry = _item(self.model, "OperatorCodes", index)
        check_fields(entry, f"Operator code {index}")
        # Writers set either field or both, and the runtimes take the larger. The `tflite` package's
        # own accessor for the newer field gives the older one for any code below 127.
        newer = entry._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
        code = max(entry.DeprecatedBuiltinCode(), newer)
        if code == tflite.BuiltinOperator.CUSTOM:
            name = schema.text(entry.CustomCode())
            return custom.KINDS.get(name, f"CUSTOM({name})")
        return schema.OPERATOR_NAMES.get(code, f"BUILTIN({code})")

    def tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            entry = _item(self.subgraph, "Tensors", index)
            tensor = self.read_tensor(entry, index)
            name = next(iter(self.input_names[index] + self.output_names[index]), None)
            self.tensors[index] = replace(tensor, signature_name=name)
            if tensor.dtype == schema.OPAQUE:
                type_name = schema.TYPE_NAMES.get(entry.Type(), f"number {entry.Type()}")
                self.opaque_types[self.tensors[index]] = type_name
        return self.tensors[index]

    def read_tensor(self, entry: tflite.Tensor, index: int) -> Tensor:
        name = schema.text(entry.Name()) or f"tensor_{index}"
        extents = schema.vector(entry, "Shape")
        limits.check_shape(name, list(extents[: limits.MAX_RANK + 1]))
        shape = tuple(extents.tolist())
        check_fields(entry, f"Tensor {name!r}")
        raw, size = self.buffer(entry.Buffer()), math.prod(shape)
        dtype = schema.DTYPES.get(entry.Type(), schema.OPAQUE)
        is_sparse = entry.Sparsity() is not None
        if entry.Type() == tflite.TensorType.INT4 and (raw.size or is_sparse):
            dtype, raw = "int8", _unpack_nibbles(raw[: (size + 1) // 2])
        if dtype == schema.OPAQUE:
            return Tensor(name, shape, dtype)
        if is_sparse:
            raw = self.densified(entry, Tensor(name, shape, dtype), raw)

        quantization = _read_quantization(entry, name, shape, dtype)
        if quantization and not any(quantization.scales) and not raw.size:
            quantization = None  # Only a constant can be all zeros.
        if entry.IsVariable():
            start = quantization.zero_points[0] if quantization and dtype == "int8" else 0
            initial = np.broadcast_to(np.array(start, dtype), shape)
            return Tensor(name, shape, dtype, quantization, initial, is_state=True)
        if size and not raw.size:
            return Tensor(name, shape, dtype, quantization)
        if raw.size < size * np.dtype(dtype).itemsize:
            raise damaged(f"tensor {name!r} has less data than its shape needs")
        data = (raw[:size] != 0) if dtype == "bool" else np.frombuffer(raw, dtype, size)
        return Tensor(name, shape, dtype, quantization, np.reshape(data, shape))

    def densified(self, entry: tflite.Tensor, tensor: Tensor, raw: np.ndarray) -> np.ndarray:
        """The bytes of the whole tensor. As in LiteRT, a gap is 0 whatever the zero point."""
        self.sparse_bytes += tensor.nbytes
        limits.check_limit("The size of sparse tensors", self.sparse_bytes, limits.MAX_FOLDED_BYTES)
        try:
            places = sparsity.positions(entry.Sparsity(), tensor.shape, f"Tensor {tensor.name!r}")
        except sparsity.BadIndexError:
            raise damaged(f"the index of sparse tensor {tensor.name!r} is invalid") from None
        if raw.size < places.size * tensor.item_bytes:
            raise damaged(f"sparse tensor {tensor.name!r} has less data than its index needs")
        dense = np.zeros(tensor.size, tensor.dtype)
        dense[places] = np.frombuffer(raw, tensor.dtype, places.size)
        return dense.view(np.uint8)

    def buffer(self, index: int) -> np.ndarray:
        entry = _item(self.model, "Buffers", index)
        check_fields(entry, f"Buffer {index}")
        if entry.Offset() > 1:  # Large models keep their data after the flatbuffer.
            return np.frombuffer(self.data, np.uint8, entry.Size(), entry.Offset())
        return schema.vector(entry, "Data")


def _unpack_nibbles(packed: np.ndarray) -> np.ndarray:
    pairs = packed.view(np.int8)
    return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).ravel()


def _read_quantization(
    entry: tflite.Tensor, name: str, shape: tuple[int, ...], dtype: str
) -> Quantization | None:
    table = entry.Quantization()
    if table is None or not np.issubdtype(dtype, np.integer):
        return None
    check_fields(table, f"Tensor {name!r}")
    scales, zero_points = schema.vector(table, "Scale"), schema.vector(table, "ZeroPoint")
    if not (scales.size and zero_points.size):
        return None
    # Old converters gave a bias the axis of its filter.
    axis = table.QuantizedDimension() if scales.size > 1 and len(shape) > 1 else 0
    fits = scales.size == 1 or (0 <= axis < len(shape) and shape[axis] == scales.size)
    if not fits or zero_points.size not in (1, scales.size):
        raise damaged(f"the quantisation of tensor {name!r} does not fit its shape")
    stored = np.iinfo(dtype)
    in_range = stored.min <= zero_points.min() and zero_points.max() <= stored.max
    if not (in_range and np.isfinite(scales).all() and scales.min() >= 0):
        raise damaged(f"tensor {name!r} has an impossible scale or zero point")
    zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(tuple(scales.tolist()), tuple(zero_points.tolist()), axis)
