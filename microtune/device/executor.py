"""Running a model on a device, whole or an operator at a time."""

import math
import statistics
from collections import Counter, deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from microtune.device.session import DEFAULT_TIMEOUT, Session, Timing
from microtune.errors import InputError
from microtune.program.module import Buffer, Piece, Program


@dataclass
class StepRun:
    step: int
    timings: dict[int, Timing] = field(default_factory=dict)  # By the device's number for a piece.
    rows: bytearray = field(default_factory=bytearray)  # A stage's output, if it was gathered.


class Executor:
    """The model of a module that is on the session's device."""

    def __init__(
        self, program: Program, session: Session, timeout: float = DEFAULT_TIMEOUT
    ) -> None:
        self.program = program
        self.session = session
        self.timeout = timeout

    def set_input(
        self, key: str | int | None = None, value: ArrayLike | None = None, **inputs: ArrayLike
    ) -> None:
        """Give an input by its name or position, or several by keyword."""
        given: dict[str | int, ArrayLike] = dict(inputs.items())
        if key is not None and value is not None:
            given[key] = value
        for name, values in given.items():
            buffer = self._find(name, self.program.inputs, "input")
            self.session.write(0, buffer, _as_bytes(values, self.program.buffers[buffer]))

    def _find(self, key: str | int, positions: Sequence[int], side: str) -> int:
        """The buffer of an input or output, by its number, tensor name or signature name."""
        buffers = [self.program.buffers[position] for position in positions]
        keys: list[Sequence[object]] = [
            range(len(buffers)),
            [buffer.name for buffer in buffers],
            [buffer.signature_name for buffer in buffers],
        ]
        for known in keys:
            if key in known:
                return positions[known.index(key)]
        raise InputError(
            f"The model has no {side} {key!r}.",
            f"Its {side}s are: {', '.join(buffer.label for buffer in buffers)}.",
        )

    def run(self, **inputs: ArrayLike) -> None:
        self.set_input(None, None, **inputs)
        self.time()

    def time(self, step: int | None = None, number: int = 1) -> Timing:
        return self.session.run(0, step, number, self.timeout)

    def walk(self, gathers: Container[int] = ()) -> Iterator[StepRun]:
        """Run the model a step at a time, and yield each in order as soon as it is complete.

        The stages of a chain take turns, so their outputs have to be read as they are made. That
        is done for the steps in `gathers`.
        """
        steps = self.program.steps
        pieces = self.program.pieces or [Piece(step, 0, 0) for step in range(len(steps))]
        waiting, left = deque(map(StepRun, range(len(steps)))), Counter(p.step for p in pieces)
        runs = list(waiting)
        for number, piece in enumerate(pieces):
            runs[piece.step].timings[number] = self.time(number)
            if piece.step in gathers:
                buffer = steps[piece.step].outputs[0]
                runs[piece.step].rows += self.session.read(0, buffer, piece.nbytes, piece.offset)
            left[piece.step] -= 1
            while waiting and not left[waiting[0].step]:
                yield waiting.popleft()

    def output_of(self, run: StepRun) -> np.ndarray:
        """The first output of a step that `walk` has just yielded."""
        step = self.program.steps[run.step]
        if not step.is_stage:
            return self.read(step.outputs[0])
        buffer = self.program.buffers[step.outputs[0]]
        return np.frombuffer(run.rows, buffer.dtype).reshape(buffer.shape)

    def reset(self) -> None:
        """Back to the model's initial state."""
        self.session.reset_state()

    def get_output(self, index: int | str = 0) -> np.ndarray:
        """Read an output, given its position or its name."""
        outputs = self.program.outputs
        return self.read(
            self._find(index, outputs, "output") if isinstance(index, str) else outputs[index]
        )

    def read(self, position: int) -> np.ndarray:
        buffer = self.program.buffers[position]
        data = self.session.read(0, position, buffer.nbytes)
        return np.frombuffer(data, buffer.dtype).reshape(buffer.shape).copy()


class DebugExecutor(Executor):
    """Also times each operator. Every one of its runs moves a stateful model's state on."""

    def run(  # type: ignore[override]
        self,
        number: int = 1,
        repeat: int = 1,
        min_repeat_ms: float = 1,
        sort_by_time: bool = True,
        **inputs: ArrayLike,
    ) -> None:
        """Print a table of each operator's time, then leave the outputs of a run from reset."""
        self.set_input(None, None, **inputs)
        seconds = self.run_individual(number, repeat, min_repeat_ms)
        print("\n".join(_table(self.program, seconds, sort_by_time)))
        self.reset()
        self.time()

    def run_individual(
        self, number: int = 1, repeat: int = 1, min_repeat_ms: float = 0
    ) -> list[list[float]]:
        """For each operator, the mean seconds of `number` runs, `repeat` times."""

        def repeated(piece: int) -> list[float]:
            first = self.time(piece, number).seconds
            times = max(number, math.ceil(min_repeat_ms / 1000 / max(first, 1e-7)))
            kept = [first] if times == number else []
            return kept + [self.time(piece, times).seconds for _ in range(repeat - len(kept))]

        results = np.zeros((len(self.program.steps), repeat))
        steps = [piece.step for piece in self.program.pieces] or range(len(results))
        for piece, step in enumerate(steps):
            results[step] += repeated(piece)
        return results.tolist()

    def debug_get_output(self, node: str | int) -> np.ndarray:
        """Run up to an operator, named as in the table or by its position, and read its output."""
        names = [step.name for step in self.program.steps]
        last = names.index(node) if node in names else node
        if last not in range(len(names)):
            raise InputError(f"The model has no operator {node!r}.", f"It has: {', '.join(names)}.")
        return self.output_of(next(run for run in self.walk({int(last)}) if run.step == last))


def _as_bytes(values: ArrayLike, buffer: Buffer) -> bytes:
    array = np.asarray(values)
    with np.errstate(invalid="ignore"):
        converted = array.astype(buffer.dtype)
    is_lossless = converted.dtype.kind == "f" or np.array_equal(array, converted)
    if np.squeeze(array).shape != tuple(n for n in buffer.shape if n != 1) or not is_lossless:
        raise InputError(
            f"Input {buffer.label} must be {buffer.dtype} {buffer.shape}, not {array.dtype}"
            f" {array.shape}."
        )
    return converted.tobytes()


def _table(
    program: Program, seconds: Sequence[Sequence[float]], sort_by_time: bool
) -> Iterator[str]:
    """In the layout of microTVM's debug executor."""
    means = [statistics.fmean(times) * 1e6 for times in seconds]

    body: list[list[object]] = []
    timed = list(zip(program.steps, means, seconds, strict=True))
    for step, mean, times in sorted(timed, key=lambda entry: -entry[1] if sort_by_time else 0):
        share, each = 100 * mean / (sum(means) or 1), [round(time * 1e6, 3) for time in times]
        operands = program.buffers[step.outputs[0]].shape, step.input_count, len(step.outputs)
        body.append([step.name, step.kind, round(mean, 3), round(share, 3), *operands, each])
    body += [["Total_time", "-", round(sum(means), 3), *"-----"]] if sort_by_time else []
    headings = ["Node Name", "Ops", "Time(us)", "Time(%)", "Shape", "Inputs", "Outputs"]
    headings.append("Measurements(us)")
    rows = [
        headings,
        ["-" * len(heading) for heading in headings],
        *([*map(str, cells)] for cells in body),
    ]
    widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
    return ("".join(map(str.ljust, cells, widths)).rstrip() for cells in rows)
