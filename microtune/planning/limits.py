"""How much RAM and flash a library may take, and the refusal when it needs more."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

from microtune.boards.profile import Board
from microtune.errors import DoesNotFitError, InputError
from microtune.kernels.weights.formats import formats_of
from microtune.model.graph import Graph
from microtune.program.call import Call
from microtune.program.chain import layers_of
from microtune.program.library import Library
from microtune.program.packing import aligned
from microtune.program.weight_places import Place
from microtune.targets.memory import MemoryCosts
from microtune.yielding.pace import Pace

# No firmware is smaller than this, beside the library.
_FIRMWARE_BYTES = 4096
# Weights in RAM leave the firmware this share of the board's, up to this size.
_SHARE_LEFT, _MOST_BYTES_LEFT = 1 / 4, 64 * 1024
_LESS_FLASH = (
    " To go lower in flash, make 4-bit weights from the float model with `microtune quantize"
    " --weights int4`, prune it, or give the board's profile an external_flash."
)


@dataclass(frozen=True)
class Limits:
    """For the library alone. RAM is its static data and its stack."""

    max_ram: int | None = None
    max_flash: int | None = None
    io_in_arena: bool = False  # The inputs and outputs live in the arena, and count as its RAM.
    yield_every: int | None = None  # The most cycles between two calls of NAME_yield.

    def __post_init__(self) -> None:
        every = self.yield_every
        if every is not None and (not isinstance(every, Integral) or every < 1):
            raise InputError(
                f"--yield-every is {every!r}.", "Give a whole number of cycles, such as 120000."
            )


@dataclass(frozen=True)
class _Memory:
    kind: str
    limit: int | None
    board_bytes: int | None
    reserved: int  # What else has to be on the board.

    @property
    def available(self) -> float:
        return min(self.limit or math.inf, (self.board_bytes or math.inf) - self.reserved)

    def exceeds_board(self, needed: int) -> bool:
        return needed + self.reserved > (self.board_bytes or math.inf)

    def complaint(self, needed: int, board: Board, qualifier: str) -> str | None:
        if self.exceeds_board(needed):
            return (
                f"It needs {qualifier}{needed + self.reserved:,} bytes of {self.kind}, with its"
                " buffers and"
                f" the least of firmware, and {board.name} has {self.board_bytes:,}."
            )
        if self.limit and needed > self.limit and not qualifier:
            return (
                f"Its smallest build needs {qualifier}{needed:,} bytes of {self.kind},"
                f" and --max-{self.kind.lower()} allows {self.limit:,}."
            )
        return None


class Room:
    """What a board and the user's limits leave for one model's library."""

    def __init__(self, board: Board, limits: Limits, graph: Graph) -> None:
        self.board, self.limits, self.target = board, limits, board.target
        self.pace = Pace(int(limits.yield_every), self.target) if limits.yield_every else None
        self._state_bytes = state_bytes(graph)
        buffers = sum(aligned(tensor.nbytes) for tensor in (*graph.inputs, *graph.outputs))
        self._ram = _Memory(
            "RAM",
            limits.max_ram,
            board.ram_bytes,
            _FIRMWARE_BYTES + (0 if limits.io_in_arena else buffers),
        )
        self._flash = _Memory("flash", limits.max_flash, board.flash_bytes, _FIRMWARE_BYTES)
        self.ram_bytes, self.flash_bytes = self._ram.available, self._flash.available

    @cached_property
    def memories(self) -> dict[Place, MemoryCosts]:
        """What it costs to read weights from each."""
        ram, external = self.board.ram_costs, self.board.external_costs
        return {"flash": self.target.memory, "ram": ram, "external_flash": external}

    @property
    def ram_bytes_for_weights(self) -> float:
        """Weights may move to RAM until the library takes this much."""
        board_bytes = self._ram.board_bytes or math.inf
        left = min(_SHARE_LEFT * board_bytes, _MOST_BYTES_LEFT)
        return min(self.ram_bytes, board_bytes - self._ram.reserved - left)

    def with_flash(self, max_flash: int | None) -> "Room":
        """With that limit, and a flash that is large enough for anything."""
        room = copy.copy(self)
        room.limits = replace(self.limits, max_flash=max_flash)
        room._flash = replace(self._flash, limit=max_flash, board_bytes=None)
        room.flash_bytes = room._flash.available
        return room

    def arena_bytes(self, graph: Graph, stack_bytes: int) -> float:
        """For the graph as it will run, since rewrites can add state."""
        yielding = (Pace.STATIC_BYTES + Pace.STACK_BYTES) * bool(self.pace)
        return self.ram_bytes - state_bytes(graph) - stack_bytes - yielding

    def library(
        self, name: str, graph: Graph, calls: Sequence[Call], arena_goal: float = math.inf
    ) -> Library:
        io_in_arena = self.limits.io_in_arena
        return Library(name, graph, self.target, calls, arena_goal, io_in_arena, self.pace)

    def holds(self, library: Library) -> bool:
        return library.ram_bytes <= self.ram_bytes and library.flash_bytes <= self.flash_bytes

    def check_least(self, arena_bytes: int, weight_bytes: int) -> None:
        """Refuse at once a model that no choice of kernels could fit on the board."""
        ram = arena_bytes + self._state_bytes
        if external := self.board.external_flash:
            weight_bytes = max(weight_bytes - external.size, 0)
        if self._ram.exceeds_board(ram) or self._flash.exceeds_board(weight_bytes):
            raise self._refusal(ram, weight_bytes, "at least ")

    def refusal(self, ram: int, flash: int, smallest: Library) -> DoesNotFitError:
        """`ram` and `flash` are the lowest limits that work, and `smallest` needs the least RAM."""
        in_use = smallest.plan.bytes_in_use()
        peak = smallest.plan.calls[in_use.index(max(in_use))]
        where = f"Its RAM peaks at {_described(peak)}." if ram > self.ram_bytes else ""
        return self._refusal(ram, flash, "", where)

    def _refusal(self, ram: int, flash: int, qualifier: str, *more: str) -> DoesNotFitError:
        needs = (self._ram, ram), (self._flash, flash)
        complaints = (memory.complaint(needed, self.board, qualifier) for memory, needed in needs)
        if (external := self.board.external_flash) and flash > self.flash_bytes:
            more = (f"That is beside the {external.size:,} bytes of external flash.", *more)
        has_limit = self.limits.max_ram or self.limits.max_flash
        error = DoesNotFitError(
            " ".join(["The model does not fit.", *filter(None, (*complaints, *more))]),
            f"{'Raise the limit, or use' if has_limit else 'Use'} a larger board or a smaller"
            f" model.{_LESS_FLASH * (flash > self.flash_bytes)}",
        )
        error.ram_bytes, error.flash_bytes = ram, flash
        return error


def _described(call: Call) -> str:
    """For a chain, the layer whose rows are the longest."""
    node = max(layers_of(call.node), key=lambda layer: math.prod(layer.output.shape[2:]))
    shapes = ("x".join(map(str, tensor.shape)) for tensor in (node.inputs[0], node.output))
    first, *_, last = call.node.indices * 2 or (0, 0)
    chain = f", in a chain of operators {first} to {last}" * (call.node.kind == "CHAIN")
    return f"operator {node.label}, {' -> '.join(shapes)}{chain}"


def state_bytes(graph: Graph) -> int:
    return sum(aligned(tensor.nbytes) for tensor in graph.state)


def weight_bytes(graph: Graph) -> int:
    """The least that they could take, each in its smallest format."""
    sizes = {t: t.nbytes for node in graph.all_nodes for t in node.inputs if t.is_constant}
    sizes |= {n.inputs[1]: min(formats_of(n).values()) for n in graph.all_nodes if formats_of(n)}
    return sum(size for tensor, size in sizes.items() if len(tensor.shape) > 1)
