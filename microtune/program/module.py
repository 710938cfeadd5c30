"""What a project is generated from: C sources, and a table of the programs in them."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import numpy as np

from microtune.model.graph import tensor_label
from microtune.targets.target import Target


@dataclass(frozen=True)
class Buffer:
    """Memory that the host can address, by its position in a program's `buffers`."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    signature_name: str | None = None

    @property
    def label(self) -> str:
        return tensor_label(self.name, self.signature_name)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Step:
    """One kernel call. Once it has run, the buffers at `outputs` hold its results."""

    name: str
    kind: str
    indices: tuple[int, ...]  # The operators of the user's model that it covers.
    input_count: int
    outputs: tuple[int, ...]
    is_stage: bool = False  # Of a chain. Then it runs in pieces, and its output is never whole.


@dataclass(frozen=True)
class Piece:
    """What the device runs as one step of a program that has a chain."""

    step: int  # That it is part of.
    offset: int  # In the buffer of a stage's output, where the rows that it made are.
    nbytes: int


@dataclass(frozen=True)
class Program:
    """Something that the device can run: a whole model, or one candidate kernel."""

    name: str
    buffers: tuple[Buffer, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    steps: tuple[Step, ...] = ()
    pieces: tuple[Piece, ...] = ()  # Without any, the device runs each step whole.


@dataclass(frozen=True)
class Module:
    """Sources that define the runtime's `mt_programs` table, which `programs` describes."""

    cpu: Target
    files: Mapping[str, str]  # .c, .S and .h files by name, all in one folder.
    programs: tuple[Program, ...]
    stack_bytes: int  # The most that a program needs, without the runtime's own.
    external_flash_bytes: int = 0

    def get_graph_json(self) -> str:
        """The first program, as `create_local_debug_executor` takes it."""
        return json.dumps(asdict(self.programs[0]))

    def get_params(self) -> dict[str, np.ndarray]:
        """None are left to set, as there were in microTVM: weights are compiled into flash."""
        return {}
