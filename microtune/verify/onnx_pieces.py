"""Cutting an ONNX model where ONNX Runtime's results cannot be carried on to the outputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

_QUANTIZING = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinear", "QGemm")
_LEAVING_INTEGERS = ("DequantizeLinear", "Cast", "Shape", "Arg", "ConvInteger", "MatMulInteger")
# ONNX Runtime's error in these is a share of 1, however small the result.
_APPROXIMATED = frozenset(
    """BiasGelu Celu Elu Erf FastGelu Gelu GRU LSTM Mish QuickGelu RNN Selu Sigmoid Softplus Swish
    Tanh""".split()
)
_SUMMING = frozenset(
    """AveragePool Conv ConvTranspose CumSum DFT Einsum Gemm GlobalAveragePool MatMul ReduceMean
    ReduceSum STFT""".split()
)


def _varying_nodes(graph: Any, inputs: set[str]) -> Iterator[Any]:
    varying = set(inputs)
    for node in graph.node:
        if not varying.isdisjoint(node.input) or any(a.HasField("g") for a in node.attribute):
            varying.update(filter(None, node.output))
            yield node


def rounded_tensors(graph: Any, inputs: set[str]) -> list[str]:
    """The tensors that are rounded to integers when the model runs."""
    integers, cuts = set[str](), list[str]()
    for node in _varying_nodes(graph, inputs):
        outputs = list(filter(None, node.output))
        rounds = node.op_type.startswith(_QUANTIZING)
        stays = integers & {*node.input[:1]} and not node.op_type.startswith(_LEAVING_INTEGERS)
        integers.update(outputs if rounds or stays else ())
        cuts += outputs if rounds or (stays and node.op_type == "Resize") else ()
    return cuts


def summed_tensors(graph: Any, inputs: set[str]) -> list[str]:
    return [node.output[0] for node in _varying_nodes(graph, inputs) if node.op_type in _SUMMING]


def approximated_nodes(model: Any, inputs: set[str]) -> list[Any]:
    """Those that ONNX Runtime approximates, or that hold one in a subgraph."""
    from microtune.frontend.onnx.file import nodes_within, subgraphs

    return [
        node
        for node in _varying_nodes(model.graph, inputs)
        if any(each.op_type in _APPROXIMATED for each in (node, *nodes_within(*subgraphs(node))))
    ]


@dataclass(frozen=True)
class Centring:
    """A node that subtracts a mean, and so gives the same for data that has none.

    ONNX Runtime loses accuracy on data with an offset, so it is given such data.
    """

    nodes: tuple[Any, ...]  # Each has the data as its first input.
    name: str  # Of the data.

    def centred(self, values: Mapping[str, np.ndarray]) -> np.ndarray:
        from microtune.frontend.onnx.standard import attributes_of

        data, node = values[self.name].astype(np.float64), self.nodes[0]
        shape, settings = data.shape, attributes_of(node)
        if node.op_type == "LayerNormalization":
            axes: Any = range(settings.get("axis", -1) % data.ndim, data.ndim)
        elif node.op_type == "MeanVarianceNormalization":
            axes = settings.get("axes", (0, 2, 3))
        elif node.op_type == "ReduceMean":
            listed = values[node.input[1]].tolist() if any(node.input[1:]) else None
            axes = listed or settings.get("axes") or range(data.ndim)
            are_first = sorted(axis % data.ndim for axis in axes) == list(range(len(axes)))
            if not (settings.get("keepdims", 1) or are_first):  # It broadcasts along other axes.
                return values[self.name]
        else:
            groups: Any = settings.get("num_groups", shape[1])
            data, axes = data.reshape(shape[0], groups, -1), [2]
        return (data - data.mean(tuple(axes), keepdims=True)).astype(np.float32).reshape(shape)

    @property
    def operands(self) -> list[str]:
        """The tensors that `centred` reads."""
        node = self.nodes[0]
        return list(filter(None, node.input[: 2 if node.op_type == "ReduceMean" else 1]))


def centrings(graph: Any, inputs: set[str]) -> list[Centring]:
    """The normalisations. For each x - ReduceMean(x), a ReduceMean of its own is added."""
    found, means = [], dict[tuple[str, ...], Any]()
    for node in list(_varying_nodes(graph, inputs)):
        kind = node.op_type.removesuffix("Normalization")
        if kind in ("Group", "Instance", "Layer", "MeanVariance") and not any(node.output[1:2]):
            found.append(Centring((node,), node.input[0]))
        elif kind == "ReduceMean":
            means[node.input[0], node.output[0]] = node
        elif kind == "Sub" and (mean := means.get(tuple(node.input))):
            own = graph.node.add()  # ONNX Runtime puts nodes in order itself.
            own.CopyFrom(mean)
            own.name = own.output[0] = node.input[1] = f"{node.output[0]} (mean)"
            found.append(Centring((own, node), node.input[0]))
    return found


def feed(model: Any, nodes: Any, examples: Mapping[str, np.ndarray], tag: str) -> dict[str, str]:
    """The nodes read new inputs in place of these tensors. The inputs' names are returned."""
    from onnx import helper

    fed = {name: f"{name} ({tag})" for name in examples}
    for node in nodes:
        node.input[:] = [fed.get(name, name) for name in node.input]
    for name, values in examples.items():
        code = helper.np_dtype_to_tensor_dtype(values.dtype)
        model.graph.input.append(helper.make_tensor_value_info(fed[name], code, values.shape))
    return fed
