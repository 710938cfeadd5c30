"""What the Zephyr and Arduino firmware does before a timing, compiled for each core and traced."""

import re

import pytest
import unicorn
from elftools.elf.elffile import ELFFile

import microtune
from tests.support import needs
from tests.support.cli import command
from tests.support.devices import NUCLEO, loader_for
from tests.support.planted import programs

MASK, UNMASK = (0x7000_0000, 1), (0x7000_0000, 0)
CCR, CCSIDR, ICIALLU, DCCISW = 0xE000_ED14, 0xE000_ED80, 0xE000_EF50, 0xE000_EF74
_CODE, _STACK, _END = 0x10_0000, 0x20_0000, 0x1F_0000

_ARDUINO = """
#include <stdint.h>
inline void noInterrupts() { *(volatile int *)0x70000000 = 1; }
inline void interrupts() { *(volatile int *)0x70000000 = 0; }
void yield();
uint32_t millis(), micros();
struct Port { int available(), read(); void write(const uint8_t *, int), flush(); } extern Serial;
struct Esp { uint32_t getCycleCount(); void restart(); } extern ESP;
"""
_ZEPHYR = """
#include <stdbool.h>
#include <stdint.h>
#define DT_PROP_OR(node, name, otherwise) otherwise
static inline void sys_cache_data_flush_and_invd_all(void) {}
static inline void sys_cache_instr_invd_all(void) {}
uint32_t sys_clock_hw_cycles_per_sec(void), k_cycle_get_32(void);
"""
_FLASH_CACHES = {
    "rpi_pico": [(0x1400_0004, 1)],
    "rpi_pico2": [(0x1BFF_C000 + 8 * line, 0) for line in range(2048)],
    "arduino_nano_33_ble": [(0x4001_E540, 0), (0x4001_E540, 1)],
    "nrf5340dk": [(0x5000_1504, 1)],
}


def _build(folder, template, board, *flags, expected_ms=0, **options):
    """An image that brackets one timing, with the template's own C and stand-in headers."""
    cpu, project = microtune.load_board(board).cpu, folder / "project"
    microtune.generate_project(
        microtune.get_microtvm_template_projects(template),
        programs(cpu, "wrong"),
        project,
        {"board": board, **options},
    )
    if template == "arduino":
        headers, source = {"Arduino.h": _ARDUINO}, folder / "main.cpp"
        source.write_text(
            f'#include "sketch/platform.cpp"\nuint32_t mt_expected_slow_ticks = {expected_ms};\n'
            'extern "C" void timing() { mt_platform_quiet(1), mt_platform_quiet(0); }\n'
        )
    else:
        headers, source = {"zephyr/kernel.h": _ZEPHYR, "zephyr/cache.h": ""}, folder / "main.c"
        source.write_text(
            '#include "definitions.h"\n#include "src/mt_counter.h"\n'
            "void timing(void) { mt_start_cycle_counter(), mt_empty_every_cache(); }\n"
        )
    for name, text in headers.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"#pragma once\n{text}")
    is_arm = cpu.isa.system.architecture == "thumb"
    command(
        needs.tool("arm-none-eabi-gcc" if is_arm else "riscv64-unknown-elf-gcc"),
        *(cpu.isa.flags if is_arm else ("-march=rv32imc_zicsr", "-mabi=ilp32")),
        *("-Os", "-ffreestanding", "-fno-exceptions", "-ffunction-sections", "-nostdlib", *flags),
        *(f"-I{each}" for each in (folder, project, project / "runtime")),
        *(f"-Wl,--gc-sections,-e,timing,-Ttext={_CODE:#x}", source, "-o", folder / "image"),
    )
    return folder / "image"


def _writes(image, registers=None):
    """To anything but RAM and the debug unit, in order. A register reads as ready, or as given."""
    core, writes = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB), []
    registers = {CCR: 0x200, **(registers or {})}
    core.mem_map(0, _STACK)
    core.mmio_map(
        0x1000_0000,
        0xE000_0000,
        lambda _, offset, *__: registers.get(0x1000_0000 + offset, 1),
        None,
        lambda _, offset, size, value, __: writes.append((0x1000_0000 + offset, value)),
        None,
    )
    with image.open("rb") as file:
        elf = ELFFile(file)
        for segment in elf.iter_segments("PT_LOAD"):
            core.mem_write(segment["p_vaddr"], segment.data())
    core.reg_write(unicorn.arm_const.UC_ARM_REG_SP, _STACK)
    core.reg_write(unicorn.arm_const.UC_ARM_REG_LR, _END | 1)
    core.emu_start(elf["e_entry"], _END, count=100_000)
    return [each for each in writes if each[0] < 0xE000_0000 or each[0] in (ICIALLU, DCCISW)]


@pytest.mark.parametrize("board", _FLASH_CACHES)
def test_zephyr_empties_the_flash_cache(tmp_path, board):
    assert _writes(_build(tmp_path, "zephyr", board)) == _FLASH_CACHES[board]


@pytest.mark.parametrize("board", ["rpi_pico", "rpi_pico2", "arduino_nano_33_ble"])
def test_arduino_masks_interrupts_and_empties_the_flash_cache(tmp_path, board):
    flags = ["-DARDUINO_ARCH_RP2040"] * board.startswith("rpi")
    image = _build(tmp_path, "arduino", board, *flags, expected_ms=200)
    assert _writes(image) == [MASK, *_FLASH_CACHES[board], UNMASK]


@pytest.mark.parametrize(
    ("board", "expected_ms"),
    [("arduino_nano_33_ble", 201), ("arduino_nano_33_ble", 2**32 - 1), ("rpi_pico", 0)],
    ids=["long", "first run", "micros() may need them"],
)
def test_arduino_leaves_interrupts_on_where_masking_is_unsafe(tmp_path, board, expected_ms):
    image = _build(tmp_path, "arduino", board, expected_ms=expected_ms)
    assert _writes(image) == _FLASH_CACHES[board]


def test_a_cortex_m7s_own_caches_are_emptied(tmp_path):
    image = _build(tmp_path, "arduino", "nucleo_f746zg")
    four_kib = 31 << 13 | 3 << 3 | 1  # 32 sets of 4 ways of 32 bytes.
    lines = [(DCCISW, way << 30 | each << 5) for each in range(32) for way in range(4)]
    assert _writes(image, {CCR: 3 << 16, CCSIDR: four_kib}) == [MASK, *lines, (ICIALLU, 0), UNMASK]
    assert _writes(image) == [MASK, UNMASK]


_C3, _S3 = ["Invalidate_ICache"], ["WriteBack", "Invalidate_DCache", "Invalidate_ICache"]


@pytest.mark.parametrize(
    ("template", "macros", "called"),
    [
        ("zephyr", ["CONFIG_SOC_SERIES_ESP32C3"], _C3),
        ("zephyr", ["CONFIG_SOC_SERIES_ESP32S3"], _S3),
        ("arduino", ["CONFIG_IDF_TARGET_ESP32C3", "ARDUINO_ARCH_ESP32"], _C3),
        ("arduino", ["CONFIG_IDF_TARGET_ESP32S3", "ARDUINO_ARCH_ESP32"], _S3),
    ],
)
def test_an_esp32_calls_its_rom(tmp_path, template, macros, called):
    """The S3's branch is compiled for RISC-V too, for want of an Xtensa compiler."""
    rom = [f"-Wl,--defsym=Cache_{name}_All={0x4000_0000 + 4 * n}" for n, name in enumerate(_S3)]
    image = _build(tmp_path, template, "esp32c3_devkitm", *(f"-D{each}" for each in macros), *rom)
    listing = command(needs.tool("riscv64-unknown-elf-objdump"), "-d", image).stdout
    assert re.findall(r"<Cache_(\w+)_All>", listing) == called
    assert ("0x7e1" in listing) == (macros == ["CONFIG_SOC_SERIES_ESP32C3"])


def test_another_chip_never_gets_these_writes(tmp_path):
    fqbn = "adafruit:samd:adafruit_feather_m4"
    assert _writes(_build(tmp_path, "arduino", "arduino_nano_33_ble", fqbn=fqbn)) == [MASK, UNMASK]
    for change, is_kept in {
        "zephyr: {board: my_nano}": True,
        "zephyr: {board: frdm_k64f, hal: hal_nxp}": False,
        f"arduino: {{fqbn: '{fqbn}'}}": False,
    }.items():
        (tmp_path / "board.yaml").write_text(f"extends: arduino_nano_33_ble\n{change}")
        assert bool(microtune.load_board(tmp_path / "board.yaml").probe.before_run) == is_kept


def test_the_runtime_expects_a_time_only_of_a_run_that_repeats():
    body = "extern uint32_t mt_expected_slow_ticks; output[0] = mt_expected_slow_ticks < 1000;"
    with loader_for(NUCLEO) as loader, loader(programs(loader.board.cpu, body, body)) as device:
        expects = []
        for program, number in [(0, 1), (0, 1), (0, 1), (1, 1), (1, 2), (1, 2)]:
            device.session.run(program, number=number)
            expects += device.session.read(program, device.project.programs[program].outputs[0], 1)
    assert expects == [0, 1, 1, 0, 0, 1]
