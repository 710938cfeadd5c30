"""One candidate on the device: is it right, and how long does it take?"""

import math
import statistics
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from microtune.device.samples import seeded_values
from microtune.device.session import Timing
from microtune.errors import VerificationError
from microtune.kernels.schedule import Config
from microtune.model.graph import Graph, Node
from microtune.planning.task import Task
from microtune.program.call import Call
from microtune.program.chain import layers_of
from microtune.program.module import Program
from microtune.project.conditions import Conditions
from microtune.project.loader import Connection
from microtune.tuning.log import Record, Workload
from microtune.verify.reference import reference_outputs

_SHORTEST_TIMING_SECONDS = 5e-4
_SEED_SPACING = 0x0100_0193


@dataclass(frozen=True)
class Repeats:
    """For wall-clock timings: the best of `repeat` means, each of at least `number` runs."""

    number: int = 1
    repeat: int = 7
    timeout: float = 60.0


@dataclass(frozen=True)
class Measured:
    timing: Timing
    spread: float | None


@dataclass(frozen=True, eq=False)
class Trial:
    task: Task
    config: Config
    call: Call

    @classmethod
    def of(cls, task: Task, config: Config) -> "Trial":
        return cls(task, config, task.call(config, task.trial_node))

    def record(self, conditions: Conditions, outcome: Measured | str) -> Record:
        result: dict[str, object] = {"error": outcome}
        if isinstance(outcome, Measured):
            cycles = round(outcome.timing.ticks) if conditions.counts_cycles else None
            result = {"seconds": outcome.timing.seconds, "cycles": cycles, "spread": outcome.spread}
        return Record.model_validate(
            {
                "task": self.task.id,
                "schedule": self.config.schedule,
                "knobs": self.config.knobs,
                "scratch_bytes": self.call.function.scratch_bytes,
                "flash_bytes": self.call.flash_bytes,
                "conditions": conditions,
                "workload": Workload.model_validate(self.task.workload),
                "code": self.task.code_digest(self.config),
                **result,
            }
        )


def _seed(buffer: int) -> int:
    return (buffer + 1) * _SEED_SPACING


def expected_outputs(tasks: Sequence[Task]) -> dict[Task, np.ndarray]:
    """What the reference makes of the inputs that a trial generates on the device."""
    inputs, outputs, nodes, sample = [], [], list[Node](), []
    for node in (task.trial_node for task in tasks):
        # One task's output may be the next one's input, so each gets tensors of its own.
        used = (t for layer in layers_of(node) for t in (*layer.inputs, *layer.outputs))
        own = {tensor: replace(tensor) for tensor in used if not tensor.is_constant}
        for number, tensor in enumerate(t for t in dict.fromkeys(node.inputs) if t in own):
            inputs.append(own[tensor])
            sample.append(seeded_values(_seed(number), tensor.shape, tensor.dtype))
        outputs.append(own[node.output])
        nodes += [layer.substitute(own) for layer in layers_of(node)]
    graph = Graph(tuple(inputs), tuple(outputs), tuple(nodes))
    return dict(zip(tasks, reference_outputs(graph, [sample])[0], strict=True))


def run_trial(
    connection: Connection, number: int, program: Program, expected: np.ndarray, repeats: Repeats
) -> Measured:
    """Raises VerificationError or ProgramError if the candidate is at fault."""
    session, output = connection.session, program.outputs[0]
    # The outputs are filled too, since they may hold an earlier candidate's right answer.
    for position, buffer in enumerate(program.buffers):
        session.fill(number, position, _seed(position), buffer.dtype)
    untouched = session.checksum(number, 0, output)
    first = connection.time(number, None, 1, repeats.timeout)
    if expected.dtype.kind == "f":
        is_right = session.holds_floats(number, output, expected)
    else:
        is_right = session.checksum(number, output) == zlib.crc32(expected.tobytes())
    if not is_right:
        raise VerificationError("Its output is wrong.")
    if session.checksum(number, 0, output) != untouched:
        raise VerificationError("It wrote outside its output and scratch.")
    return repeated(connection, number, None, first, repeats)


def repeated(
    connection: Connection, program: int, step: int | None, first: Timing, repeats: Repeats
) -> Measured:
    """A first timing as it is, or where times vary, the best of several more."""
    if connection.conditions.repeats_exactly:
        return Measured(first, None)
    number = 1  # On a microcontroller, every timed run starts with empty caches.
    if connection.conditions.timing == "wall":
        warm = connection.time(program, step, 1, repeats.timeout)
        number = max(repeats.number, math.ceil(_SHORTEST_TIMING_SECONDS / max(warm.seconds, 1e-7)))
    timings = [
        connection.time(program, step, number, repeats.timeout) for _ in range(repeats.repeat)
    ]
    best = min(timings, key=lambda timing: timing.seconds)
    middle = statistics.median(timing.seconds for timing in timings)
    return Measured(best, round(middle / best.seconds - 1, 4) if best.seconds else 0.0)
