import re
import sys

import pytest

from microtune.boards import stm32l4
from microtune.boards.catalog import list_boards, load_board
from microtune.boards.units import parse_frequency, parse_size
from microtune.errors import BoardError
from tests.support import needs
from tests.support.cli import command, microtune, microtune_json, refusal

THREE_LINES = "extends: nucleo_l4r5zi\nname: my_board\nflash: 128K\n"


@pytest.mark.parametrize(
    "text", ["640 KiB", "640K", "640kb", "0xA0000", 655360, "655,360", "0.625 MiB"]
)
def test_sizes(text):
    assert parse_size(text) == 655360


@pytest.mark.parametrize("text", ["120 MHz", "120mhz", "120M", "120e6", "120_000_000"])
def test_frequencies(text):
    assert parse_frequency(text) == 120_000_000


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_profile_of_three_lines(tmp_path, encoding):
    (tmp_path / "mine.yaml").write_bytes(THREE_LINES.replace("\n", "\r\n").encode(encoding))
    board = load_board(tmp_path / "mine.yaml")
    assert (board.name, board.flash_bytes, board.ram_bytes) == ("my_board", 131072, 655360)
    assert board.verified == "not verified"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (THREE_LINES + "flsah: 1M", "Did you mean flash"),
        (THREE_LINES + "ram: lots", "not a size"),
        (THREE_LINES + "cpu: cortex-m44", "Did you mean cortex-m4"),
        ("extends: nucleo_l4r5z", "Did you mean nucleo_l4r5zi"),
        ("extends: mine.yaml", "extends itself"),
        ("format: 2", "Upgrade"),
        ("format: '1'", "should be 1"),
        ("name: [", "not valid YAML"),
        ("", "no settings"),
        (THREE_LINES.replace("name: ", "name:\xa0"), "no-break spaces"),
        ("name: 2024-13-45", "not valid YAML"),
        pytest.param("# comment\n" * 2**17, "over the limit", id="oversized"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text, "utf-8")
    with pytest.raises(BoardError, match=message):
        load_board(tmp_path / "mine.yaml")


def test_names_in_any_case_and_aliases():
    assert load_board("NUCLEO-L4R5ZI").name == "nucleo_l4r5zi"
    assert load_board("RPi").name == "rpi4"


@pytest.mark.parametrize(
    ("name", "source_hz", "last"),
    [("nucleo_l4r5zi", 16e6, "div-r"), ("nucleo_f746zg", 8e6, "div-p")],
)
def test_an_overlays_pll_gives_the_profiles_clock(name, source_hz, last):
    board = load_board(name)
    values = {
        key: int(value)
        for key, value in re.findall(r"([\w-]+) = <(?:DT_FREQ_M\()?(\d+)\)?>", board.zephyr.overlay)
    }
    assert (
        source_hz / values["div-m"] * values["mul-n"] / values[last]
        == board.clock_hz
        == values["clock-frequency"] * 1e6
    )


@pytest.mark.parametrize("megahertz", range(8, 121, 2))
def test_the_bare_metal_pll(megahertz):
    pll = stm32l4.pll_for(megahertz * 10**6)
    assert 16 / pll.m * pll.n / pll.r == megahertz and 64 <= 16 / pll.m * pll.n <= 344


def test_boards_says_how_far_each_is_verified():
    assert {entry["name"]: entry["verified"] for entry in microtune_json("boards")} == {
        b.name: b.verified for b in list_boards()
    }
    assert "emulated only" in microtune("boards").stdout


@pytest.mark.parametrize("words", [["--help"], ["boards"], ["run", "--help"]])
def test_quick_commands_do_not_import_tvm(words):
    imports = command(sys.executable, "-X", "importtime", "-m", "microtune", *words).stderr
    assert "typer" in imports and "tvm" not in imports


@pytest.mark.slow
def test_a_board_with_no_model_of_its_chip_runs_on_its_core(model_file):
    profile = microtune_json("profile", model_file, "--board", "nucleo_f746zg")
    assert (profile["board"], profile["conditions"]["clock_hz"]) == ("nucleo_f746zg", 216_000_000)
    assert "needs hardware" in refusal(
        "profile", model_file, "--board", "nucleo_f746zg", "--template", "zephyr"
    )


def test_a_profile_may_extend_a_bare_core(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: Cortex-M0plus\nram: 32K")
    board = load_board(tmp_path / "mine.yaml")
    assert (board.name, board.cpu.name, board.ram_bytes) == ("mine", "cortex-m0plus", 32768)


def test_a_risc_v_chips_costs_are_not_given_to_another_cpu(tmp_path):
    (profile := tmp_path / "mine.yaml").write_text("extends: esp32c3_devkitm\ncpu: cortex-m0")
    assert load_board("esp32c3_devkitm").core and not load_board(profile).core


@pytest.mark.slow
@pytest.mark.parametrize(
    "board", ["rpi_pico", "nrf52840dk", "ek_ra8d1", "esp32c3_devkitm", "esp32s3_devkitc"]
)
def test_boards_run_without_hardware_as_the_listing_says(board, model_file):
    needs.emulator_for(board)
    (entry,) = (each for each in microtune_json("boards") if each["name"] == board)
    conditions = microtune_json("profile", model_file, "--board", board)["conditions"]
    assert (conditions["timing"], conditions["clock_hz"]) == (entry["timing"], entry["clock_hz"])
