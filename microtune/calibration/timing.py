"""Probes as programs, and their times on a device."""

from collections.abc import Sequence

import numpy as np

from microtune.c_text import render
from microtune.calibration.probes import Probe
from microtune.device.session import DEFAULT_TIMEOUT
from microtune.model.graph import Node, Tensor
from microtune.program.call import Call
from microtune.program.harness import trial_module
from microtune.program.module import Module
from microtune.project.loader import Connection
from microtune.targets.target import Target
from microtune.tir.kernel import Routine
from microtune.tir.loops import LoopBuilder

_PROTOTYPE = "void probe(int32_t *ram, const int32_t *table, int32_t rounds);"
_WARMING_ROUNDS, _LEAST_ROUNDS, _LEAST_PASSES = 3, 4, 2048
_TRIES_ON_HARDWARE = 3


def probe_module(probes: Sequence[Probe], target: Target) -> Module:
    table = np.zeros(max(probe.table_bytes for probe in probes) // 4, np.int32)
    return trial_module([_call(probe, table, target) for probe in probes], target)


def _call(probe: Probe, table: np.ndarray, target: Target) -> Call:
    source = render(
        __package__,
        f"{target.isa.system.architecture}.S",
        probe=probe,
        features=target.features,
        setup=_lines(probe.setup),
        body=_lines(probe.body),
    )
    rounds, unused = Tensor("rounds", (1,), "int32"), Tensor("output", (1,), "int32")
    code = LoopBuilder()
    count, words = code.tensor(rounds), code.constant(table)
    ram = code.scratch(probe.ram_bytes // 4 + 2, "int32")
    routine = Routine("probe", source, "assembly", _PROTOTYPE, stack_bytes=40)
    code.call(routine, ram.at(), words.at(), count[0])
    return Call.of(Node("PROBE", (rounds,), (unused,)), code.finish())


def _lines(instructions: str) -> list[str]:
    return [line.strip() for line in instructions.split(";") if line]


def time_probes(connection: Connection, probes: Sequence[Probe]) -> list[float]:
    """The cycles of one pass through each body, with its share of the loop round it.

    Two runs of different lengths are subtracted, which leaves out the call and the cold caches.
    """
    tries = _TRIES_ON_HARDWARE if connection.conditions.measured_on == "hardware" else 1

    def cycles(program: int, rounds: int) -> float:
        connection.session.write(program, 0, rounds.to_bytes(4, "little"))
        return min(connection.time(program, None, 1, DEFAULT_TIMEOUT).ticks for _ in range(tries))

    def each_pass(program: int, probe: Probe) -> float:
        passes = probe.loops * probe.copies
        rounds = max(_LEAST_PASSES // passes, _LEAST_ROUNDS)
        longer, shorter = (cycles(program, _WARMING_ROUNDS + more) for more in (rounds, 0))
        return (longer - shorter) / (rounds * passes)

    return [each_pass(number, probe) for number, probe in enumerate(probes)]
