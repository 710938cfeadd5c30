import random
import zlib

import numpy as np
import pytest

from microtune.device.frames import Frame
from microtune.device.link import Kind
from microtune.device.samples import seeded_values
from microtune.device.session import Session
from microtune.device.transport import Timeouts
from microtune.emulator.chips.stm32l4r5 import Register, Stm32l4r5
from microtune.emulator.transport import EmulatorTransport
from microtune.errors import DeviceError, ProgramFaultError, ProgramTimeoutError
from tests.support.cli import microtune_json, records
from tests.support.devices import NUCLEO, loader_for
from tests.support.planted import programs

COUNT, CRASH, TRAP, HANG, STACK = range(5)
SIZE = 4000


@pytest.fixture(scope="module")
def connections():
    with loader_for(NUCLEO) as nucleo, loader_for("host") as host:
        bodies = ("output[0]++;", "crash", "trap", "hang", "stack")
        with (
            nucleo(programs(nucleo.board.cpu, *bodies, size=SIZE)) as first,
            host(programs(host.board.cpu, *bodies, size=SIZE)) as second,
        ):
            yield {NUCLEO: first, "host": second}


@pytest.fixture(params=[NUCLEO, "host"])
def session(request, connections):
    return connections[request.param].session


@pytest.fixture
def project(connections):
    return connections[NUCLEO].project


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_the_device_makes_the_same_inputs_as_the_host(session, dtype):
    expected = seeded_values(99, (SIZE // np.dtype(dtype).itemsize,), dtype).tobytes()
    session.fill(COUNT, 0, 99, dtype)
    assert session.read(COUNT, 0, SIZE) == expected
    assert session.checksum(COUNT, 0) == zlib.crc32(expected)


@pytest.mark.parametrize(
    ("error", "matches"), [(0, True), (1e-6, True), (1e-3, False), (1e9, False), (np.nan, False)]
)
def test_a_digest_forgives_rounding_and_sees_one_wrong_float(session, error, matches):
    expected = seeded_values(5, (SIZE // 4,), "float32")
    actual = expected * np.float32(1 + 2e-7)
    actual[123] += error
    session.write(COUNT, 0, actual.tobytes())
    assert session.holds_floats(COUNT, 0, expected) == matches


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (CRASH, ProgramFaultError, "crashed"),
        (TRAP, ProgramFaultError, "crashed"),
        (HANG, ProgramTimeoutError, "(?s)timed out.*--timeout"),
    ],
)
def test_the_session_goes_on_after_a_program_fails(session, program, error, message):
    with pytest.raises(error, match=message):
        session.run(program, timeout=0.5 if program == HANG else 30)
    assert session.run(COUNT).ticks > 0


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (CRASH, r"pc 0x080.*bad address \(0x30000000\)"),
        (TRAP, "undefined instruction"),
        (STACK, "overflowed its stack"),
    ],
)
def test_the_firmwares_fault_handler_names_the_cause(connections, program, message):
    with pytest.raises(ProgramFaultError, match=message):
        connections[NUCLEO].session.run(program)


def test_the_cycle_counter_may_wrap_during_a_run(project):
    transport = project.transport()
    with Session(transport) as session:
        plain = session.run(COUNT, number=50_000).ticks
        transport.chip.core.skip(2**32 - 100_000 - transport.chip.core.cycles)
        assert session.run(COUNT, number=50_000).ticks == pytest.approx(plain)
        assert transport.chip.core.cycles > 2**32


def test_a_debugger_that_disconnects_does_not_stop_the_counter(project):
    transport = project.transport()
    with Session(transport) as session:
        before = session.run(COUNT).ticks
        transport.chip._write(Register.DEMCR, 0)
        assert session.run(COUNT).ticks == before > 0


def test_a_run_may_last_longer_than_one_wrap(project, monkeypatch):
    read, extra = Stm32l4r5._read, 2 * 2**32 + 5000

    def dawdling(chip, address):
        value = read(chip, address)
        if address == Register.DWT_CYCCNT and chip.core.cycles < extra:
            chip.core.skip(extra)
        return value

    monkeypatch.setattr(Stm32l4r5, "_read", dawdling)
    with Session(project.transport()) as session:
        assert session.run(COUNT).ticks == pytest.approx(extra, abs=200)


def _make_noisy(monkeypatch, rate, faults=("drop", "corrupt")):
    rng, read, write, count = random.Random(0), EmulatorTransport.read, EmulatorTransport.write, [0]

    def damage(byte):
        count[0] += 1
        return {"drop": [], "corrupt": [byte ^ rng.randrange(1, 256)], "repeat": [byte, byte]}[
            rng.choice(faults)
        ]

    def noisy(data):
        return bytes(
            each for byte in data for each in (damage(byte) if rng.random() < rate else [byte])
        )

    monkeypatch.setattr(
        EmulatorTransport,
        "read",
        lambda self, n, seconds: noisy(read(self, rng.choice([7, n]), seconds)),
    )
    monkeypatch.setattr(
        EmulatorTransport, "write", lambda self, data, seconds: write(self, noisy(data), seconds)
    )
    return count


def test_on_a_noisy_link_each_request_is_carried_out_once(project, monkeypatch):
    faults = _make_noisy(monkeypatch, 0.01, ("drop", "corrupt", "repeat"))
    output = project.programs[COUNT].outputs[0]
    with Session(project.transport()) as session:
        session.write(COUNT, output, b"\0")
        assert len({session.run(COUNT).ticks for _ in range(100)}) == 1
        assert session.read(COUNT, output, 1) == bytes([100])
    assert faults[0] > 20


@pytest.mark.parametrize("data", [random.Random(0).randbytes(600), b"\x7e" * 100], ids=len)
def test_frames_shrink_for_a_bridge_that_loses_long_ones(project, monkeypatch, data):
    read, write = EmulatorTransport.read, EmulatorTransport.write
    monkeypatch.setattr(EmulatorTransport, "read", lambda *given: read(*given)[:64])
    monkeypatch.setattr(
        EmulatorTransport, "write", lambda self, sent, seconds: write(self, sent[:64], seconds)
    )
    with Session(project.transport()) as session:
        session.write(COUNT, 0, data)
        assert session.read(COUNT, 0, len(data) - 3, 3) == data[3:]


def test_a_hopeless_link_fails(project, monkeypatch):
    with Session(project.transport()) as session:
        _make_noisy(monkeypatch, 0.5)
        with pytest.raises(DeviceError, match="failed 60 times"):
            session.write(COUNT, 0, bytes(200))


@pytest.mark.slow
def test_noise_does_not_change_a_tuning_run(model_file, tmp_path, monkeypatch):
    run = ("run", model_file, "--board", NUCLEO, "--trials", 14, "--out")
    clean = microtune_json(*run, tmp_path / "clean")
    faults = _make_noisy(monkeypatch, 0.001)
    assert microtune_json(*run, tmp_path / "noisy")["tuned"] == clean["tuned"]
    assert records(tmp_path / "noisy") == records(tmp_path / "clean")
    assert faults[0] > 10


def test_a_banner_and_the_last_images_frames_are_skipped(project):
    transport = project.transport()
    stale = [
        Frame(1, Kind.DONE, bytes(36)),
        Frame(1, Kind.DONE, b"timing"),
        Frame(0, Kind.FAULT, bytes(16)),
    ]
    transport._received = b"*** Booting Zephyr OS ***\r\n" + b"".join(
        frame.encode() for frame in stale
    )
    with Session(transport) as session:
        assert session.greeting.build_id == transport.build_id


def test_other_firmware_is_refused(project):
    transport = project.transport()
    transport.build_id += 1
    with (
        pytest.raises(DeviceError, match="other firmware"),
        Session(transport, timeout_override=Timeouts(start=0.5)),
    ):
        pass
