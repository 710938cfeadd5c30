"""How an operator is declared."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from tvm import s_tir, te

from microtune.errors import ModelError
from microtune.model.graph import Node, Tensor
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel

ACTIVATION_TYPES = ("int8", "int16", "float32")
ALL_TYPES = (*ACTIVATION_TYPES, "uint8", "int32", "int64", "uint32", "bool")

# Only ONNX's quantisers have a use for uint16, and only the signal library for uint64.
TENSOR_TYPES = (*ALL_TYPES, "uint16", "uint64")

Compute = Callable[[Node, ComputeBuilder], te.Tensor | Sequence[te.Tensor] | Kernel]

# The checks, the reference and the untuned build all need them, and so they are lowered once.
_plain_kernels = WeakKeyDictionary[Node, Kernel]()


class UnsupportedError(Exception):
    """Why a node cannot be compiled. It finishes the sentence "Operator 3, ADD: ..."."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise UnsupportedError(problem)


@contextmanager
def problems_named() -> Iterator[None]:
    """A malformed node shows itself as an error in whatever unpacks its operands and options."""
    try:
        yield
    except ModelError:
        raise
    except (
        ArithmeticError,
        AssertionError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise UnsupportedError("its operands, shapes or options do not fit together") from error


def known(tensor: Tensor, role: str) -> np.ndarray:
    """The value of an operand that has to be constant."""
    require(tensor.is_constant, f"its {role} must be known before the model runs")
    return np.asarray(tensor.data)


def integers(tensor: Tensor, role: str) -> list[int]:
    return [int(value) for value in known(tensor, role).reshape(-1)]


def axis_of(tensor: Tensor, axis: int, extra: int = 0) -> int:
    """An axis that may count from the end, in a shape with `extra` more dimensions."""
    rank = len(tensor.shape) + extra
    require(-rank <= axis < rank, f"it has no axis {axis}")
    return axis % rank


@dataclass(frozen=True)
class Operator:
    """Everything about one kind of node.

    It has a `compute`, which gives the node's outputs and calls `require` for what it assumes,
    or else an `expand` into simpler nodes. With only a `fold`, it works on constants alone.
    """

    kind: str
    dtypes: tuple[str, ...]  # Of the operand at `data_operand`.
    compute: Compute | None = None
    # From the node and its constant inputs: an array, or a list with one for each output.
    fold: Callable[..., np.ndarray | list[np.ndarray]] | None = None
    expand: Callable[[Node], list[Node]] | None = None
    macs: Callable[[Node], int] = lambda node: 0
    # Given the values of the inputs at `domain_operands`: whether the result is defined for them.
    is_defined: Callable[..., bool] = lambda node: True
    domain_operands: tuple[int, ...] = ()
    data_operand: int = 0
    is_view: bool = False  # The output has the first input's bytes, so they can share memory.
    is_elementwise: bool = False  # It can write over an input of the output's size.
    is_internal: bool = False  # Only an expansion or a rewrite makes it.

    def kernel(self, node: Node, arrange: Callable[[s_tir.Schedule], None] | None = None) -> Kernel:
        """The node as plain loop nests, or as `arrange` schedules them."""
        if arrange:
            return self._built(node, arrange)
        if node not in _plain_kernels:
            _plain_kernels[node] = self._built(node, None)
        return _plain_kernels[node]

    def _built(self, node: Node, arrange: Callable[[s_tir.Schedule], None] | None) -> Kernel:
        if not self.compute:
            raise UnsupportedError("its operands must be known before the model runs")
        builder = ComputeBuilder()
        results = self.compute(node, builder)
        if isinstance(results, Kernel):
            return results
        results = [results] if isinstance(results, te.Tensor) else results
        for output, result in zip(node.outputs, results, strict=True):
            fits = np.prod([int(extent) for extent in result.shape]) == output.size
            require(fits, f"its operands do not give an output of shape {output.shape}")
            require(str(result.dtype) == output.dtype, f"its output cannot be {output.dtype}")
            builder.write(output, result)
        return builder.finish(in_place(node) if self.is_elementwise else {}, arrange)


def in_place(node: Node) -> dict[Tensor, int]:
    """The `overlaps` of a kernel that reads each element before it writes that of the output."""
    size = node.output.size, node.output.nbytes
    return {
        tensor: 0
        for tensor in node.inputs
        if (tensor.size, tensor.nbytes) == size and not tensor.is_constant
    }
