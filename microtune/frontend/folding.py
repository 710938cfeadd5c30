"""Computing, when a model is read, the operators whose operands are all known."""

from dataclasses import replace

import numpy as np

from microtune.model import limits
from microtune.model.graph import Node
from microtune.ops.operator import require
from microtune.ops.registry import OPERATORS

_READ_ONLY_SHAPES = ("SHAPE", "ZEROS_LIKE")


class Folder:
    """Folds one model's nodes, within a limit on the size of what it makes."""

    def __init__(self) -> None:
        self._bytes = 0

    def folded(self, node: Node) -> Node:
        """The node with constants for its outputs, or else as it is."""
        require(node.kind in OPERATORS, "not supported")
        fold = OPERATORS[node.kind].fold
        if node.kind in _READ_ONLY_SHAPES:
            values = [np.broadcast_to(0, tensor.shape) for tensor in node.inputs]
        else:
            values = [np.asarray(tensor.data) for tensor in node.inputs if tensor.is_constant]
        if not fold or len(values) < len(node.inputs) or any(t.is_state for t in node.outputs):
            return node
        size = self._bytes + sum(tensor.nbytes for tensor in node.outputs)
        limits.check_limit("The size of computed constants", size, limits.MAX_FOLDED_BYTES)
        with np.errstate(all="raise", under="ignore"):
            results = fold(node, *values)
            if results is NotImplemented:
                return node
            pairs = zip(
                node.outputs, results if isinstance(results, list) else [results], strict=True
            )
            outputs = tuple(
                replace(
                    tensor,
                    data=np.asarray(value, tensor.dtype, order="C").reshape(tensor.shape),
                    was_compressed=node.kind == "DECODE",
                )
                for tensor, value in pairs
            )
        self._bytes = size
        return replace(node, outputs=outputs)
