"""The arduino template, with stand-ins for arduino-cli and for the board."""

import re
import sys

import pytest

import microtune
from microtune.errors import DeviceError, ImageTooLargeError
from microtune.hardware import discovery
from microtune.hardware.discovery import UsbPort
from microtune.project.generated import get_microtvm_template_projects, open_template
from tests.support import needs
from tests.support.arduino import install_nucleo_core
from tests.support.cli import command, microtune_json, refusal
from tests.support.devices import NUCLEO, locks_boards
from tests.support.models import one_layer
from tests.support.planted import programs
from tests.support.standin import StandInBoard, install_arduino_cli

pytestmark = [
    locks_boards,
    pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals"),
]
ARDUINO = ("--board", NUCLEO, "--template", "arduino")


@pytest.mark.slow
def test_a_run_tunes_through_arduino_cli(tmp_path, monkeypatch):
    needs.tool("arduino-builder")
    monkeypatch.setenv("PATH", install_arduino_cli(tmp_path))
    install_nucleo_core(tmp_path)
    (tmp_path / "layer.tflite").write_bytes(one_layer())
    with StandInBoard(tmp_path) as board:
        report = microtune_json(
            *("run", tmp_path / "layer.tflite", *ARDUINO, "--hardware", "--port", board.port),
            *("--project-option", "fqbn=test:nucleo:m4", "--trials", 3, "--out", tmp_path / "out"),
        )
    assert report["measured_on"] == "hardware" and report["trials"]["images"] == board.flashes
    assert (report["trials"]["measured"], report["trials"]["failed"]) == (3, 0)
    assert report["tuned"]["cycles"] < report["untuned"]["cycles"]
    assert report["tuned"]["stack_bytes"] > 0
    assert report["tuned"]["spread"] < 0.001  # It was repeated, each time from empty caches.


def test_what_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "arduino-cli was not found" in refusal("doctor", *ARDUINO, "--hardware", status=1)
    monkeypatch.setenv("PATH", install_arduino_cli(tmp_path))
    words = refusal("doctor", *ARDUINO, "--hardware", status=1)
    assert "arduino-cli core install STMicroelectronics:stm32" in words
    assert words.index("package_stmicroelectronics_index.json") < words.index("core install")


def _template(board, **options):
    options = {"board": board, "hardware": True, **options}
    return open_template(get_microtvm_template_projects("arduino"), options)


def test_a_new_pico_is_told_of_bootsel(monkeypatch):
    monkeypatch.setattr(discovery, "usb_ports", list)
    with pytest.raises(DeviceError, match="BOOTSEL"):
        _template("rpi_pico2").locate(None)


def test_of_two_nucleos_only_the_chosen_one_is_flashed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install_arduino_cli(tmp_path))
    ports = [UsbPort("/dev/a", "0483:374B", "A1"), UsbPort("/dev/b", "0483:374B", "B2")]
    monkeypatch.setattr(discovery, "usb_ports", lambda: ports)
    words = _template(NUCLEO).flash_command("B2")
    assert words[3].endswith("upload_method=OpenOCDSTLink")
    assert 'upload.params.quiet=-d0 -c "adapter serial B2"' in words
    by_drive = _template(NUCLEO, fqbn="STMicroelectronics:stm32:Nucleo_144:pnum=NUCLEO_L4R5ZI")
    with pytest.raises(DeviceError, match="might flash the wrong one"):
        by_drive.flash_command("B2")
    del ports[0]
    assert by_drive.flash_command("B2")[-3:-1] == ["--port", "/dev/b"]


def test_a_sketch_that_is_too_large_is_known_in_any_language(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install_arduino_cli(tmp_path))
    monkeypatch.setenv("LANG", "de_DE.UTF-8")
    project = microtune.generate_project(
        get_microtvm_template_projects("arduino"),
        programs(microtune.load_board(NUCLEO).cpu, "wrong"),
        tmp_path / "project",
        {"board": NUCLEO, "fqbn": "test:nucleo:tiny"},
    )
    with pytest.raises(ImageTooLargeError):
        project.build()


def test_an_esp32_sketch_is_planned_for_its_partition(tmp_path):
    board, roomy = "esp32c3_devkitm", "esp32:esp32:esp32c3:PartitionScheme=huge_app"
    assert microtune.Device(board, "arduino").profile.flash_bytes == 1_310_720
    assert _template(board).board.flash_bytes == 1_310_720
    (tmp_path / "roomy.yaml").write_text(f"extends: {board}\narduino: {{fqbn: '{roomy}'}}")
    for device in (
        microtune.Device(board, "zephyr"),
        microtune.Device(board, "arduino", options={"fqbn": roomy}),
        microtune.Device(tmp_path / "roomy.yaml", "arduino"),
    ):
        assert device.profile.flash_bytes == 4 * 2**20


def test_a_board_with_its_own_usb_is_found_by_that(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", install_arduino_cli(tmp_path))
    ports = [UsbPort("/dev/probe", "2E8A:000C", "A"), UsbPort("/dev/pico", "2E8A:000A", "B")]
    monkeypatch.setattr(discovery, "usb_ports", lambda: ports)
    template = _template("rpi_pico")
    assert template.flash_command("B")[1:-1] == [
        *("upload", "--fqbn", "rp2040:rp2040:rpipico:freq=125"),
        *("--input-dir", str(template.build_folder), "--port", "/dev/pico"),
    ]


def test_a_sketch_gets_the_code_of_o2_from_a_core_that_asks_for_os(tmp_path):
    cpu = microtune.load_board(NUCLEO).cpu
    module = programs(cpu, "for (int i = 0; i < output[0]; i++) output[i + 1] = output[i] / 10;")
    template = get_microtvm_template_projects("arduino")
    project = microtune.generate_project(template, module, tmp_path / "app", {"board": NUCLEO})

    def instructions(folder, level):
        (source,) = (project.folder / folder).glob("*_kernels.c")
        gcc = (needs.tool("arm-none-eabi-gcc"), *cpu.isa.flags, level)
        return re.findall(r"(?m)^\t([a-z]\S*)", command(*gcc, "-S", "-o-", source).stdout)

    assert instructions("sketch/src", "-Os") == instructions("model", "-O2")
    assert instructions("model", "-Os") != instructions("model", "-O2")
