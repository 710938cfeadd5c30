"""Flashing, the clock, the link and recovery. One image serves them all."""

import time

import numpy as np
import pytest

from microtune.errors import ProgramFaultError, ProgramTimeoutError
from tests.support.planted import programs

QUICK, SLOW, CRASH, HANG = range(4)
BUFFER_BYTES = 32 * 1024

# Divisions, because an emulator standing in for the board can keep up with real time on those.
_DIVISIONS = (
    "volatile float one = 1; float x = one, y = one; for (int i = 0; i < 1000; i++) { %s } one = x;"
    % ("x /= y; " * 16)
)


@pytest.fixture(scope="module")
def connection(loader):
    with loader(
        programs(loader.board.cpu, "output[0] = 1;", _DIVISIONS, "trap", "hang", size=BUFFER_BYTES)
    ) as connection:
        yield connection


def test_the_flashed_firmware_greets_with_the_profiles_clock(connection, device):
    assert connection.conditions.measured_on == "hardware"
    assert connection.session.greeting.build_id == connection.project.transport().build_id
    assert connection.session.greeting.clock_hz == device.profile.clock_hz


def test_the_clock_agrees_with_wall_time(connection):
    chip = connection.chip_setup  # Through a probe, the chip may run at another clock.
    scale = chip.reported_clock_hz / chip.measured_clock_hz if chip else 1
    number = max(round(4 / scale / connection.session.run(SLOW).seconds), 1)
    start = time.monotonic()
    claimed = connection.session.run(SLOW, number=number).seconds * number * scale
    # An RC oscillator is good to 1%, and the link and the host add a little. A clock that was
    # measured over USB may be a little low.
    assert (0.9 if chip else 0.98) * claimed < time.monotonic() - start < 1.02 * claimed + 0.6


def test_a_large_transfer_comes_back_intact(connection):
    data = np.random.default_rng(0).bytes(BUFFER_BYTES)
    connection.session.write(QUICK, 0, data)
    assert connection.session.read(QUICK, 0, BUFFER_BYTES) == data


def test_timings_repeat(connection):
    ticks = [connection.session.run(SLOW).ticks for _ in range(5)]
    assert max(ticks) <= 1.005 * min(ticks)


@pytest.mark.parametrize(
    ("program", "error"), [(CRASH, ProgramFaultError), (HANG, ProgramTimeoutError)]
)
def test_the_board_recovers(connection, program, error):
    with pytest.raises(error):
        connection.session.run(program, timeout=2)
    assert connection.session.run(QUICK).ticks > 0
