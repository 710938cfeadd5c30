"""Our emulator against the cycle meter, and our firmware on a model of the chip by other people."""

import json
import re
import sys

import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from tests.support import needs
from tests.support.cli import command, microtune, microtune_json
from tests.support.devices import M4, NUCLEO
from tests.support.models import small_network
from tests.support.oracle import random_samples

BENCHMARKS = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8"]


def _c_library_bytes(library):
    """The meter counts newlib's memcpy and memset, where the kernels call them. We do not."""
    image = library.parent / "kernels.elf"
    flags = *M4, "-O2", "--specs=nano.specs", "-nostartfiles", "-Wl,--entry=net_run"
    command("arm-none-eabi-gcc", *flags, *library.glob("net*.[cS]"), "-o", image)
    symbols = command("arm-none-eabi-nm", "--print-size", image).stdout
    return sum(int(size, 16) for size in re.findall(r"(\w+) T mem(?:cpy|set)\n", symbols))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "build"), [("int8", ()), ("int8", ("--untuned",)), ("float32", ())]
)
def test_cycles_and_sizes_are_the_meters(tmp_path, dtype, build):
    meter, model = needs.shared("meter/m4meter.py"), tmp_path / "net.tflite"
    needs.tool("arm-none-eabi-gcc")
    model.write_bytes(small_network(dtype))
    ours = microtune_json("profile", model, "--board", NUCLEO, *build)
    microtune("export", model, "--board", NUCLEO, *build, "--out", tmp_path / "library")
    (tmp_path / "input").write_bytes(bytes(range(4)) * 360)
    options = ("--name", "net", "--input", tmp_path / "input", "--output-bytes", 20, "--json")
    theirs = json.loads(command(sys.executable, "-B", meter, tmp_path / "library", *options).stdout)
    assert ours["cycles"] == pytest.approx(theirs["cycles"], rel=0.02)
    linked = ours["flash_bytes"] + _c_library_bytes(tmp_path / "library")
    assert linked == pytest.approx(theirs["flash_bytes"], rel=0.05)
    assert ours["ram_bytes"] == pytest.approx(
        theirs["static_ram_bytes"] + theirs["stack_bytes"], abs=32
    )


def _metered(folder, meter, name, board, *options):
    """What one of the meters makes of a benchmark model's first guess."""
    model = needs.shared(f"models/benchmark/{name}.tflite")
    microtune("export", model, "--board", board, "--name", "net", "--out", folder / "library")
    graph = load_model(model)
    (folder / "input").write_bytes(random_samples(graph, 1)[0][0].tobytes())
    options += ("--name", "net", "--input", folder / "input")
    options += ("--output-bytes", graph.outputs[0].nbytes)
    meter = needs.shared(f"meter/{meter}.py")
    return json.loads(command(sys.executable, "-B", meter, folder / "library", *options).stdout)


def _profiled(name, board):
    needs.emulator_for(board)
    needs.tool(load_board(board).cpu.isa.gcc[0])
    profile = microtune_json(
        "profile", needs.shared(f"models/benchmark/{name}.tflite"), "--board", board
    )
    return profile["cycles"] or profile["instructions"]


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_benchmarks_take_the_meters_cycles(tmp_path, name):
    ours, theirs = _profiled(name, NUCLEO), _metered(tmp_path, "m4meter", name, NUCLEO, "--json")
    assert ours == pytest.approx(theirs["cycles"], rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m55", "rv32imc"])
def test_the_other_cores_agree_with_the_counter(tmp_path, core):
    needs.tool("llvm-objdump")
    board = tmp_path / "board.yaml"
    # The counter lacks the M55's stall after a vector store, which test_timing_models.py checks.
    board.write_text(f"extends: {core}\n" + "core: {store_load_stall: 0}" * (core == "cortex-m55"))
    ours = _profiled("kws_ref_model", board)
    theirs = _metered(
        tmp_path, "icount", "kws_ref_model", board, "--cpu", core, "--compiler", "gcc"
    )
    # The counter has SMMLA's result a cycle sooner than that of any other multiply, and we do not.
    assert ours == pytest.approx(theirs["cycles"], rel=0.025 if core == "cortex-m55" else 0.002)


@pytest.mark.slow
def test_the_bare_metal_image_runs_a_model_in_renode(model_file):
    needs.tool("renode")
    profile = microtune_json(
        "profile", model_file, "--board", NUCLEO, "--project-option", "emulator=renode"
    )
    assert profile["verified"] and profile["verification"]["checked_logits"]
    assert (profile["conditions"]["timing"], profile["cycles"]) == ("instructions", None)
    assert profile["instructions"] > 10_000
