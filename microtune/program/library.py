"""A whole model as a C library."""

import copy
import math
import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from microtune.c_text import c_type, check_identifier, render
from microtune.errors import InputError
from microtune.files import digest
from microtune.model.graph import Graph, Tensor
from microtune.ops.control import OVERRAN
from microtune.program.call import Call, padded_size
from microtune.program.memory import Place, plan_memory
from microtune.program.packing import aligned
from microtune.program.symbols import SymbolTable
from microtune.program.weight_places import IN_FLASH, Key, WeightPlaces
from microtune.targets.target import Target
from microtune.version import __version__
from microtune.yielding.pace import Pace

_WORD = 4


@dataclass(frozen=True)
class Placement:
    """Where the library's memory comes from."""

    caller_arena: bool = False
    arena_section: str | None = None
    weights_section: str | None = None

    def __post_init__(self) -> None:
        for section in (self.arena_section, self.weights_section):
            if section is not None and not re.fullmatch(r"[A-Za-z_.][\w.,]*", section, re.ASCII):
                raise InputError(
                    f"{section!r} cannot name a linker section.", "Use a name such as .sram2."
                )


class Library:
    """The model's kernels, in running order, with their memory planned."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        target: Target,
        calls: Sequence[Call],
        arena_goal: float = math.inf,
        io_in_arena: bool = False,
        pace: Pace | None = None,
    ) -> None:
        self.name = check_identifier(name)
        self.graph = graph
        self.target = target
        self.plan = plan_memory(graph, calls, arena_goal, io_in_arena)
        self.io_in_arena, self.pace = io_in_arena, pace
        self.places = IN_FLASH
        self._symbols = SymbolTable(name)
        places: dict[Any, Place] = {**self.plan.places, **self.plan.scratch}
        self.addresses = {key: self._address(place) for key, place in places.items()}
        self._views = {t: self._view_address(*t.view) for t in self.plan.places if t.view}
        self.statements = [self.statement(call) for call in self.plan.calls]

    def with_places(self, places: WeightPlaces) -> "Library":
        """The same code, with its constants there."""
        library = copy.copy(self)
        library.places = places
        if self.pace and places.external and places.external_bytes:
            library.pace = self.pace.reading(places.external.wait_states, places.external.row_bytes)
        return library

    def statement(self, call: Call, addresses: dict[Any, str] | None = None) -> str:
        """The C that runs a step. `addresses` replace some of its arguments."""
        known = ChainMap(addresses or {}, self._views, self.addresses)
        return " ".join(self._symbols.invocation(each, known) for each in (*call.setup, call))

    def as_shipped(self) -> "Library":
        """With the code that yields. That is slow to make, and planning needs only its size."""
        return self.at_pace(self.pace) if self.pace and not self._symbols.pace else self

    def at_pace(self, pace: Pace) -> "Library":
        parts = (part for call in self.plan.calls for part in call.parts if part.is_layer)
        pace.check((part.node.label, part.kernel) for part in parts)
        paced = copy.copy(self)
        paced.pace, paced._symbols = pace, SymbolTable(self.name, pace)
        paced.statements = [paced.statement(call) for call in self.plan.calls]
        return paced

    @property
    def static_ram_bytes(self) -> int:
        """The arena and the state, without any weights."""
        state = sum(aligned(tensor.nbytes) for tensor in self.graph.state)
        return self.plan.arena_bytes + state + Pace.STATIC_BYTES * bool(self.pace)

    @property
    def io_bytes(self) -> int:
        """The caller's buffers."""
        return sum(aligned(tensor.nbytes) for tensor in (*self.graph.inputs, *self.graph.outputs))

    @property
    def stack_bytes(self) -> int:
        return stack_bytes_of(self.graph, self.plan.calls) + Pace.STACK_BYTES * bool(self.pace)

    @property
    def ram_bytes(self) -> int:
        return self.static_ram_bytes + self.places.ram_bytes + self.stack_bytes

    @property
    def constant_keys(self) -> list[Key]:
        return self._symbols.constant_keys

    @property
    def constant_bytes(self) -> int:
        """Those in the chip's own flash."""
        stored = sum(padded_size(values) for _, values in self._symbols.constants)
        return stored - self.places.external_bytes

    @property
    def flash_bytes(self) -> int:
        """An estimate that is meant to be a little over, and does not depend on the compiler."""
        return self.constant_bytes + self._code_bytes

    @cached_property
    def _code_bytes(self) -> int:
        calls = [part for call in self.plan.calls for part in call.parts]
        code = {(call.function.body, call.kernel.routines): call.code_bytes for call in calls}
        calling = sum(16 + 12 * len(call.kernel.arguments) for call in calls)
        states = (tensor for tensor in self.graph.state if np.any(np.asarray(tensor.data)))
        initial = sum(tensor.nbytes + _pattern(tensor).nbytes + 32 for tensor in states)
        paying = Pace.code_bytes(code.values()) if self.pace else 0
        return 512 + sum(code.values()) + calling + initial + paying

    @property
    def weights_symbol(self) -> str:
        """The weights define it and the code reads it, so that other weights do not link."""
        contents = (digest(values.tobytes()) for _, values in self._symbols.constants)
        return f"{self.name}_weights_{digest(*contents)}"

    @property
    def alignments(self) -> list[int]:
        """Of the caller's buffers. Kernels may move words, but not in a buffer smaller than one."""
        edges = (*self.graph.inputs, *self.graph.outputs)
        return [_WORD if tensor.nbytes >= _WORD else tensor.item_bytes for tensor in edges]

    @property
    def uses_r9(self) -> bool:
        """Some Arm platforms keep the address of their data there."""
        routines = (r for call in self.plan.calls for p in call.parts for r in p.kernel.routines)
        return any(r.language == "assembly" and re.search(r"\br9\b", r.source) for r in routines)

    @property
    def parameters(self) -> list[str]:
        """Those of NAME_run."""
        inputs = [f"const {c_type(t.dtype)} *input{i}" for i, t in enumerate(self.graph.inputs)]
        return inputs + [f"{c_type(t.dtype)} *output{i}" for i, t in enumerate(self.graph.outputs)]

    def files(self, placement: Placement | None = None, compact: bool = False) -> dict[str, str]:
        if (shipped := self.as_shipped()) is not self:
            return shipped.files(placement, compact)
        context: dict[str, Any] = {
            "pace": self.pace,
            "library": self,
            "graph": self.graph,
            "placement": placement or Placement(),
            "overran": self.addresses.get(OVERRAN),
            "states": [
                (tensor, _uniform_byte(tensor), _pattern(tensor)) for tensor in self.graph.state
            ],
        }
        files = self._symbols.files(self.target, compact, self.places, **context)
        context |= {"name": self.name, "target": self.target, "version": __version__}
        return files | {
            f"{self.name}.{kind}": render(__package__, f"library.{kind}", **context)
            for kind in "hc"
        }

    def _view_address(self, ring: Tensor, cursor: Tensor, field: int) -> str:
        return f"((uint8_t *){self.addresses[ring]} + {self.addresses[cursor]}[{field}])"

    def _address(self, place: Place) -> str:
        if place.area == "arena":
            return f"({self.name}_arena + {place.position})"
        return (
            f"{self.name}_state{place.position}"
            if place.area == "state"
            else f"{place.area}{place.position}"
        )


def stack_bytes_of(graph: Graph, calls: Sequence[Call]) -> int:
    """An estimate that is meant to be a little over."""
    edges = len(graph.inputs) + len(graph.outputs)
    return 64 + 8 * edges + max(call.stack_bytes for call in calls)


def _pattern(state: Tensor) -> np.ndarray:
    """The initial state as blocks, each of which is repeated in turn. A ring's rows start alike."""
    values = np.asarray(state.data).reshape(state.shape)
    if (
        values.ndim > 1
        and values.tobytes() == values[..., :1, :].repeat(values.shape[-2], -2).tobytes()
    ):
        return values[..., 0, :].reshape(-1, values.shape[-1])
    return values.reshape(1, -1)


def _uniform_byte(state: Tensor) -> int | None:
    """The byte that the initial state is filled with, if it is that simple."""
    values = set(np.asarray(state.data).tobytes())
    return values.pop() if len(values) == 1 else None
