"""IF and WHILE, whose work is in the node's `bodies`. program/control.py makes their code.

    IF      operands: flag, shared...          bodies: then, and maybe else     (shared) -> outputs
    WHILE   operands: initial..., shared...    bodies: a turn, and maybe a test
            a turn: (variables, shared) -> variables        the test: (variables, shared) -> flag

A WHILE has either a test or the option `turns`. Bodies name constants and state directly, and once
a node is checked, its state is also last among its operands and its outputs.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.operator import TENSOR_TYPES, Operator

# Set when a loop is stopped at its bound. A run clears it first, and returns it.
OVERRAN = Tensor("overran", (1,), "int32", data=np.zeros(1, np.int32), is_state=True)


def branch(
    flag: Tensor, bodies: Sequence[Graph], outputs: Sequence[Tensor], indices: tuple[int, ...]
) -> Node:
    return _closed(Node("IF", (flag,), tuple(outputs), {}, indices, bodies=tuple(bodies)))


def loop(
    initial: Sequence[Tensor],
    bodies: Sequence[Graph],
    final: Sequence[Tensor],
    turns: int | None,
    indices: tuple[int, ...],
) -> Node:
    options = {} if turns is None else {"turns": turns}
    return _closed(
        Node("WHILE", tuple(initial), tuple(final), options, indices, bodies=tuple(bodies))
    )


def _closed(node: Node) -> Node:
    """Whatever a body reads from outside itself becomes an operand."""
    shared: dict[Tensor, None] = {}
    for body in node.bodies:
        own = {*body.inputs, *body.producers()}
        read = (*(tensor for each in body.nodes for tensor in each.inputs), *body.outputs)
        shared |= dict.fromkeys(t for t in read if t.data is None and t not in own)
    bodies = tuple(replace(body, inputs=(*body.inputs, *shared)) for body in node.bodies)
    return replace(node, operands=(*node.operands, *shared), bodies=bodies)


def with_checked_bodies(node: Node, bodies: Sequence[Graph]) -> Node:
    used = dict.fromkeys(tensor for body in bodies for tensor in body.state)
    if node.kind == "WHILE" and "turns" not in node.options:
        used[OVERRAN] = None
    state = sorted(used, key=lambda tensor: tensor is OVERRAN)  # Last, where `_has_ended` looks.
    operands, outputs = (*node.operands, *state), (*node.outputs, *state)
    return replace(node, operands=operands, outputs=outputs, bodies=tuple(bodies))


def _has_ended(node: Node, last: np.ndarray) -> bool:
    return node.inputs[-1] is not OVERRAN or not last.any()


OPERATORS = tuple(
    Operator(kind, TENSOR_TYPES, is_defined=_has_ended, domain_operands=(-1,))
    for kind in ("IF", "WHILE")
)
