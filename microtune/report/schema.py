"""report.json. docs/formats.md describes it."""

from typing import Literal

from pydantic import BaseModel

from microtune.program.weight_places import Place
from microtune.project.conditions import ChipSetup, Conditions
from microtune.project.template import MeasuredOn
from microtune.report.streaming import Streaming


class Duration(BaseModel):
    time_us: float
    cycles: int | None = None
    instructions: int | None = None
    spread: float | None = None


class Layer(BaseModel):
    name: str
    indices: list[int]
    schedule: str | None = None
    chain: int | None = None  # Operators with the same number take turns to make a few rows.
    own_name: str = ""  # In the model's file.
    input_shapes: list[list[int]] = []
    output_shape: list[int] = []
    macs: int = 0
    flash_bytes: int = 0
    external_flash_bytes: int = 0
    memory: Place | None = None  # That holds its weights, if it has any.
    weight_format: str | None = None  # Of a convolution or a dense layer.
    reads: list[int] = []  # Positions among the build's operators.
    repeat_group: int | None = None  # The same for the repeated steps of an unrolled layer.
    advice: str | None = None


class OperatorTime(Duration, Layer):
    pass


class ArenaStep(BaseModel):
    name: str
    bytes: int


class ArenaBlock(BaseModel):
    """`first` and `last` count kernels, of which a chain is one."""

    name: str
    offset: int
    bytes: int
    first: int
    last: int


class Yields(BaseModel):
    """Of a library that was built with --yield-every."""

    every: int
    calls: int  # In the last run.
    longest_gap: int | None  # Over all the runs, where the device counts cycles or instructions.

    @property
    def sentence(self) -> str:
        promise = f"It yields at least every {self.every:,} cycles"
        if self.longest_gap is None:
            return f"{promise}, by estimate alone: this device counts no cycles."
        calls = "once" if self.calls == 1 else f"{self.calls:,} times"
        return f"{promise}: {calls} in a run, and the longest gap was {self.longest_gap:,}."


class BuildReport(Duration):
    ram_bytes: int
    flash_bytes: int
    arena_bytes: int
    stack_bytes: int
    operators: list[OperatorTime]
    arena_steps: list[ArenaStep]
    arena_blocks: list[ArenaBlock] = []
    weight_bytes: int | None = None  # Of the flash. The rest is code.
    ram_weight_bytes: int = 0  # Of those, what is in RAM too.
    external_flash_bytes: int = 0  # Beside `flash_bytes`.
    yields: Yields | None = None


class Verification(BaseModel):
    references: list[str]
    held_to: str
    inputs: int
    checked_logits: bool


class BoardMemory(BaseModel):
    ram_bytes: int | None = None
    flash_bytes: int | None = None


class LogMatch(BaseModel):
    matched: int
    tasks: int


class _Common(BaseModel):
    format: Literal[1] = 1
    name: str
    board: str
    measured_on: MeasuredOn
    verified: bool
    conditions: Conditions
    chip_setup: ChipSetup | None = None  # With the probe template.
    streaming: Streaming | None = None  # With --stream.
    timing: str  # What the times are worth.
    limits: str | None  # Of emulated times.
    verification: Verification
    board_memory: BoardMemory
    notes: list[str]


class Trials(BaseModel):
    measured: int
    reused: int
    failed: int
    seconds: float
    images: int
    # After each trial, the sum over the model's tunable layers of the best time so far.
    best_us: list[float]


class EmulatorError(BaseModel):
    """Emulated time over the board's, less one, for the candidates that were measured on both."""

    candidates: int
    mean: float
    largest: float


class Budget(BaseModel):
    """The limits that a run was given."""

    max_ram: int | None = None
    max_flash: int | None = None
    io_in_arena: bool = False
    yield_every: int | None = None


class EstimatedTradeoff(BaseModel):
    max_ram: int
    ram_bytes: int
    time_us: float


class Report(_Common):
    untuned: BuildReport | None
    first_guess: BuildReport
    tuned: BuildReport
    trials: Trials
    emulator_error: EmulatorError | None = None
    budget: Budget = Budget()
    estimated_tradeoffs: list[EstimatedTradeoff] = []  # From the smallest.

    @property
    def builds(self) -> dict[str, BuildReport | None]:
        return {"untuned": self.untuned, "first guess": self.first_guess, "tuned": self.tuned}


class Profile(BuildReport, _Common):
    build: Literal["untuned", "first_guess", "tuned"]
    log: LogMatch | None


class Export(BaseModel):
    format: Literal[1] = 1
    name: str
    board: str
    verified: bool  # Whether the code was run, and gave the reference's outputs.
    verdict: str  # That, in words.
    ram_bytes: int  # Measured if it was run, and otherwise estimated.
    flash_bytes: int
    external_flash_bytes: int = 0
    yields: Yields | None = None  # If it was run.
    files: list[str]
    notes: list[str]


class Tradeoff(Duration):
    max_ram: int  # The limit that selects it.
    ram_bytes: int
    flash_bytes: int
    ram_weight_bytes: int = 0
    external_flash_bytes: int = 0
    chains: int
    yields: Yields | None = None


class Tradeoffs(_Common):
    io_in_arena: bool
    builds: list[Tradeoff]  # From the smallest.


class ComparedRun(BuildReport):
    folder: str
    name: str
    board: str
    measured_on: MeasuredOn
    timing: str
    has_timing: bool
    budget: Budget


class Comparison(BaseModel):
    format: Literal[1] = 1
    runs: list[ComparedRun]


class TensorFacts(BaseModel):
    name: str
    signature_name: str | None
    dtype: str
    shape: list[int]
    scale: float | None
    zero_point: int | None


class OperatorFacts(BaseModel):
    index: int
    kind: str
    output_shape: list[int]
    macs: int
    supported: bool
    tunable: bool
    problem: str | None


class BoardFit(BaseModel):
    """Estimates, for the first guess."""

    board: str
    cpu: str
    fits: bool
    ram_bytes: int | None
    flash_bytes: int | None
    external_flash_bytes: int = 0
    time_us: float | None = None


class Inspection(BaseModel):
    format: Literal[1] = 1
    board: str | None
    inputs: list[TensorFacts]
    outputs: list[TensorFacts]
    operators: list[OperatorFacts]
    macs: int
    ram_bytes: int | None  # Estimated, for the first guess.
    flash_bytes: int | None
    external_flash_bytes: int = 0
    time_us: float | None = None
    board_memory: BoardMemory
    fits: bool | None
    problem: str | None
    notes: list[str]
    boards: list[BoardFit] = []  # Where no one board was asked about.
