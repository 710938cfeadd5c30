"""An export is run before it is written, and its library refuses what would go wrong."""

from pathlib import Path

import pytest
import ziglang

from microtune.c_text import check_identifier, identifier
from microtune.program.library import Library
from tests.support import needs
from tests.support.cli import command, microtune, microtune_json, refusal
from tests.support.devices import M4, NUCLEO
from tests.support.firmware import CLANG, HOST_MAIN, STRICT, Exported, application
from tests.support.models import one_convolution


def saved(path, seed=0):
    path.write_bytes(one_convolution(seed))
    return path


def test_an_export_is_run_and_measured(tmp_path):
    model = saved(tmp_path / "net.tflite")
    report = microtune_json("export", model, "--board", NUCLEO, "--out", tmp_path / "out")
    measured = microtune_json("profile", model, "--board", NUCLEO)
    assert report["verified"] and "emulated cortex-m4f" in report["verdict"]
    assert all(report[size] == measured[size] for size in ("ram_bytes", "flash_bytes"))
    assert str(tmp_path / "out" / "net.h") in report["files"]


def test_wrong_code_is_not_exported(tmp_path, monkeypatch):
    right = Library.statement
    monkeypatch.setattr(
        Library, "statement", lambda self, *call: right(self, *call) * (self.name != "net")
    )
    export = (
        "export",
        saved(tmp_path / "net.tflite"),
        "--board",
        NUCLEO,
        "--out",
        tmp_path / "out",
    )
    assert "differs from the reference" in refusal(*export, status=1)
    assert not (tmp_path / "out").exists()
    report = microtune_json(*export, "--no-verify")
    assert not report["verified"] and "has not been run" in report["verdict"]


_SETUP = """
static uint64_t memory[32], arena[NET_ARENA_BYTES / 8 + 32];
int8_t *b = (int8_t *)memory;
#define REFUSED(status, ...) if (net_run(__VA_ARGS__) != status) return __LINE__;
"""
_REFUSALS = """
for (int i = 0; i < 256; i++) b[i] = (int8_t)i;
REFUSED(NET_OVERLAP, b, b)
REFUSED(NET_OVERLAP, b, b + 60)
REFUSED(NET_OVERLAP, b + 60, b)
REFUSED(NET_MISALIGNED, b + 2, b + 128)
REFUSED(NET_MISALIGNED, b, b + 129)
for (int i = 0; i < 256; i++) if (b[i] != (int8_t)i) return __LINE__;
if (net_run(b, b + 64) || net_run(b + 68, b + 4)) return __LINE__;
"""
_IN_THE_ARENA = """
REFUSED(NET_NO_ARENA, b, b + 64)
net_set_arena((char *)arena + 1);
REFUSED(NET_MISALIGNED, b, b + 64)
net_set_arena(arena);
REFUSED(NET_OVERLAP, net_input0() + 4, b)
if (net_run(net_input0(), (int8_t *)net_output0()) || net_run(net_input0(), b)) return __LINE__;
"""


@pytest.mark.parametrize(
    ("options", "more"),
    [((), "(void)arena;"), (("--io-in-arena", "--caller-arena"), _IN_THE_ARENA)],
    ids=["plain", "arena"],
)
def test_a_run_refuses_buffers_that_overlap_or_are_misaligned(tmp_path, options, more):
    library = Exported(tmp_path, "net", one_convolution(), *options, board="generic")
    main = application(tmp_path / "application.c", _SETUP + more + _REFUSALS, "net")
    (tmp_path / "main.c").write_text(HOST_MAIN)
    sources = (main, tmp_path / "main.c", *library.arguments)
    command(needs.tool("gcc"), *STRICT, *sources, "-o", tmp_path / "main")
    command(tmp_path / "main")


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("clang", "-frwpi"),
        ("gcc", "-fPIC -msingle-pic-base -mpic-register=r9"),
    ],
)
def test_the_build_stops_where_r9_is_reserved(tmp_path, compiler, flags):
    library = Exported(tmp_path, "net", one_convolution())
    headers = Path(ziglang.__file__).parent / "lib" / "include"
    clang = (*CLANG, "--target=arm-none-eabihf", "-ffreestanding", f"-I{headers}")
    tool = clang if compiler == "clang" else (needs.tool("arm-none-eabi-gcc"),)
    build = (*tool, *M4, "-O2", "-c", library.folder / "net.c", "-o", tmp_path / "net.o")
    command(*build)
    assert "r9" in command(*build, *flags.split(), status=1).stderr
    assert "**r9**" in (library.folder / "README.md").read_text()


def test_derived_names_stay_apart():
    stems = [
        "模型",
        "网络",
        "модель",
        "温度_v2",
        "湿度_v2",
        "modèle",
        "modéle",
        "++",
        "--",
        "model",
    ]
    stems += ["a" * 70 + "1", "a" * 70 + "2"]
    names = [check_identifier(identifier(stem)) for stem in stems]
    assert len(set(names)) == len(stems)
    assert identifier("mode\u0300le") == identifier("modèle")
    assert identifier("kws-v1.2") == "kws_v1_2"


def test_a_model_replaces_only_its_own_library(tmp_path):
    def export(stem, seed, *options, run=microtune):
        model = saved(tmp_path / f"{stem}.tflite", seed)
        return run("export", model, "--board", NUCLEO, "--out", tmp_path, "--no-verify", *options)

    export("a-b", 0)
    first = (tmp_path / "a_b_weights.c").read_text()
    assert "from the model 'a-b'" in export("a b", 1, run=refusal)
    assert (tmp_path / "a_b_weights.c").read_text() == first
    export("a-b", 1)
    assert (tmp_path / "a_b_weights.c").read_text() != first
    export("a b", 0, "--name", "a_b")
    assert (tmp_path / "a_b_weights.c").read_text() == first


def test_a_packs_version_follows_its_contents(tmp_path):
    def pack(seed):
        options = ("--board", NUCLEO, "--format", "cmsis-pack", "--no-verify")
        microtune("export", saved(tmp_path / "net.tflite", seed), *options, "--out", tmp_path)
        (path,) = tmp_path.glob("*.pack")
        version = path.stem.removeprefix("microtune.net.")
        assert f'<release version="{version}"' in (tmp_path / "microtune.net.pdsc").read_text()
        return version

    assert pack(0) == pack(0) != pack(1)
