import json
import re
import subprocess
import sys

import numpy as np
import pytest
import yaml

import microtune
from microtune.errors import ProgramFaultError, ProgramTimeoutError
from microtune.hardware import discovery
from microtune.hardware.discovery import UsbPort
from microtune.hardware.flashers import FLASHERS, Flasher
from microtune.project.zephyr_tools import has_sdk
from microtune.resources import data_folder
from tests.support import needs
from tests.support.cli import microtune as cli
from tests.support.cli import microtune_json, refusal
from tests.support.devices import NUCLEO, locks_boards
from tests.support.oracle import oracle_outputs
from tests.support.planted import programs
from tests.support.zephyr import zephyr_tree

pytestmark = locks_boards

TEMPLATE = microtune.get_microtvm_template_projects("zephyr")
OTHER_BOARD = """
name: acme
cpu: cortex-m33
clock: 96 MHz
flash: 512K
ram: 256K
templates: zephyr
probe: {usb_ids: "1366:0105"}
serial: {usb_ids: "0403:6001", baud: 460800}
zephyr:
  board: acme_sensor/soc
  board_root: zephyr boards
  uart: uart2
  overlay: "&uart2 { pinctrl-0 = <&acme_pins>; };"
  config: CONFIG_ACME_POWER=y
  runners: jlink
"""


@pytest.fixture
def west(tmp_path, monkeypatch):
    """Options that use a stand-in for west, and a function that gives the commands it got."""
    (tmp_path / "zephyr").mkdir()
    (tmp_path / "zephyr" / "VERSION").write_text("VERSION_MAJOR = 4\nVERSION_MINOR = 3\n")
    (tmp_path / "west.py").write_text(
        "import json, pathlib, sys\n"
        "print(json.dumps(sys.argv[1:]), file=open(pathlib.Path(__file__).with_name('calls'),"
        " 'a'))\n"
        "build = pathlib.Path(sys.argv[sys.argv.index('--build-dir') + 1])\n"
        "(build / 'zephyr').mkdir(parents=True, exist_ok=True)\n"
        "(build / 'zephyr' / 'zephyr.elf').touch(), (build / 'build.ninja').touch()\n"
        "home = f'CMAKE_HOME_DIRECTORY:INTERNAL={build.parent.as_posix()}'\n"
        "print(home, file=open(build / 'CMakeCache.txt', 'w'))\n"
    )
    monkeypatch.setattr(Flasher, "find", lambda flasher: flasher.program)
    options = {
        "zephyr_base": tmp_path / "zephyr",
        "west_cmd": f'"{sys.executable}" "{tmp_path / "west.py"}"',
        "hardware": True,
    }
    return options, lambda: [
        json.loads(line) for line in (tmp_path / "calls").read_text().splitlines()
    ]


def _generate(folder, board, **options):
    module = programs(microtune.load_board(board).cpu, "wrong")
    return microtune.generate_project(TEMPLATE, module, folder / "app", {"board": board, **options})


@pytest.mark.parametrize(
    ("runner", "selection"),
    [
        ("stm32cubeprogrammer", ["--conn-modifiers", "sn=066AFF"]),
        ("openocd", ["--openocd", "openocd", "--cmd-pre-init", "adapter serial 066AFF"]),
        ("jlink", ["--dev-id", "066AFF"]),
    ],
)
def test_the_exact_west_commands(tmp_path, west, runner, selection):
    options, calls = west
    project = _generate(
        tmp_path, NUCLEO, **options, flasher=runner, serial_number="066AFF", port="loop://"
    )
    project.build()
    project.flash()
    build = str(project.folder / "build")
    assert calls() == [
        ["build", "--board", NUCLEO, "--build-dir", build, str(project.folder)],
        ["flash", "--build-dir", build, "--runner", runner, *selection],
    ]


@pytest.mark.parametrize(
    ("board", "runner", "usb_id", "selection"),
    [
        ("esp32c3_devkitm", "esp32", "10C4:EA60", ["--esp-device", "COM4"]),
        (
            "arduino_nano_33_ble",
            "bossac",
            "2341:005A",
            ["--bossac", "bossac", "--bossac-port", "COM4"],
        ),
        ("rpi_pico2", "probe-rs", "2E8A:000C", ["--dev-id", "2E8A:000C:E661"]),
    ],
)
def test_other_runners_get_their_own_selection(
    tmp_path, west, monkeypatch, board, runner, usb_id, selection
):
    monkeypatch.setattr(discovery, "usb_ports", lambda: [UsbPort("COM4", usb_id, "E661")])
    options, calls = west
    project = _generate(tmp_path, board, **options, flasher=runner)
    project.build()
    project.flash()
    assert calls()[-1][3:] == ["--runner", runner, *selection]


def test_a_really_different_board(tmp_path, west, monkeypatch):
    (tmp_path / "acme.yaml").write_text(OTHER_BOARD)
    ports = [UsbPort("COM4", "1366:0105", "000801012345"), UsbPort("COM9", "0403:6001", "FT12")]
    monkeypatch.setattr(discovery, "usb_ports", lambda: ports)
    options, calls = west
    project = _generate(tmp_path, tmp_path / "acme.yaml", **options)
    project.build()
    project.build()
    project.flash()
    first, second, flash = calls()
    assert first[2] == "acme_sensor/soc" and first[-2:] == [
        "--",
        f"-DBOARD_ROOT={(tmp_path / 'zephyr boards').resolve().as_posix()}",
    ]
    assert second == first[:-2] and flash[-4:] == ["--runner", "jlink", "--dev-id", "000801012345"]
    assert project.template.attachment.port == "COM9"
    overlay = (project.folder / "app.overlay").read_text()
    assert "acme_pins" in overlay and "microtune,uart = &uart2" in overlay
    assert "CONFIG_ACME_POWER=y" in (project.folder / "prj.conf").read_text()
    assert "MT_BAUD 460800" in (project.folder / "definitions.h").read_text()


def test_the_generated_project_keeps_the_users_lines(tmp_path):
    project = _generate(tmp_path, NUCLEO, compile_definitions=["A", "B=1;2"])
    configuration = project.folder / "prj.conf"
    assert "CONFIG_MAIN_STACK_SIZE=4096" in configuration.read_text()
    assert all(
        text in (project.folder / "app.overlay").read_text()
        for text in ("DT_FREQ_M(120)", "DT_SIZE_K(640)")
    )
    assert "#define A 1\n#define B 1;2\n" in (project.folder / "definitions.h").read_text()
    configuration.write_text(configuration.read_text() + "CONFIG_MINE=y\n")
    project.options |= {"config_main_stack_size": 9000}
    project.template.generate()
    assert re.findall(r"STACK_SIZE=\d+|MINE", configuration.read_text()) == [
        "STACK_SIZE=9000",
        "MINE",
    ]


def test_a_moved_project_is_configured_afresh(tmp_path, west):
    options, calls = west
    _generate(tmp_path, NUCLEO, **options).build()
    microtune.GeneratedProject.from_directory((tmp_path / "app").rename(tmp_path / "moved")).build()
    assert ["--pristine=always" in call for call in calls()] == [False, True]


def test_a_damaged_mark_loses_none_of_the_users_lines(tmp_path):
    project = _generate(tmp_path, NUCLEO)
    configuration = project.folder / "prj.conf"
    configuration.write_bytes(
        configuration.read_bytes().replace(b"\n", b" \r\n") + b"# r\xe9glages\n"
    )
    project.template.generate()
    assert configuration.read_bytes().endswith(b"generates\n# r\xe9glages\n")
    configuration.write_bytes(configuration.read_bytes().replace(b"# End", b"#"))
    with pytest.raises(microtune.InputError, match="Restore them"):
        project.template.generate()


def test_an_old_zephyr_is_refused_by_version(tmp_path, monkeypatch):
    (tmp_path / "VERSION").write_text("VERSION_MAJOR = 3\nVERSION_MINOR = 2\n")
    monkeypatch.setenv("ZEPHYR_BASE", str(tmp_path))
    message = refusal("doctor", "--template", "zephyr", status=1)
    assert "is Zephyr 3.2, and 4.0 or later" in message and "west init" in message


def test_a_board_may_need_a_later_zephyr(tmp_path, monkeypatch):
    (tmp_path / "VERSION").write_text("VERSION_MAJOR = 4\nVERSION_MINOR = 2\n")
    monkeypatch.setenv("ZEPHYR_BASE", str(tmp_path))
    doctor = ("doctor", "--template", "zephyr", "--hardware", "--board")
    assert "is Zephyr 4.2, and 4.3 or later" in refusal(*doctor, "ek_ra8d1", status=1)
    assert "is Zephyr 4.2" not in refusal(*doctor, "nrf52840dk", status=1)


def test_a_runner_that_this_zephyr_lacks_is_passed_over(tmp_path, west):
    project = _generate(tmp_path, "rpi_pico2", **west[0])
    project.build()
    assert project.template.flasher.name == "probe-rs"
    project.template.image.with_name("runners.yaml").write_text("runners: [uf2, openocd]")
    assert project.template.flasher.name == "openocd"


def _program(path, contents=""):
    path.parent.mkdir(parents=True)
    path.write_text(contents)
    path.chmod(0o755)
    return str(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Its programs have other names")
def test_west_gets_the_openocd_that_was_found_with_its_own_scripts(tmp_path, monkeypatch):
    program, scripts = _program(tmp_path / "bin" / "openocd"), tmp_path / "share/openocd/scripts"
    (scripts / "target").mkdir(parents=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    options = FLASHERS["openocd"].west_program()
    assert options == ["--openocd", program, "--openocd-search", str(scripts.resolve())]


@pytest.mark.skipif(sys.platform == "win32", reason="Its programs have other names")
def test_the_nano_takes_only_arduinos_bossac(tmp_path, monkeypatch):
    _program(tmp_path / "bin" / "bossac", "ATSAMD21")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    template = _generate(tmp_path, "arduino_nano_33_ble", flasher="bossac").template
    with pytest.raises(microtune.DeviceError, match="arduino:mbed_nano"):
        template.flasher.west_program()
    folder = tmp_path / ".arduino15/packages/arduino/tools/bossac/1.9.1-arduino2"
    program = _program(folder / "bossac", "ATSAMD21 nRF52840-QIAA")
    assert template.flasher.west_program() == ["--bossac", program]


def test_zephyr_is_the_default_only_on_hardware_with_a_workspace(tmp_path, monkeypatch):
    monkeypatch.delenv("ZEPHYR_BASE", raising=False)
    monkeypatch.chdir(tmp_path)
    assert not microtune.Device(NUCLEO, hardware=True).template_folder.endswith("zephyr")
    monkeypatch.setenv("ZEPHYR_BASE", str(tmp_path))
    assert (
        microtune.Device(NUCLEO, hardware=True).template_folder
        == TEMPLATE
        != microtune.Device(NUCLEO).template_folder
    )


def test_the_manifest_pins_a_release():
    (zephyr,) = yaml.safe_load((data_folder("zephyr_app") / "west.yml").read_text())["manifest"][
        "projects"
    ]
    assert re.fullmatch(r"v4\.\d+\.\d+", zephyr["revision"])
    hals = {board.zephyr.hal for board in microtune.list_boards() if board.zephyr} - {None}
    assert hals <= set(zephyr["import"]["name-allowlist"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("board", "emulator"),
    [
        (NUCLEO, "renode"),
        ("mps2_an386", "qemu-system-arm"),
        ("mps3_an547", "qemu-system-arm"),
        ("qemu_riscv32", "qemu-system-riscv32"),
    ],
)
def test_tuning_through_real_west(model_file, tmp_path, board, emulator):
    zephyr_tree(), needs.tool(emulator)
    report = microtune_json(
        "run",
        model_file,
        "--board",
        board,
        "--template",
        "zephyr",
        "--trials",
        3,
        "--out",
        tmp_path,
    )
    assert (
        report["verified"]
        and report["trials"]["failed"] == 0
        and "instructions" in report["timing"]
    )
    assert (
        report["tuned"]["cycles"] is None
        and 20_000 < report["tuned"]["instructions"] < report["untuned"]["instructions"] / 2
    )


@pytest.mark.slow
def test_the_nucleos_memory_clock_and_recovery(tmp_path):
    zephyr_tree(), needs.tool("renode")
    module = programs(microtune.load_board(NUCLEO).cpu, "wrong", "trap", "hang", size=250_000)
    project = microtune.generate_project(TEMPLATE, module, tmp_path / "app", {"board": NUCLEO})
    project.build()
    symbols = subprocess.check_output(
        [needs.tool("arm-none-eabi-nm"), project.template.image], text=True
    )
    stack, arena = (
        int(re.search(rf"(\w+) . {name}\n", symbols)[1], 16)
        for name in ("z_main_stack", "trial_arena")
    )
    assert 0x2000_0000 <= stack < arena < 0x2000_4000
    with microtune.Session(project.transport()) as session:
        assert (session.greeting.clock_hz, session.greeting.wait_states) == (120_000_000, 5)
        for program, error in ((1, ProgramFaultError), (2, ProgramTimeoutError)):
            with pytest.raises(error):
                session.run(program, timeout=5)
            assert session.run(0).ticks > 0


@pytest.mark.slow
def test_the_standalone_demo_prints_the_oracles_output(model_file, tmp_path):
    zephyr_tree(), needs.tool("qemu-system-arm")
    demo = ("--project-option", "project_type=aot_standalone_demo")
    cli("project", "create", model_file, "--board", "mps2_an386", "--out", tmp_path / "app", *demo)
    cli("project", "build", tmp_path / "app")
    printed = b""
    with microtune.GeneratedProject.from_directory(tmp_path / "app").transport() as console:
        while printed.count(b"\n") < 2 and (more := console.read(999, 30)):
            printed += more
    ((expected,),) = oracle_outputs(model_file.read_bytes(), [[np.zeros(360, "int8")]])
    assert f"output0: {expected.tobytes().hex(' ')}" in printed.decode()


@pytest.mark.slow
@pytest.mark.parametrize(
    "board",
    [each for each in microtune.list_boards() if each.zephyr and each.zephyr.hal],
    ids=lambda board: board.name,
)
def test_each_board_builds_with_its_profiles_clock_memory_and_runners(board, model_file, tmp_path):
    zephyr_tree()
    if board.zephyr.needs_sdk and not has_sdk():
        pytest.skip("it needs the Zephyr SDK")
    choice = ("--board", board.name, "--template", "zephyr")
    cli("project", "create", model_file, *choice, "--out", tmp_path / "app")
    cli("project", "build", tmp_path / "app")
    built = tmp_path / "app" / "build" / "zephyr"
    settings = dict(re.findall(r"CONFIG_(\w+)=(.*)", (built / ".config").read_text()))
    assert int(settings["SRAM_SIZE"]) * 1024 >= board.ram_bytes
    if "CORTEX_M_SYSTICK" in settings:
        assert int(settings["SYS_CLOCK_HW_CYCLES_PER_SEC"]) == board.clock_hz
    if board.memory and board.memory.data_cache and "CPU_CORTEX_M" in settings:
        assert {"DCACHE", "CACHE_MANAGEMENT"} <= settings.keys()
    assert "CACHE_STM32_ICACHE_DIRECT_MAPPING" not in settings
    if board.zephyr.runners:
        runners = yaml.safe_load((built / "runners.yaml").read_text())["runners"]
        assert set(board.zephyr.runners) <= set(runners)
