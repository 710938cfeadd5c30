"""Each bare core runs a model exactly, says what its time is worth, and faults as a chip would."""

import contextlib
import re

import pytest

import microtune
from microtune.boards.bare_cores import BARE_CORES
from microtune.errors import ProgramFaultError, ProgramTimeoutError
from tests.support import needs
from tests.support.cli import microtune as cli
from tests.support.cli import microtune_json, refusal
from tests.support.devices import loader_for
from tests.support.models import one_layer
from tests.support.planted import programs

WORTH = {
    "cortex-m0": "from the core's manual",
    "cortex-m0plus": "from the core's manual",
    "cortex-m3": "instructions",
    "cortex-m4": "modelled cycles",
    "cortex-m4f": "modelled cycles",
    "cortex-m7": "modelled cycles",
    "cortex-m23": "instructions",
    "cortex-m33": "modelled cycles",
    "cortex-m55": "unfitted estimate",
    "cortex-m85": "unfitted estimate",
    "rv32imc": "instructions",
    "generic": "no timing",
}
QUICK = ("cortex-m0plus", "cortex-m55", "rv32imc")


def _cores(*names):
    return [pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in names]


def test_every_core_is_tested():
    assert {core["name"] for core in BARE_CORES.values()} == set(WORTH)


@pytest.mark.parametrize("core", _cores(*WORTH))
def test_a_model_is_exact_and_its_time_is_labelled(core, model_file):
    needs.emulator_for(core)
    profile = microtune_json("profile", model_file, "--board", core)
    assert profile["verified"] and profile["measured_on"] == "emulator"
    assert WORTH[core] in profile["timing"]
    counts = [profile[key] is not None for key in ("cycles", "instructions")]
    unit = {"instructions": [False, True], "no timing": [False, False]}
    assert counts == unit.get(WORTH[core], [True, False])
    assert core == "generic" or "Nothing here ran on silicon" in profile["limits"]


_ODD = 'uintptr_t odd = (uintptr_t)output + 1; __asm__ volatile("" : "+r"(odd));'
FAULTS = {
    "crash": "bad address",
    "trap": "undefined instruction",
    "stack": "overflowed its stack",
    "*(volatile int *)table = 0;": "bad address",
    "((void (*)(void))0x10000001)();": "no code",
}
UNALIGNED = [
    f"{_ODD} output[8] = *(volatile int32_t *)odd;",
    f"{_ODD} output[8] = ((volatile int16_t *)odd)[1];",
    f"{_ODD} ((volatile int32_t *)odd)[1] = 0;",
]
UNALIGNED_PAIR = f'{_ODD} __asm__ volatile("ldrd r2, r3, [%0]" :: "r"(odd) : "r2", "r3");'


@pytest.mark.parametrize("core", _cores(*QUICK, "cortex-m4f", "cortex-m23", "cortex-m33"))
def test_faults_are_named_and_survived(core):
    needs.emulator_for(core)
    cpu = microtune.load_board(core).cpu
    expected = dict(FAULTS)
    if "unaligned" in cpu.features:
        expected |= {UNALIGNED_PAIR: "unaligned", **dict.fromkeys(UNALIGNED)}
    else:
        expected |= dict.fromkeys(UNALIGNED, "unaligned")
    with loader_for(core) as loader, loader(programs(cpu, "hang", "wrong", *expected)) as device:
        for number, message in enumerate(expected.values(), start=2):
            raises = pytest.raises(ProgramFaultError, match=message)
            with raises if message else contextlib.nullcontext():
                device.session.run(number)
        with pytest.raises(ProgramTimeoutError):
            device.session.run(0, timeout=0.2)
        assert device.session.run(1).ticks == device.session.run(1).ticks > 0


def test_an_unaligned_element_of_a_vector_faults():
    needs.emulator_for("cortex-m55")
    legal = {"vldrb.u8": 1, "vldrb.s32": 1, "vstrb.16": 1, "vldrh.s32": 2, "vstrw.32": 4}
    unaligned = {"vldrw.u32": 2, "vstrh.16": 1, "vldrh.s32": 1, "vstrh.32": 3}
    bodies = [
        f'__asm__ volatile("{name} q0, [%0]" :: "l"(output + {offset}) : "d0", "d1", "memory");'
        for name, offset in (*legal.items(), *unaligned.items())
    ]
    module = programs(microtune.load_board("cortex-m55").cpu, *bodies, size=32)
    with loader_for("cortex-m55") as loader, loader(module) as device:
        for number in range(len(legal), len(bodies)):
            with pytest.raises(ProgramFaultError, match="unaligned access"):
                device.session.run(number)
        assert all(device.session.run(number).ticks for number in range(len(legal)))


def test_a_bare_core_is_never_hardware(model_file):
    assert "only on an emulated" in refusal(
        "profile", model_file, "--board", "cortex-m0plus", "--hardware"
    )


def test_helium_without_qemu_says_how_to_get_it_and_still_exports(
    model_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "qemu-system-arm" in refusal("doctor", "--board", "cortex-m55", status=1)
    said = cli("export", model_file, "--board", "cortex-m55", "--out", tmp_path / "library").stderr
    assert "has not been run" in said and (tmp_path / "library" / "small.h").exists()


@pytest.mark.slow
def test_tightly_coupled_memory_counts_only_where_everything_fits(tmp_path):
    def cycles(size):
        profile = tmp_path / "board.yaml"
        profile.write_text(
            f"extends: nucleo_h7a3zi_q\nmemory: {{code_tcm: {size}, data_tcm: {size}}}\n"
        )
        return microtune.profile(one_layer(), microtune.Device(profile, hardware=False)).cycles

    assert cycles("64K") < 0.97 * cycles(512) == 0.97 * cycles("null")


def test_an_export_names_the_sections_for_tightly_coupled_memory(tmp_path):
    microtune.export(one_layer(), "nucleo_h7a3zi_q", tmp_path, name="net")
    advice = (tmp_path / "README.md").read_text()
    assert "*(.bss.net_arena)" in advice and "*net_routines*(.text*)" in advice
    assert (tmp_path / "net_routines.S").exists()


def test_portable_c_shows_no_times(model_file):
    printed = cli("profile", model_file, "--board", "generic").stdout
    assert "there is no timing" in printed and not re.search(r"\d [num]?s\b", printed)
