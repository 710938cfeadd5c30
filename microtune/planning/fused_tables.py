"""Fuses a table of results into the layer before it, once every kernel has been chosen.

So it changes no task, and takes no kernel away. A routine copies the table to its stack each time
that it is called, so whether fusing pays depends on the kernel.
"""

from collections import Counter
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from tvm import tirx

from microtune.kernels import orders
from microtune.kernels.schedule import Config
from microtune.machine.isa.thumb1 import OutOfReachError
from microtune.machine.stack_table import STAGING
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
_fused_nodes: "WeakKeyDictionary[Node, Node]" = WeakKeyDictionary()


def with_fused_tables(problem: Problem, build: Build) -> Build:
    """The same build if nothing gains, or if the result does not fit."""
    room, old = problem.room, build.library
    # Places were chosen for these kernels' constants, and a pace was checked against their code.
    if old.places.moved or room.pace:
        return build
    calls = {call.node: call for call in old.plan.calls}
    readers = Counter([*old.graph.outputs, *(t for node in old.graph.nodes for t in node.inputs)])
    # A call that is not its task's own reads or makes a resident copy of weights.
    makers = {
        slot.node.output: slot
        for slot in problem.layers
        if calls.get(slot.node) is slot.task.call(build.configs[slot.layer], slot.node)
    }
    fused, dropped = dict[Node, Call](), set[Node]()
    for lookup in (slot for slot in makers.values() if slot.node.kind == "LOOKUP"):
        between = lookup.node.inputs[0]
        is_private = readers[between] == 1 and all(map(_is_plain, (between, lookup.node.output)))
        # For a model's output, the arena would shrink, and limits are planned without that gain.
        is_last = lookup.node.output in old.graph.outputs
        if is_last or not is_private or not (layer := makers.get(between)):
            continue
        separate = lookup.task.estimate(build.configs[lookup.layer]).cycles
        config = build.configs[layer.layer]
        if call := fused_call(layer, config, lookup.node, _MOST_COST * separate):
            fused[layer.node] = call
            dropped.add(lookup.node)
    if not fused:
        return build
    nodes = tuple(fused[n].node if n in fused else n for n in old.graph.nodes if n not in dropped)
    ordered = [fused.get(node, call) for node, call in calls.items() if node not in dropped]
    graph = replace(old.graph, nodes=nodes)
    library = room.library(problem.name, graph, ordered, old.plan.arena_bytes)
    if library.plan.arena_bytes > _MOST_GROWTH * old.plan.arena_bytes or not room.holds(library):
        return build
    configs = build.configs | {call.node: build.configs[node] for node, call in fused.items()}
    return replace(build, library=library, configs=configs)


def fused_call(layer: Slot, config: Config, lookup: Node, most_cycles: float) -> Call | None:
    """The layer's kernel with the table, if its family has one that adds no more than that."""
    family = layer.task.family_for(config, layer.node).with_table(np.asarray(lookup.inputs[1].data))
    if not family or not orders.accepts(family, config.knobs):
        return None
    try:
        kernel = orders.build(family, config.knobs)
    except OutOfReachError:
        return None
    added = orders.estimate(family, config.knobs).cycles - layer.task.estimate(config).cycles
    added = max(added, _LEAST_CYCLES_EACH * lookup.output.size)
    staging = _staging_cycles(kernel, layer.node.output, family.target)
    if not staging or added + staging > most_cycles:
        return None
    arguments = (lookup.output if each is layer.node.output else each for each in kernel.arguments)
    return Call.of(_fused_node(layer.node, lookup), replace(kernel, arguments=tuple(arguments)))


def _is_plain(tensor: Tensor) -> bool:
    return not (tensor.is_state or tensor.view)


def _fused_node(layer: Node, lookup: Node) -> Node:
    """Every build has the same one, so that their configs can be compared."""
    if layer not in _fused_nodes:
        _fused_nodes[layer] = replace(
            layer,
            outputs=lookup.outputs,
            options={**layer.options, FUSED_LAYERS: (replace(layer), lookup)},
            indices=tuple(sorted({*layer.indices, *lookup.indices})),
        )
    return _fused_nodes[layer]


def _staging_cycles(kernel: Kernel, output: Tensor, target: Target) -> float:
    """For all the calls of its routines that read the table. Zero if it has none."""
    names = {routine.name for routine in kernel.routines if routine.table is not None}

    def turns(count: Expr) -> int:
        return int(count) if isinstance(count, tirx.IntImm) else max(output.shape[:-1], default=1)

    def cycles(each_call: Work) -> float:
        body = kernel.function.body
        work, _ = statement_work(body, lambda name: each_call if name in names else NOTHING, turns)
        return target.cycles(work)

    return cycles(STAGING) - cycles(NOTHING)
