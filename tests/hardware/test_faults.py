import errno
import os
import sys

import psutil
import pytest
import serial

from microtune.boards.catalog import load_board
from microtune.errors import DeviceError, FlashError
from microtune.hardware import discovery, serial_transport
from microtune.hardware.discovery import Attachment, UsbPort, find_board
from microtune.hardware.flashers import FLASHERS, direct_command
from microtune.hardware.lock import lock_board
from microtune.hardware.serial_transport import SerialTransport, open_port
from microtune.jobs.device import hardware_is_requested
from microtune.processes import run_tool
from tests.support.cli import command, microtune, refusal
from tests.support.devices import NUCLEO, loader_for, locks_boards
from tests.support.planted import programs

pytestmark = locks_boards

BOARD = load_board(NUCLEO)
FIRST, SECOND = UsbPort("COM3", "0483:374B", "066AFF"), UsbPort("COM12", "0483:3752", "0670FF")
MODEM = UsbPort("COM1", "1234:5678", "1")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX system")


@pytest.fixture
def attached(monkeypatch):
    ports = []
    monkeypatch.setattr(discovery, "usb_ports", lambda: ports)
    return ports


@pytest.mark.parametrize(
    ("ports", "serial_number", "port", "expected"),
    [
        ([MODEM, FIRST], None, None, Attachment("COM3", "066AFF")),
        ([FIRST, SECOND], "0670ff", None, Attachment("COM12", "0670FF")),
        ([FIRST, SECOND], None, r"\\.\com12", Attachment(r"\\.\com12", "0670FF")),
        ([FIRST], "066aff", "COM3", Attachment("COM3", "066AFF")),
        ([], None, "loop://", Attachment("loop://", None)),
    ],
)
def test_the_right_board_is_found(attached, ports, serial_number, port, expected):
    attached += ports
    assert find_board(BOARD, serial_number, port) == expected


@pytest.mark.parametrize(
    ("serial_number", "port", "message"),
    [
        (None, None, "(?s)Several boards.*0670FF.*--serial-number"),
        (None, "loop://", "unclear which board"),
        ("123", None, "(?s)serial number 123.*066AFF"),
        ("066AFF", "COM12", "belongs to probe 0670FF"),
    ],
)
def test_a_choice_among_boards_is_never_guessed(attached, serial_number, port, message):
    attached += [FIRST, SECOND]
    with pytest.raises(DeviceError, match=message):
        find_board(BOARD, serial_number, port)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("", False), ("0", False), ("False", False), (" no", False), ("1", True), ("yes", True)],
)
def test_the_variable_that_asks_for_hardware(monkeypatch, value, expected):
    monkeypatch.setenv("TVM_MICRO_USE_HW", value)
    assert hardware_is_requested() == expected


def test_all_that_is_missing_is_reported_at_once_and_nothing_is_emulated(
    attached, model_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    options = ("--board", NUCLEO, "--hardware", "--toolchain", "gcc", "--template", "baremetal")
    for words in (("run", model_file, "--out", tmp_path / "out"), ("doctor",)):
        message = refusal(*words, *options, status=1)
        assert all(
            part in message
            for part in (
                "No nucleo_l4r5zi board is attached",
                "openocd or pyocd",
                "arm-none-eabi-gcc",
            )
        )
    assert not (tmp_path / "out").exists()
    assert "Ready" in microtune("doctor").stdout


@posix_only
def test_a_failed_flash_shows_the_tools_output(attached, tmp_path, monkeypatch):
    (tmp_path / "openocd").write_text("#!/bin/sh\necho 'Error: init mode failed' >&2\nexit 1\n")
    (tmp_path / "openocd").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with loader_for(NUCLEO, hardware=True, port="loop://") as loader:
        with (
            pytest.raises(FlashError, match="init mode failed"),
            loader(programs(BOARD.cpu, "wrong")),
        ):
            pass


@pytest.mark.slow
def test_a_hung_tool_is_ended_with_its_children(tmp_path):
    script = (
        "import subprocess, sys; child = subprocess.Popen([sys.executable, '-c', 'import time;"
        " time.sleep(99)']);"
        "open('child', 'w').write(str(child.pid)); child.wait()"
    )
    with pytest.raises(FlashError, match="timed out"):
        run_tool([sys.executable, "-c", script], cwd=tmp_path, timeout=3, error=FlashError)
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


def test_a_port_that_appears_late_under_a_new_name_is_found(attached):
    looks = []

    def locate():
        looks.append(None)
        attached[:] = [UsbPort("loop://", FIRST.usb_id, "LATE")] if len(looks) > 2 else []
        return find_board(BOARD, "LATE", None)

    with SerialTransport(locate, 115200, reset=print) as transport:
        transport.write(b"hello", 1)
        assert transport.read(5, 1) == b"hello"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (serial.SerialException(errno.EBUSY, "busy"), "is busy"),
        (
            serial.SerialException(
                "could not open port 'COM3': PermissionError(13, 'Access is denied.')"
            ),
            "is busy",
        ),
        (serial.SerialException(errno.EACCES, "denied"), "(?s)denied.*dialout"),
    ],
)
def test_busy_and_forbidden_ports_are_told_apart(monkeypatch, error, message):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(serial_transport.serial, "serial_for_url", refuse)
    with pytest.raises(DeviceError, match=message):
        open_port("COM3", 115200)


def test_a_board_is_locked_against_other_processes():
    script = (
        "from microtune.hardware.lock import *; from microtune.hardware.discovery import *;"
        f"lock_board(Attachment('another name', 'LOCK{os.getpid()}'))"
    )
    lock = lock_board(Attachment("COM3", f"lock{os.getpid()}"))
    assert "Another microtune" in command(sys.executable, "-c", script, status=1).stderr
    lock.release()
    command(sys.executable, "-c", script)


def test_a_port_never_borrows_another_boards_probe(attached):
    attached += [FIRST, MODEM]
    with pytest.raises(DeviceError, match="Give --serial-number"):
        find_board(BOARD, None, MODEM.device)


@posix_only
def test_an_openocd_that_cannot_select_a_probe_is_refused(attached, tmp_path, monkeypatch):
    (tmp_path / "openocd").write_text("#!/bin/sh\necho 'Open On-Chip Debugger 0.11.0' >&2\n")
    (tmp_path / "openocd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "0.12 or later" in refusal("doctor", "--hardware", "--port", "loop://", status=1)


@pytest.mark.parametrize("named", ["zephyr-sdk-0.17.4", "."])
def test_the_zephyr_sdks_openocd_is_found(tmp_path, monkeypatch, named):
    program = tmp_path / "zephyr-sdk-0.17.4/sysroots/x86_64-pokysdk-linux/usr/bin/openocd"
    program.parent.mkdir(parents=True)
    program.touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("ZEPHYR_SDK_INSTALL_DIR", str(tmp_path / named))
    assert FLASHERS["openocd"].find() == str(program)


def test_direct_flashers_select_the_probe():
    openocd = direct_command(FLASHERS["openocd"], BOARD.probe, "066AFF", "firmware.elf")
    assert openocd[1:5] == ["-f", "board/st_nucleo_l4.cfg", "-c", "adapter serial 066AFF"]
    assert openocd[-1] == "program firmware.elf verify reset exit"
    pyocd = direct_command(FLASHERS["pyocd"], BOARD.probe, "066AFF", None)
    assert pyocd[1] == "reset" and pyocd[-4:] == ["--target", "stm32l4r5zitx", "--uid", "066AFF"]


def test_a_serial_number_cannot_carry_a_command():
    assert "serial_number" in refusal("doctor", "--serial-number", "1;shutdown")
