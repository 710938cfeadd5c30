"""A dense layer in a loop takes several turns at once, unless its result is fed back to it.

On a single row it reads a weight for each product, and that is slow from flash. So the body is
cut at each such layer, and the parts take turns, a block of rows at a time. For a recurrent layer:

    for each block:   8 turns: slice the input | once: the input's layer | 8 turns: all the rest

The tensors that cross a cut have a buffer with a row for each turn of a block. So the RAM that
this takes does not depend on the number of turns.
"""

import math
from collections import defaultdict
from dataclasses import replace

from microtune.model.convolution import Convolution
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import Blocks
from microtune.ops.operator import ACTIVATION_TYPES

_MOST_ROWS, _MOST_FLOAT_ROWS = 8, 16  # Float weights take longer to read.


def in_blocks(graph: Graph) -> Graph:
    return replace(graph, nodes=tuple(_cut(n) if can_block(n) else n for n in graph.nodes))


def can_block(node: Node) -> bool:
    if node.kind != "WHILE" or node.options.get("turns", 0) < 2:
        return False
    (body,) = node.bodies
    return not body.state and not any(n.bodies for n in body.nodes) and bool(_free_layers(body))


def _free_layers(body: Graph) -> set[Node]:
    """The dense layers whose inputs do not depend on their own earlier results."""

    def is_free(node: Node) -> bool:
        if node.kind != "FULLY_CONNECTED" or not Convolution.matching(node, *ACTIVATION_TYPES):
            return False
        data = node.inputs[0]
        if data.is_constant or data in body.inputs[len(body.outputs) :]:
            return False
        # Fast kernels count on their tensors starting at a word, and so each row of results has to.
        is_plain = node.output.nbytes % 4 == 0 and node.output not in body.outputs
        return is_plain and data not in _reached(body, node.output)

    return set(filter(is_free, body.nodes))


def _results(body: Graph) -> dict[Tensor, Tensor]:
    """Each variable's next value."""
    return dict(zip(body.inputs, body.outputs, strict=False))


def _reached(body: Graph, start: Tensor) -> set[Tensor]:
    """What depends on it, in this turn or a later one."""
    found, count = {start}, 0
    while len(found) > count:
        count = len(found)
        for node in body.nodes:
            found.update(() if found.isdisjoint(node.inputs) else node.outputs)
        found.update(old for old, new in _results(body).items() if new in found)
    return found


def _parts(body: Graph, layers: set[Node]) -> dict[Tensor, int]:
    """The number of the earliest part that can make each tensor. The odd ones are the layers."""
    parts, before = defaultdict[Tensor, int](int), None
    while parts != before:
        before = dict(parts)
        for node in body.nodes:
            latest = max(parts[tensor] for tensor in node.inputs)
            parts |= dict.fromkeys(node.outputs, latest + latest % 2 + (node in layers))
        parts |= {old: parts[new] for old, new in _results(body).items()}
    return parts


def _with_plain_inputs(body: Graph) -> Graph:
    """A layer reads its rows end to end. Only a plain copy can write one inside a word."""
    layers, copies, nodes = _free_layers(body), dict[Tensor, Tensor](), []
    for node in body.nodes:
        if node in layers and (data := node.inputs[0]).nbytes % 4:
            if data not in copies:
                copies[data] = replace(data)
                nodes.append(Node("READ_VARIABLE", (data,), (copies[data],), {}, node.indices))
            node = node.substitute(copies)
        nodes.append(node)
    return replace(body, nodes=tuple(nodes))


def _cut(loop: Node) -> Node:
    body, turns = _with_plain_inputs(loop.bodies[0]), loop.options["turns"]
    results, layers, readers = _results(body), _free_layers(body), body.readers()
    most = _MOST_FLOAT_ROWS if any(n.output.dtype == "float32" for n in layers) else _MOST_ROWS
    rows = math.ceil(turns / math.ceil(turns / most))  # The last block is nearly full too.
    part_of, nodes = _parts(body, layers), defaultdict[int, list[Node]](list)
    made, carried = {*results, *body.producers()}, {*results, *body.outputs}
    passed: dict[Tensor, Tensor] = {}  # What later parts read in place of each.
    # A next value that is made last can be written over its variable.
    for node in sorted(body.nodes, key=lambda each: not any(map(readers.get, each.outputs))):
        part = part_of[node.output]
        earlier = [tensor for tensor in node.inputs if tensor in made and part_of[tensor] < part]
        for tensor in (tensor for tensor in earlier if tensor not in passed):
            passed[tensor] = replace(tensor) if tensor in carried else tensor
            if tensor in carried:  # The next turn writes over it, so the buffer gets a copy.
                own = nodes[part_of[tensor]]
                copy = Node("RESHAPE", (tensor,), (passed[tensor],), {}, node.indices)
                own.insert(0 if tensor in results else len(own), copy)
        nodes[part].append(node.substitute({tensor: passed[tensor] for tensor in earlier}))

    packed = {passed[tensor] for node in layers for tensor in node.inputs[:1]}
    buffers = {row: _buffer(row, rows, row in packed) for row in passed.values()}
    bodies = []
    for part in sorted(nodes):
        variables = [variable for variable in results if part_of[variable] == part]
        inside = [node.substitute(buffers) if part % 2 else node for node in nodes[part]]
        written = [tensor for node in inside for tensor in node.outputs]
        read = (t for node in inside for t in node.inputs if t.data is None and t not in written)
        given = (t for t in written if t in buffers or t in buffers.values())
        outputs = (*map(results.__getitem__, variables), *given)
        bodies.append(Graph(tuple(dict.fromkeys((*variables, *read))), outputs, tuple(inside)))
    blocks = Blocks(rows, body.inputs, buffers)
    return replace(loop, options={**loop.options, "blocks": blocks}, bodies=tuple(bodies))


def _buffer(row: Tensor, rows: int, is_packed: bool) -> Tensor:
    """Unless it is packed, each row starts at a word."""
    if is_packed or row.nbytes % 4 == 0:
        return replace(row, shape=(rows, *row.shape))
    return replace(row, shape=(rows, 4 * math.ceil(row.nbytes / 4) // row.item_bytes))
