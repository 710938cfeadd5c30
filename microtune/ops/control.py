"""IF and WHILE, whose work is in the node's `bodies`. program/control.py makes their code.

    IF      operands: flag, shared...          bodies: then, and maybe else     (shared) -> outputs
    WHILE   operands: initial..., shared...    bodies: a turn, and maybe a test
            a turn: (variables, shared) -> variables        the test: (variables, shared) -> flag

A WHILE has either a test or the option `turns`. Bodies name constants and state directly, and once
a node is checked, its state is also last among its operands and its outputs. An initial value that
is a constant of one element fills its variable, so a long buffer takes no flash.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.operator import TENSOR_TYPES, Operator

# Set when a loop is stopped at its bound. A run clears it first, and returns it.
OVERRAN = Tensor("overran", (1,), "int32", data=np.zeros(1, np.int32), is_state=True)


@dataclass(frozen=True)
class Blocks:
    """The option `blocks`, of a WHILE whose bodies are the parts that rewrites/blocks.py has cut.

    A part's variables are first among its inputs and its outputs. The rest go by their identity.
    """

    rows: int  # How many turns make a block.
    inputs: tuple[Tensor, ...]  # Of the body before it was cut: one for each operand.
    buffers: Mapping[Tensor, Tensor]  # What goes from part to part: a block's, by one turn's.

    def runs_once(self, part: Graph) -> bool:
        """For each block, and not for each turn."""
        return part.outputs[0] in self.buffers.values()

    @property
    def nbytes(self) -> int:
        return sum(whole.nbytes for whole in self.buffers.values())


def repeats(node: Node) -> dict[Node, int]:
    """How often each node within it runs, where that is known, and otherwise 1."""
    turns, blocks = node.options.get("turns", 1), node.options.get("blocks")
    found: dict[Node, int] = {}
    for body in node.bodies:
        times = math.ceil(turns / blocks.rows) if blocks and blocks.runs_once(body) else turns
        for inner in body.nodes:
            found |= {each: times * count for each, count in ({inner: 1} | repeats(inner)).items()}
    return found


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
    operands = tuple(map(_shortened, initial))
    return _closed(Node("WHILE", operands, tuple(final), options, indices, bodies=tuple(bodies)))


def is_filler(initial: Tensor) -> bool:
    return initial.is_constant and initial.size == 1 and initial.item_bytes <= 4


def _shortened(initial: Tensor) -> Tensor:
    if not initial.is_constant:
        return initial
    values = np.asarray(initial.data)
    first = replace(initial, shape=(1,), data=values.ravel()[:1])
    is_uniform = values.size > 1 and values.tobytes() == values.ravel()[0].tobytes() * values.size
    return first if is_uniform and is_filler(first) else initial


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


OPERATORS = (
    *(
        Operator(kind, TENSOR_TYPES, is_defined=_has_ended, domain_operands=(-1,))
        for kind in ("IF", "WHILE")
    ),
    # They stand for a WHILE while it is being quantised, as quantizer/loops.py describes.
    *(Operator(kind, TENSOR_TYPES, is_internal=True) for kind in ("LOOP_VARIABLE", "LOOP_END")),
)
