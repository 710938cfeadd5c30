"""Fuses tables and per-channel scaling into the layer before, once every kernel has been chosen.

So it changes no task, and takes no kernel away. A routine copies a table to its stack each time
that it is called, so whether fusing pays depends on the kernel. Where a layer cannot take the
scalings that follow it, the first of those may take the rest.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from tvm import tirx

from microtune.kernels import orders
from microtune.kernels.c.channel_tables import ChannelTables, table_input, table_of
from microtune.kernels.schedule import Config, Schedule
from microtune.machine.isa.thumb1 import OutOfReachError
from microtune.machine.stack_table import STAGING, is_staged
from microtune.model.graph import Node, Tensor
from microtune.planning.problem import Build, Problem, Slot
from microtune.program.call import Call
from microtune.program.chain import FUSED_LAYERS
from microtune.targets.target import Target
from microtune.targets.work import NOTHING, Work
from microtune.tir.counting import statement_work
from microtune.tir.kernel import Expr, Kernel

_MOST_COST = 0.85  # Of the separate pass. The rest is a margin for the estimates' error.
_LEAST_CYCLES_EACH = 2.4  # A load that estimates hide may stall a kernel whose slots are all full.
_MOST_GROWTH = 1.02  # Of the arena. A separate pass can move its tensor to where it packs better.
_CYCLES_FOR_A_BYTE = 4  # What tables for each channel have to save, for the flash that they add.
_LONGEST_RUN = 5  # Every part of a run may be tried.
_fused_nodes: "WeakKeyDictionary[Node, dict[Node, Node]]" = WeakKeyDictionary()


def with_fused_tables(problem: Problem, build: Build) -> Build:
    """The same build if nothing gains, or if the result does not fit."""
    room, old = problem.room, build.library
    # Places were chosen for these kernels' constants, and a pace was checked against their code.
    if old.places.moved or room.pace:
        return build
    calls, configs = {call.node: call for call in old.plan.calls}, dict(build.configs)
    fused, dropped, spare_flash = (
        dict[Node, Call](),
        set[Node](),
        room.flash_bytes - old.flash_bytes,
    )
    for layer, *tables in _runs(problem, build):
        nodes = [slot.node for slot in (layer, *tables)]
        if not fused.keys().isdisjoint(nodes) or not dropped.isdisjoint(nodes):
            continue
        if not (found := _fusion(layer, tables, build)):
            continue
        config, call, saved = found
        added = call.flash_bytes - sum(calls[node].flash_bytes for node in nodes)
        is_large = any(table_input(node) and node.kind != "LOOKUP" for node in nodes)
        if not is_large or added <= min(saved / _CYCLES_FOR_A_BYTE, spare_flash):
            fused[layer.node], configs[call.node] = call, config
            dropped.update(nodes[1:])
            spare_flash -= added
    if not fused:
        return build
    kept = tuple(fused[n].node if n in fused else n for n in old.graph.nodes if n not in dropped)
    ordered = [fused.get(node, call) for node, call in calls.items() if node not in dropped]
    graph = replace(old.graph, nodes=kept)
    library = room.library(problem.name, graph, ordered, old.plan.arena_bytes)
    if library.plan.arena_bytes > _MOST_GROWTH * old.plan.arena_bytes or not room.holds(library):
        return build
    return replace(build, library=library, configs=configs)


def _runs(problem: Problem, build: Build) -> Iterator[list[Slot]]:
    """Each layer with tables that follow it, where nothing else reads what lies between. For one
    layer, the longest run comes first."""
    graph, calls = build.library.graph, {call.node: call for call in build.library.plan.calls}
    readers = Counter([*graph.outputs, *(t for node in graph.nodes for t in node.inputs)])
    # A call that is not its task's own reads or makes a resident copy of weights.
    slots = [
        slot
        for slot in problem.layers
        if calls.get(slot.node) is slot.task.call(build.configs[slot.layer], slot.node)
    ]
    tables = {
        between: slot
        for slot in slots
        if (between := table_input(slot.node))
        and readers[between] == 1
        and all(map(_is_plain, (between, slot.node.output)))
        # For a model's output, the arena would shrink, and limits are planned without that gain.
        and slot.node.output not in graph.outputs
    }
    for slot in slots:
        run = [slot]
        while len(run) < _LONGEST_RUN and (following := tables.get(run[-1].node.output)):
            run.append(following)
        yield from (run[:length] for length in range(len(run), 1, -1))


def _fusion(layer: Slot, tables: Sequence[Slot], build: Build) -> tuple[Config, Call, float] | None:
    """With the cycles that it saves, if that is enough."""
    config, nodes = build.configs[layer.layer], [slot.node for slot in tables]
    own, *passes = (s.task.estimate(build.configs[s.layer]).cycles for s in (layer, *tables))
    family = layer.task.family_for(config, layer.node)
    if family.target.is_microcontroller and ChannelTables.applies(layer.node):
        family = ChannelTables(layer.node, family.target)
        fastest = min(family.space(), key=lambda knobs: family.estimate(knobs).cycles)
        config = Config(family.name, fastest)
    if not (found := fused_call(family, config, nodes)):
        return None
    call, cycles = found
    added = max(cycles - own, _LEAST_CYCLES_EACH * call.node.output.size)
    added += _staging_cycles(call.kernel, layer.node.output, family.target)
    return (config, call, sum(passes) - added) if added <= _MOST_COST * sum(passes) else None


def fused_call(
    plain: Schedule, config: Config, tables: Sequence[Node]
) -> tuple[Call, float] | None:
    """The layer's kernel with the tables, and its estimate, if its family has one."""
    family = plain.with_table(table_of(*tables))
    if not family or not orders.accepts(family, config.knobs):
        return None
    try:
        kernel = orders.build(family, config.knobs)
    except OutOfReachError:
        return None
    node = _fused_node(plain.node, tables)
    arguments = (node.output if each is plain.node.output else each for each in kernel.arguments)
    call = Call.of(node, replace(kernel, arguments=tuple(arguments)))
    return call, orders.estimate(family, config.knobs).cycles


def _is_plain(tensor: Tensor) -> bool:
    return not (tensor.is_state or tensor.view)


def _fused_node(layer: Node, tables: Sequence[Node]) -> Node:
    """Every build has the same one, so that their configs can be compared."""
    node = replace(
        layer,
        outputs=tables[-1].outputs,
        options={**layer.options, FUSED_LAYERS: (replace(layer), *tables)},
        indices=tuple(sorted({index for each in (layer, *tables) for index in each.indices})),
    )
    return _fused_nodes.setdefault(layer, {}).setdefault(tables[-1], node)


def _staging_cycles(kernel: Kernel, output: Tensor, target: Target) -> float:
    """For all the calls of its routines that copy a table."""
    names = {routine.name for routine in kernel.routines if is_staged(routine.table)}

    def turns(count: Expr) -> int:
        return int(count) if isinstance(count, tirx.IntImm) else max(output.shape[:-1], default=1)

    def cycles(each_call: Work) -> float:
        body = kernel.function.body
        work, _ = statement_work(body, lambda name: each_call if name in names else NOTHING, turns)
        return target.cycles(work)

    return cycles(STAGING) - cycles(NOTHING)
