"""A node's kernel, lowered to C and ready to be called."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from microtune.model.graph import Node
from microtune.ops.registry import OPERATORS
from microtune.tir.kernel import Kernel
from microtune.tir.lowering import LoweredFunction

# What a C function may take of the stack for saved and spilled registers.
_FRAME_BYTES = 160
_LOOPING_FRAME_BYTES = 112  # For one whose arithmetic is all in assembly routines.
_CALLING_FRAME_BYTES = 80  # For one that only calls others.


class Inner(NamedTuple):
    """A call that another makes, where its body has `$call` and this one's number."""

    call: "Call"
    addresses: dict[Any, str]  # As `SymbolTable.invocation` takes them.
    label: str


@dataclass(frozen=True, eq=False)
class Call:
    node: Node
    kernel: Kernel
    function: LoweredFunction
    inner: tuple[Inner, ...] = field(default=(), kw_only=True)
    setup: tuple["Call", ...] = field(default=(), kw_only=True)  # Copies that are made before it.

    @classmethod
    def of(cls, node: Node, kernel: Kernel | None = None) -> "Call":
        """Without a kernel, the node runs as its operator's plain loop nests."""
        kernel = kernel or OPERATORS[node.kind].kernel(node)
        return cls(node, kernel, kernel.lowered)

    @property
    def parts(self) -> list["Call"]:
        """This call, and all that it makes."""
        return [*self.setup, self, *(part for each in self.inner for part in each.call.parts)]

    @property
    def is_layer(self) -> bool:
        """Whether its function is its kernel's. That of a chain, IF or WHILE only calls others."""
        return not (self.inner or self.node.bodies)

    @property
    def stack_bytes(self) -> int:
        """An estimate that is meant to be a little over."""
        deepest = max((routine.stack_bytes for routine in self.kernel.routines), default=0)
        is_assembly = {routine.language for routine in self.kernel.routines} == {"assembly"}
        frame = (_LOOPING_FRAME_BYTES if is_assembly else _FRAME_BYTES) + self.function.local_bytes
        if self.inner:
            frame, deepest = _CALLING_FRAME_BYTES, max(each.call.stack_bytes for each in self.inner)
        return frame + 8 * len(self.kernel.arguments) + deepest

    @property
    def code_bytes(self) -> int:
        return self.function.code_bytes + self.kernel.routine_bytes

    @property
    def flash_bytes(self) -> int:
        return sum(
            part.code_bytes + sum(map(padded_size, part.kernel.constants)) for part in self.parts
        )


def padded_size(values: np.ndarray) -> int:
    """Constants start on a line of the flash cache."""
    return 32 * math.ceil(values.nbytes / 32)
