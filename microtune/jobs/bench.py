"""One build of a whole model on a device: verified, timed and sized."""

import statistics
import struct
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from microtune.device.executor import Executor, StepRun
from microtune.device.session import Timing
from microtune.errors import (
    DoesNotFitError,
    ImageTooLargeError,
    InputError,
    MicrotuneError,
    VerificationError,
)
from microtune.model.graph import Tensor
from microtune.ops.registry import OPERATORS
from microtune.planning.problem import Build
from microtune.program.chain import layers_of, unchained
from microtune.program.harness import model_layers, model_module, model_tensors
from microtune.program.library import Library
from microtune.project.conditions import ChipSetup, Conditions
from microtune.project.loader import AutoTvmModuleLoader, Connection
from microtune.report.layers import arena_blocks, describe_layers, operator_label
from microtune.report.schema import ArenaStep, BuildReport, Duration, OperatorTime, Yields
from microtune.report.streaming import Streaming
from microtune.toolchain.binaries import flash_bytes
from microtune.toolchain.objects import compile_objects
from microtune.tuning.trial import Measured, Repeats, repeated
from microtune.verify.cases import Case, References, agree
from microtune.verify.reference import reference_values

_LARGEST_READ = 4096  # Bytes. A larger tensor is compared by its checksum.
_SLOWEST_MAC_SECONDS = 2e-6  # Untuned code on an emulator.
_WHOLE_MODEL_REPEATS = 31
_PACES_TRIED = 4


@dataclass(frozen=True)
class Result:
    build: Build  # The one to ship. It may yield more often than the one that was given.
    report: BuildReport
    conditions: Conditions
    outputs: list[list[np.ndarray]]  # For each case, if they were asked for.
    checked_logits: bool
    chip_setup: ChipSetup | None
    streaming: Streaming | None


def bench(
    build: Build,
    loader: AutoTvmModuleLoader,
    references: References,
    timeout: float,
    cases: int | None = None,
    keep_outputs: bool = False,
    caller_arena: bool = False,
) -> Result:
    """Raises VerificationError, naming the first operator at fault, unless every case is right.

    A library that goes too long without yielding is made to yield more often, and is run again.
    """
    for _ in range(_PACES_TRIED):
        result = _bench_once(build, loader, references, timeout, cases, keep_outputs, caller_arena)
        pace, yields = build.library.pace, result.report.yields
        if not (pace and yields) or (gap := yields.longest_gap or 0) <= pace.every:
            return result
        build = replace(build, library=build.library.at_pace(pace.after_a_gap_of(gap)))
    raise VerificationError(
        f"The library went {gap:,} cycles without yielding, and could not be made to do better.",
        # Up to half an interval may have passed when the code that takes this long begins.
        f"Give --yield-every {2 * gap} or more.",
    )


def _bench_once(
    build: Build,
    loader: AutoTvmModuleLoader,
    references: References,
    timeout: float,
    cases: int | None,
    keep_outputs: bool,
    caller_arena: bool,
) -> Result:
    module = model_module(build.library, compact=True, caller_arena=caller_arena)

    def attempt() -> Result:
        with loader(module) as connection:
            executor = Executor(module.programs[0], connection.session)
            return _Bench(build, connection, executor, references, timeout).run(
                references.cases[:cases], keep_outputs
            )

    try:
        return loader.persist(attempt)
    except ImageTooLargeError as error:
        raise DoesNotFitError(error.problem, error.remedy) from None


class _Bench:
    def __init__(
        self,
        build: Build,
        connection: Connection,
        executor: Executor,
        references: References,
        timeout: float,
    ) -> None:
        self._build, self._library = build, build.library
        self._connection, self._executor, self._references = connection, executor, references
        self._nodes, self._steps = model_layers(build.library), executor.program.steps
        self._positions = {
            tensor: number for number, tensor in enumerate(model_tensors(build.library))
        }
        self._timeout = timeout + _SLOWEST_MAC_SECONDS * sum(
            OPERATORS[node.kind].macs(node) for node in self._nodes
        )
        self._checked_logits, executor.timeout = False, self._timeout

    def run(self, cases: Sequence[Case], keep_outputs: bool) -> Result:
        graph, wholes, outputs = self._library.graph, [], []
        for number, case in enumerate(cases):
            self._load(case)
            wholes.append(self._time(None))
            if keep_outputs:
                outputs.append([self._executor.get_output(i) for i in range(len(graph.outputs))])
            if not all(self._passes(number, tensor) for tensor in graph.outputs):
                raise self._blame(cases[: number + 1])
        self._executor.reset()
        has_logits = not self._positions.keys().isdisjoint(self._references.logits)
        steps = [
            self._step_through(cases[: number + 1])
            for number in range(len(cases) if has_logits else 1)
        ][-1]
        whole = repeated(
            self._connection, 0, None, wholes[0], Repeats(1, _WHOLE_MODEL_REPEATS, self._timeout)
        )
        # A platform that cannot find its stack reports none, and then the estimate stands.
        stack_bytes = max(timing.stack_bytes for timing in wholes) or self._library.stack_bytes
        report = self._report(whole, steps, stack_bytes)
        conditions, chip_setup = self._connection.conditions, self._connection.chip_setup
        streaming = Streaming.of(graph, report.time_us if conditions.has_timing else None)
        checked_logits = self._checked_logits
        return Result(
            self._build, report, conditions, outputs, checked_logits, chip_setup, streaming
        )

    def _yields(self) -> Yields | None:
        """The firmware keeps them in the buffer after the last tensor's."""
        if not (pace := self._library.pace):
            return None
        session, conditions = self._connection.session, self._connection.conditions
        ticks, calls = struct.unpack("<2I", session.read(0, len(self._positions), 8))
        is_counted = conditions.counts_cycles or conditions.timing == "instructions"
        gap = round(self._connection.cycles(ticks)) if is_counted else None
        return Yields(every=pace.every, calls=calls, longest_gap=gap)

    def _load(self, case: Case) -> None:
        for number, (values, seed) in enumerate(zip(case.inputs, case.seeds, strict=True)):
            if seed is None:
                self._executor.set_input(number, values)
            else:
                self._connection.session.fill(0, number, seed, values.dtype.name)

    def _time(self, step: int | None) -> Timing:
        return self._connection.time(0, step, 1, self._timeout)

    def _passes(self, case: int, tensor: Tensor) -> bool:
        """For an output or a logit, whose rounding errors the references can allow for."""
        if tensor.dtype != "float32":
            return self._holds(tensor, self._references.cases[case].expected[tensor])
        return self._references.accepts(case, tensor, self._executor.read(self._positions[tensor]))

    def _holds(self, tensor: Tensor, expected: np.ndarray) -> bool:
        position = self._positions[tensor]
        if tensor.nbytes <= _LARGEST_READ or tensor.dtype == "float32":
            return agree(self._executor.read(position), expected)
        return self._connection.session.checksum(0, position) == zlib.crc32(expected.tobytes())

    def _step_through(self, cases: Sequence[Case]) -> list[StepRun]:
        """Run the last case an operator at a time, checking what goes into a final softmax."""
        self._load(cases[-1])
        runs = []
        for run in self._executor.walk():
            runs.append(run)
            if run.step + 1 < len(self._steps) and not self._steps[run.step + 1].is_stage:
                for tensor in set(self._nodes[run.step + 1].inputs) & set(self._references.logits):
                    self._checked_logits = True
                    if not self._passes(len(cases) - 1, tensor):
                        raise self._blame(cases)
        return runs

    def _blame(self, cases: Sequence[Case]) -> MicrotuneError:
        """Run the cases again an operator at a time, to find where the last one goes wrong."""
        remembered = cases if self._library.graph.state else cases[-1:]
        if unfit := next((case for case in remembered if not case.is_finite), None):
            return InputError(
                f"Input {[case is unfit for case in cases].index(True)} holds NaN or infinity,"
                " and this model's result for it is not defined.",
                "Replace those values with finite ones. docs/operators.md says where they may go.",
            )
        writers = {
            tensor: node for node in self._nodes for tensor in node.outputs if not tensor.is_state
        }
        expected = reference_values(
            unchained(self._library.graph), list(writers), [case.inputs for case in cases]
        )
        self._executor.reset()
        for number, (case, values) in enumerate(zip(cases, expected, strict=True)):
            self._load(case)
            for run in self._executor.walk(gathers=range(len(self._nodes))):
                node = self._nodes[run.step]
                if self._steps[run.step].is_stage:
                    is_right = agree(self._executor.output_of(run), values[node.output])
                else:
                    own = (tensor for tensor in node.outputs if writers.get(tensor) is node)
                    is_right = all(self._holds(tensor, values[tensor]) for tensor in own)
                if not is_right:
                    label = operator_label(self._library.graph, node.indices)
                    return _mismatch(number, f"The first operator that differs is {label}.")
        return _mismatch(len(cases) - 1, "No one operator differs when run alone.")

    def _report(self, whole: Measured, steps: list[StepRun], stack_bytes: int) -> BuildReport:
        library, times = self._library, defaultdict[tuple[int, ...], list[Measured]](list)
        for node, run in zip(self._nodes, steps, strict=True):
            # On a computer, repeating every piece of a chain many times would take minutes.
            count = 1 if len(run.timings) > 1 else Repeats.repeat
            repeats = Repeats(repeat=count, timeout=self._timeout)
            times[node.indices] += [
                repeated(self._connection, 0, piece, first, repeats)
                for piece, first in run.timings.items()
            ]
        code_bytes = _code_bytes(library, self._connection)
        durations = {indices: self._duration(parts) for indices, parts in times.items()}
        cycles = {indices: each.cycles or each.instructions for indices, each in durations.items()}
        layers = describe_layers(self._build, self._references.graph, code_bytes, cycles)
        return BuildReport(
            ram_bytes=library.static_ram_bytes + library.places.ram_bytes + stack_bytes,
            flash_bytes=library.constant_bytes + code_bytes,
            weight_bytes=library.constant_bytes,
            ram_weight_bytes=library.places.ram_bytes,
            external_flash_bytes=library.places.external_bytes,
            arena_bytes=library.plan.arena_bytes,
            stack_bytes=stack_bytes,
            operators=[
                OperatorTime(**dict(layers[indices]), **dict(duration))
                for indices, duration in durations.items()
            ],
            arena_steps=[
                ArenaStep(name=layers[layer.indices].name, bytes=size)
                for call, size in zip(library.plan.calls, library.plan.bytes_in_use(), strict=True)
                for layer in layers_of(call.node)
            ],
            arena_blocks=arena_blocks(library),
            yields=self._yields(),
            **dict(self._duration([whole])),
        )

    def _duration(self, parts: list[Measured]) -> Duration:
        conditions, ticks = (
            self._connection.conditions,
            round(sum(part.timing.ticks for part in parts)),
        )
        return Duration(
            time_us=round(1e6 * sum(part.timing.seconds for part in parts), 3),
            cycles=ticks if conditions.counts_cycles else None,
            instructions=ticks if conditions.timing == "instructions" else None,
            spread=None
            if conditions.repeats_exactly
            else statistics.fmean(part.spread or 0 for part in parts),
        )


def _mismatch(case: int, where: str) -> VerificationError:
    return VerificationError(
        f"The device's output differs from the reference, on input {case}. {where}",
        "Try another --toolchain, and `microtune profile --untuned`. If only the tuned build is"
        " wrong, please report it.",
    )


def _code_bytes(library: Library, connection: Connection) -> int:
    """As compiled for the image that ran."""
    project, name = connection.project, library.name
    sources = [
        project.folder / "model" / f"{name}{part}" for part in (".c", "_kernels.c", "_routines.S")
    ]
    sources = [source for source in sources if source.exists()]
    built = [
        next(project.template.build_folder.rglob(f"{source.name}.o*"), None) for source in sources
    ]
    with tempfile.TemporaryDirectory(prefix="mt") as folder:
        objects = [path for path in built if path and path.suffix != ".d"]
        if len(objects) < len(sources):  # The image was built somewhere else.
            objects = [
                Path(folder, file)
                for file in compile_objects(project.template.toolchain, sources, Path(folder))
            ]
        return sum(map(flash_bytes, objects))
