"""Wrapping generated code in the table through which the device's runtime reaches it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from microtune.boards.profile import ExternalFlash
from microtune.c_text import render
from microtune.model.graph import Node, Tensor
from microtune.program.call import Call
from microtune.program.chain import layers_of
from microtune.program.chain_call import ChainCall
from microtune.program.library import Library, Placement
from microtune.program.module import Buffer, Module, Piece, Program, Step
from microtune.program.packing import aligned
from microtune.program.symbols import SymbolTable
from microtune.program.weight_places import WeightPlaces
from microtune.targets.target import Target

_GUARD = Buffer("guard", (32,), "uint8")


def _buffer(tensor: Tensor) -> Buffer:
    return Buffer(tensor.name, tensor.shape, tensor.dtype, tensor.signature_name)


def model_layers(library: Library) -> list[Node]:
    """The nodes behind the steps of the library's program."""
    return [layer for call in library.plan.calls for layer in layers_of(call.node)]


def model_tensors(library: Library) -> list[Tensor]:
    """The tensors behind the buffers of the library's program."""
    used = (t for node in model_layers(library) for t in (*node.inputs, *node.outputs))
    variables = (tensor for tensor in used if not tensor.is_constant)
    return list(dict.fromkeys([*library.graph.inputs, *library.graph.outputs, *variables]))


def model_module(library: Library, compact: bool = False, caller_arena: bool = False) -> Module:
    """The library, compiled as it ships, as one program that can also run a step at a time."""
    library = library.as_shipped()
    graph, calls = library.graph, library.plan.calls
    tensors = model_tensors(library)
    position = {tensor: number for number, tensor in enumerate(tensors)}
    steps = tuple(
        Step(
            node.label,
            node.kind,
            node.indices,
            len(node.inputs),
            tuple(map(position.__getitem__, node.outputs)),
            isinstance(call, ChainCall),
        )
        for call in calls
        for node in layers_of(call.node)
    )
    inputs, outputs = (tuple(position[t] for t in side) for side in (graph.inputs, graph.outputs))
    pieces, cases = list[Piece](), list[tuple[range, str, bool]]()
    memory = {t: (library.addresses.get(t), t.nbytes) for t in tensors}
    first_steps = itertools.accumulate((len(layers_of(call.node)) for call in calls), initial=0)
    for call, first_step in zip(calls, first_steps, strict=False):
        start = len(pieces)
        if isinstance(call, ChainCall):
            pieces += [replace(piece, step=first_step + piece.step) for piece in call.pieces]
            scratch = library.addresses.get(call), call.function.scratch_bytes
            memory |= dict.fromkeys(call.buffers, scratch)
            statement = library.statement(call, {call.span: "span"})
        else:
            pieces.append(Piece(first_step, 0, 0))
            statement = library.statement(call)
        cases.append((range(start, len(pieces)), statement, isinstance(call, ChainCall)))
    buffers, has_chains = tuple(map(_buffer, tensors)), any(step.is_stage for step in steps)
    program = Program(library.name, buffers, inputs, outputs, steps, tuple(pieces) * has_chains)
    placement = Placement(caller_arena)
    table = render(
        __package__,
        "model_table.c",
        library=library,
        name=library.name,
        graph=graph,
        memory=memory.values(),
        cases=cases,
        placement=placement,
    )
    files = library.files(placement, compact) | {"mt_programs.c": table}
    external_bytes = library.places.external_bytes
    # The library's figure leaves out the arguments that its caller stacks.
    stack_bytes = library.stack_bytes + 4 * (len(graph.inputs) + len(graph.outputs))
    return Module(library.target, files, (program,), stack_bytes, external_bytes)


@dataclass(frozen=True)
class _Trial:
    program: Program
    offsets: list[int]
    statement: str


def trial_module(
    calls: Sequence[Call], target: Target, external: ExternalFlash | None = None
) -> Module:
    """Each call as a program of its own. All share one pool of RAM.

    A program's buffers are its inputs, then guards, then its outputs. It must change nothing that
    comes before its outputs. If `external` is given, all constants go there.
    """
    symbols = SymbolTable("trial")
    trials = [_trial(f"trial{number}", call, symbols) for number, call in enumerate(calls)]
    keys = symbols.constant_keys if external else []
    places = WeightPlaces(dict.fromkeys(keys, "external_flash"), external)
    files = symbols.files(target, compact=True, places=places, library=None, placement=Placement())
    pool_bytes = max(map(trial_ram_bytes, calls))
    files["mt_programs.c"] = render(
        __package__, "trial_table.c", trials=trials, pool_bytes=pool_bytes
    )
    programs = tuple(trial.program for trial in trials)
    stack_bytes = 2 * max(call.stack_bytes for call in calls)
    return Module(target, files, programs, stack_bytes, places.external_bytes)


def trial_ram_bytes(call: Call) -> int:
    return (
        sum(aligned(size) + _GUARD.nbytes for size in _trial_sizes(call).values()) + _GUARD.nbytes
    )


def _trial_sizes(call: Call) -> dict[Any, int]:
    """Scratch comes first, where a small model's arena would be."""
    tensors = (
        tensor for tensor in (*call.node.inputs, *call.node.outputs) if not tensor.is_constant
    )
    return {call: call.function.scratch_bytes} | {tensor: tensor.nbytes for tensor in tensors}


def _trial(name: str, call: Call, symbols: SymbolTable) -> _Trial:
    sizes = _trial_sizes(call)
    spans = (aligned(size) + _GUARD.nbytes for size in sizes.values())
    offsets = dict(zip(sizes, itertools.accumulate(spans, initial=_GUARD.nbytes), strict=False))
    guards = [0, *(offsets[key] + size for key, size in sizes.items())]
    inputs = [tensor for tensor in dict.fromkeys(call.node.inputs) if not tensor.is_constant]
    outputs = call.node.outputs
    buffers = (*map(_buffer, inputs), *[_GUARD] * len(guards), *map(_buffer, outputs))
    positions = range(len(buffers))
    return _Trial(
        Program(name, buffers, tuple(positions[: len(inputs)]), tuple(positions[-len(outputs) :])),
        [
            *(offsets[tensor] for tensor in inputs),
            *guards,
            *(offsets[tensor] for tensor in outputs),
        ],
        symbols.invocation(
            call, {key: f"(trial_arena + {offset})" for key, offset in offsets.items()}
        ),
    )
