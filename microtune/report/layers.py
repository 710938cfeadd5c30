"""What a report says of each layer of a build, apart from its time."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from microtune.kernels.c.plain import PlainLoops
from microtune.kernels.weights.formats import DENSE, format_in
from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.control import repeats
from microtune.ops.registry import OPERATORS
from microtune.planning.problem import Build
from microtune.program.call import Call, padded_size
from microtune.program.chain import layers_of
from microtune.program.harness import model_layers
from microtune.program.library import Library
from microtune.report.advice import advice_for
from microtune.report.schema import ArenaBlock, Layer

Indices = tuple[int, ...]  # The operators of the user's model that one row of a report covers.

_FEWEST_REPEATS = 3


def operator_label(graph: Graph, indices: Sequence[int]) -> str:
    kinds = "+".join(graph.kinds[index] for index in indices)
    ours = (
        "input window" if graph.stream else "state and copies" if graph.state else "output copies"
    )
    return f"{'+'.join(map(str, indices))} {kinds}".strip() or ours


def describe_layers(
    build: Build, imported: Graph, code_bytes: int, cycles: Mapping[Indices, int | None]
) -> dict[Indices, Layer]:
    """In running order. `code_bytes` is the size of all the code, as it was compiled.

    `cycles` has each row's time, where that was counted in cycles or instructions.
    """
    library, rows = build.library, defaultdict[Indices, list[Node]](list)
    for node in model_layers(library):
        rows[node.indices].append(node)
    chains = [call.node for call in library.plan.calls if call.node.kind == "CHAIN"]
    chain_of = {layer.indices: n for n, chain in enumerate(chains) for layer in layers_of(chain)}
    configs = {node: c for node, c in build.configs.items() if c.schedule != PlainLoops.name}
    names, constants = _own_names(imported), defaultdict[Indices, list[np.ndarray]](list)
    for row, part in _parts_by_row(library):
        constants[row] += part.kernel.constants if part.node.kind != "CHAIN" else []
    flash, external = _flash_by_row(library, code_bytes)
    sources, groups = _sources(library.graph, rows), _repeat_groups(rows)
    return {
        indices: Layer(
            name=operator_label(library.graph, indices),
            indices=list(indices),
            schedule=next((str(configs[node]) for node in nodes if node in configs), None),
            chain=chain_of.get(indices),
            own_name=next((names[index] for index in indices if index in names), ""),
            input_shapes=[list(tensor.shape) for tensor in _inputs(nodes)],
            output_shape=list(nodes[-1].output.shape),
            macs=sum(map(macs_of, nodes)),
            flash_bytes=flash[indices],
            weight_format=_weight_format(nodes, build),
            external_flash_bytes=external[indices],
            memory=library.places.of(*constants[indices]) if constants[indices] else None,
            reads=sources[indices],
            repeat_group=groups.get(indices),
            advice=advice_for(nodes, build, cycles[indices], bool(external[indices])),
        )
        for indices, nodes in rows.items()
    }


def arena_blocks(library: Library) -> list[ArenaBlock]:
    last_step = len(library.plan.calls) - 1
    return [
        ArenaBlock(
            name=block.name,
            offset=block.offset,
            bytes=block.size,
            first=max(block.first, 0),
            last=min(block.last, last_step),
        )
        for block in library.plan.blocks
    ]


def macs_of(node: Node) -> int:
    """Of an IF's longer branch, and of all a loop's turns, or one where they are not counted."""
    if not node.bodies:
        return OPERATORS[node.kind].macs(node)
    times = repeats(node)
    each = [sum(times[inner] * macs_of(inner) for inner in body.nodes) for body in node.bodies]
    return max(each) if node.kind == "IF" else sum(each)


def _weight_format(nodes: Sequence[Node], build: Build) -> str | None:
    """A row with several layers, as a loop or a stream's parts make, has each of their formats."""
    inner = (each for node in nodes for each in (node, *repeats(node)))
    layers = (n for n in inner if n.kind in CONVOLUTION_KINDS and n.inputs[1].is_constant)
    found = (format_in(build.configs[n].knobs) if n in build.configs else DENSE for n in layers)
    return ", ".join(sorted(set(found))) or None


def _own_names(imported: Graph) -> dict[int, str]:
    """TFLite does not name operators, so there a layer goes by the tensor that it makes."""
    outputs = {index: node.output.name for node in imported.nodes for index in node.indices}
    return outputs | {index: name for index, name in enumerate(imported.operator_names) if name}


def _inputs(nodes: Sequence[Node]) -> list[Tensor]:
    made = {tensor for node in nodes for tensor in node.outputs}
    read = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
    return [tensor for tensor in read if not tensor.is_constant and tensor not in made]


def _parts_by_row(library: Library) -> Iterator[tuple[Indices, Call]]:
    for call in library.plan.calls:
        rows = [layer.indices for layer in layers_of(call.node)]
        for part in call.parts:
            yield part.node.indices if part.node.indices in rows else rows[0], part


def _flash_by_row(library: Library, code_bytes: int) -> tuple[Counter[Indices], Counter[Indices]]:
    """Inside the chip, and outside.

    What is shared counts for the first row that uses it. Code is divided by its estimates.
    """
    constants: dict[bytes, tuple[Indices, np.ndarray]] = {}
    code: dict[Hashable, tuple[Indices, int]] = {}
    for row, part in _parts_by_row(library):
        code.setdefault((part.function.body, part.kernel.routines), (row, part.code_bytes))
        for values in part.kernel.constants:
            constants.setdefault(values.tobytes(), (row, values))
    inside, outside = Counter[Indices](), Counter[Indices]()
    for row, values in constants.values():
        is_outside = library.places.of(values) == "external_flash"
        (outside if is_outside else inside)[row] += padded_size(values)
    estimated = sum(size for _, size in code.values())
    for row, size in code.values():
        inside[row] += size * code_bytes // estimated
    return inside, outside


def _sources(graph: Graph, rows: Mapping[Indices, list[Node]]) -> dict[Indices, list[int]]:
    """The positions of the rows whose results each row reads, through any views between them."""
    positions = {indices: position for position, indices in enumerate(rows)}
    running = {node for nodes in rows.values() for node in nodes}
    makers: dict[Tensor, int] = {}
    sources = {indices: set[int]() for indices in rows}
    for node in (layer for step in graph.nodes for layer in layers_of(step)):
        read = [makers[tensor] for tensor in node.inputs if tensor in makers]
        if node in running:
            own = positions[node.indices]
            sources[node.indices].update(position for position in read if position != own)
            makers |= dict.fromkeys(node.outputs, own)
        elif read:
            makers[node.output] = read[0]
    return {indices: sorted(found) for indices, found in sources.items()}


def _repeat_groups(rows: Mapping[Indices, list[Node]]) -> dict[Indices, int]:
    """Weights that many rows share show an unrolled layer. Its steps then repeat other rows too."""
    weights = {indices: tuple(map(_weights, nodes)) for indices, nodes in rows.items()}
    uses = Counter(each for each in weights.values() if any(each))
    if max(uses.values(), default=0) < _FEWEST_REPEATS:
        return {}
    alike = defaultdict[Hashable, list[Indices]](list)
    for indices, nodes in rows.items():
        work = tuple((node.kind, node.output.shape) for node in nodes)
        alike[work, weights[indices]].append(indices)
    groups = (group for group in alike.values() if len(group) >= _FEWEST_REPEATS)
    return {indices: number for number, group in enumerate(groups) for indices in group}


def _weights(node: Node) -> bytes:
    constants = (tensor for tensor in node.inputs if tensor.is_constant and macs_of(node))
    return b"".join(np.asarray(tensor.data).tobytes() for tensor in constants if tensor.shape[1:])
