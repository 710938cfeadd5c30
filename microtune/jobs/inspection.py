"""What a model holds and needs, without compiling it."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Unpack

from microtune.boards.catalog import list_boards, load_board
from microtune.boards.profile import Board
from microtune.errors import DoesNotFitError, ModelError
from microtune.frontend.checking import checked, refuse_whole_model, review
from microtune.frontend.load import ModelSource, read_model
from microtune.frontend.options import ModelOptions
from microtune.jobs.builds import BoardSource
from microtune.jobs.loading import refuse_far_too_large
from microtune.jobs.summary import board_memory
from microtune.kernels.registry import schedules_for
from microtune.long_steps import long_step
from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.convolution import as_dense
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from microtune.planning.problem import Build
from microtune.program.residence import saved_waits
from microtune.report.layers import macs_of
from microtune.report.schema import BoardFit, BoardMemory, Inspection, OperatorFacts, TensorFacts

_CODE_THAT_RUNS = 0.4  # Of its estimated size, which is meant to be well over.


def inspect_model(
    model: ModelSource,
    board: BoardSource | None = None,
    *,
    yield_every: int | None = None,
    **model_options: Unpack[ModelOptions],
) -> Inspection:
    """Unsupported operators and a model that is too large are reported, not raised.

    With no board, it is tried on every built-in microcontroller board.
    """
    limits = Limits(yield_every=yield_every)
    profile = None if board is None else load_board(board)
    graph = read_model(model, **model_options)
    refuse_whole_model(graph)
    boards = [profile] if profile else _microcontroller_boards()
    operators = _operators(graph, boards)
    fits, problem = list[BoardFit](), None
    try:
        ready = functools.cache(lambda: checked(graph))
        with long_step(f"Planning for {profile.name if profile else 'each board'}"):
            for each in boards:
                fit, refusal = _fit(graph, ready, each, limits)
                fits.append(fit)
                problem = refusal if profile else None
    except ModelError as error:
        fits, problem = [], str(error)
    own = fits[0] if profile and fits else None
    return Inspection(
        board=profile.name if profile else None,
        inputs=list(map(_facts, graph.inputs)),
        outputs=list(map(_facts, graph.named_outputs)),
        operators=operators,
        macs=sum(operator.macs for operator in operators),
        ram_bytes=own.ram_bytes if own else None,
        flash_bytes=own.flash_bytes if own else None,
        external_flash_bytes=own.external_flash_bytes if own else 0,
        time_us=own.time_us if own else None,
        board_memory=board_memory(profile) if profile else BoardMemory(),
        fits=own.fits if own else None,
        problem=problem,
        notes=list(graph.notes),
        boards=[] if profile else sorted(fits, key=lambda fit: fit.time_us or math.inf),
    )


def _microcontroller_boards() -> list[Board]:
    return [
        board
        for board in list_boards()
        if board.cpu.is_microcontroller and board.name != board.cpu.name and not board.qemu
    ]


def _operators(graph: Graph, boards: list[Board]) -> list[OperatorFacts]:
    found, parts = review(graph), defaultdict[int, list[Node]](list)
    for node in found.nodes:
        for index in node.indices[:1]:
            parts[index].append(node)
    problems = {
        node.indices[0]: problem for node, problem in found.problems.items() if node.indices
    }
    targets = {board.cpu.name: board.target for board in boards}.values()
    return [
        OperatorFacts(
            index=index,
            kind=graph.kinds[index] if graph.kinds else node.kind,
            output_shape=[size for output in node.outputs[:1] for size in output.shape],
            macs=sum(map(macs_of, parts[index])),
            supported=index not in problems,
            tunable=any(
                schedules_for(as_dense(layer), target)
                for layer in Graph((), (), tuple(parts[index])).all_nodes
                for target in targets
            ),
            problem=problems.get(index),
        )
        for index, node in {node.indices[0]: node for node in graph.nodes if node.indices}.items()
    ]


def _fit(
    graph: Graph, ready: Callable[[], Graph], board: Board, limits: Limits
) -> tuple[BoardFit, str | None]:
    """With the refusal, if it does not fit."""
    names = {"board": board.name, "cpu": board.cpu.name}
    try:
        refuse_far_too_large(graph, board)
        build = prepare(ready(), board, limits).first_guess
        build.library.as_shipped()
    except DoesNotFitError as error:
        sizes = {"ram_bytes": error.ram_bytes, "flash_bytes": error.flash_bytes}
        return BoardFit.model_validate({**names, **sizes, "fits": False}), str(error)
    library, hertz = build.library, board.clock_hz
    is_timed = board.cpu.is_microcontroller and not board.cpu.is_generic
    fit = BoardFit(
        **names,
        fits=True,
        ram_bytes=library.ram_bytes,
        flash_bytes=library.flash_bytes,
        external_flash_bytes=library.places.external_bytes,
        time_us=round(1e6 * estimated_cycles(build) / hertz, 1) if hertz and is_timed else None,
    )
    return fit, None


def estimated_cycles(build: Build) -> float:
    """The kernels' own, with the waits that depend on the whole library."""
    library, memory = build.library, build.library.target.memory
    code_bytes = library.flash_bytes - library.constant_bytes
    uncached = code_bytes / memory.instruction_bytes * (code_bytes > memory.code_tcm_bytes)
    first_fetch = _CODE_THAT_RUNS * uncached * memory.fetch_cycles
    return build.cost + first_fetch - saved_waits(library.plan, memory)


def _facts(tensor: Tensor) -> TensorFacts:
    scale, zero_point = (tensor.scale, tensor.zero_point) if tensor.quantization else (None, None)
    return TensorFacts(
        name=tensor.name,
        signature_name=tensor.signature_name,
        dtype=tensor.dtype,
        shape=list(tensor.shape),
        scale=scale,
        zero_point=zero_point,
    )
