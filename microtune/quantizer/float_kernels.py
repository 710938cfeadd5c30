"""Single nodes of a float graph, run on a batch of samples, with any values for their weights."""

import ctypes
import tempfile
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from microtune.model.convolution import Convolution
from microtune.model.graph import Node, Tensor, constant
from microtune.model.quantization import ACTIVATION_BOUNDS
from microtune.ops.registry import OPERATORS
from microtune.program.call import Call
from microtune.program.library import Placement
from microtune.program.symbols import SymbolTable
from microtune.quantizer import rules
from microtune.targets.catalog import HOST
from microtune.toolchain.native import build_shared_library, unload

# From each input to each output. An array has a row for each sample, or one row for them all.
FloatKernel = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

_ENTRY = """
void run_{number}(char **buffers, const int64_t *strides, int count) {{
    for (int sample = 0; sample < count; sample++) {{ {invocation} }}
}}
"""


class FloatKernels:
    """Layers go to NumPy, whose matrix product is far faster. The rest are the reference's C."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self._built: dict[Hashable, FloatKernel] = {}

    def of(self, nodes: Iterable[Node]) -> dict[Node, FloatKernel]:
        """Nodes that differ only in their weights share a kernel, which is built once."""
        found = {node: kernel for node in nodes if (kernel := _in_numpy(node)) is not None}
        keys = {node: _key(node) for node in nodes if node not in found}
        if missing := {key: node for node, key in keys.items() if key not in self._built}:
            self._built.update(zip(missing, self._build(missing.values()), strict=True))
        return found | {node: self._built[key] for node, key in keys.items()}

    def _build(self, nodes: Iterable[Node]) -> list[FloatKernel]:
        symbols, calls = SymbolTable("simulated"), [Call.of(_opened(node)) for node in nodes]
        entries = ['#include "simulated_internal.h"']
        for number, call in enumerate(calls):
            buffers = enumerate([*call.node.inputs, *call.node.outputs, call])
            addresses: dict[Any, str] = {
                key: f"(buffers[{i}] + sample * strides[{i}])" for i, key in buffers
            }
            entries += [
                _ENTRY.format(number=number, invocation=symbols.invocation(call, addresses))
            ]
        temporary = tempfile.TemporaryDirectory(prefix="mt", ignore_cleanup_errors=True)
        folder = Path(self._resources.enter_context(temporary))
        files = symbols.files(HOST, compact=True, library=None, placement=Placement()) | {
            "run.c": "".join(entries)
        }
        for name, text in files.items():
            (folder / name).write_text(text, "utf-8")
        loaded = ctypes.CDLL(str(build_shared_library(sorted(folder.glob("*.c")), folder)))
        self._resources.callback(unload, loaded)
        return [partial(_call, loaded[f"run_{i}"], call) for i, call in enumerate(calls)]


def _call(function: Any, call: Call, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    count = max(map(len, inputs))
    outputs = [np.empty((count, *tensor.shape), tensor.dtype) for tensor in call.node.outputs]
    scratch = np.empty((1, call.function.scratch_bytes), np.uint8)
    arrays = [*map(np.ascontiguousarray, inputs), *outputs, scratch]
    addresses = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    strides = (ctypes.c_int64 * len(arrays))(*(x[0].nbytes * (len(x) > 1) for x in arrays))
    function(addresses, strides, count)
    return outputs


def _is_open(node: Node, tensor: Tensor) -> bool:
    """Whether it is given when the kernel runs. Indices and settings are built in."""
    takes_any = node.kind in rules.LAYERS or OPERATORS[node.kind].is_elementwise
    return not tensor.is_constant or (takes_any and tensor.dtype == "float32")


def _opened(node: Node) -> Node:
    operands = (t and (replace(t, data=None) if _is_open(node, t) else t) for t in node.operands)
    return replace(node, operands=tuple(operands))


def _key(node: Node) -> Hashable:
    def described(t: Tensor) -> Hashable:
        data = None if _is_open(node, t) else np.asarray(t.data).tobytes()
        return t.shape, t.dtype, t.quantization, data

    tensors = (t and described(t) for t in (*node.operands, *node.outputs))
    return node.kind, repr(node.options), *tensors


def _in_numpy(node: Node) -> FloatKernel | None:
    if OPERATORS[node.kind].is_view or node.kind in rules.VARIABLES:
        return lambda inputs: [inputs[0].reshape(-1, *node.output.shape)]
    if node.kind == rules.LOOP_VARIABLE:
        ones = np.ones(node.output.shape, node.output.dtype)
        shape = ones.shape if node.inputs[0].size == ones.size else (1,) * ones.ndim
        return lambda inputs: [inputs[0].reshape(-1, *shape) * ones]
    conv = Convolution.matching(node, "float32")
    if not conv or conv.groups > 1 or conv.activation not in ACTIVATION_BOUNDS:
        return None
    low, high = ACTIVATION_BOUNDS[conv.activation]

    def layer(inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        sums = convolved(conv, inputs[0], inputs[1][0]) + inputs[2][0]
        return [sums if conv.activation == "NONE" else sums.clip(low, high, out=sums)]

    return layer


def convolved(conv: Convolution, data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A layer's sums of products for each row of `data`, with other weights of the same shape."""
    if conv.node.kind == "FULLY_CONNECTED":
        return (data.reshape(-1, conv.in_channels) @ weights.T).reshape(-1, *conv.output.shape)
    operands = conv.input, constant("weights", weights)
    filters = replace(conv, node=replace(conv.node, operands=operands)).weights
    filters = filters.reshape(conv.groups, conv.out_channels // conv.groups, -1)
    sums = patches_of(conv, data) @ filters.swapaxes(1, 2)
    return np.moveaxis(sums, 0, 1).reshape(-1, *conv.output.shape)


def patches_of(conv: Convolution, data: np.ndarray) -> np.ndarray:
    """For each group, a row for each pixel of the output, with the inputs under its window."""
    rows, columns, groups = conv.rows, conv.columns, conv.groups
    if conv.node.kind == "FULLY_CONNECTED":
        return data.reshape(1, -1, conv.in_channels)
    images = data.reshape(-1, rows.input, columns.input, conv.in_channels)
    if rows.is_padded or columns.is_padded:
        sides = (0, 0), (rows.before, rows.after), (columns.before, columns.after), (0, 0)
        images = np.pad(images, sides)
    windows = np.lib.stride_tricks.sliding_window_view(images, (rows.span, columns.span), (1, 2))
    windows = windows[:, : rows.output * rows.stride : rows.stride]
    windows = windows[:, :, : columns.output * columns.stride : columns.stride]
    taps = np.moveaxis(windows[..., :: rows.dilation, :: columns.dilation], 3, 5)
    taps = taps.reshape(-1, rows.taps * columns.taps, groups, conv.group_depth)
    return np.moveaxis(taps, 2, 0).reshape(groups, len(taps), -1)
