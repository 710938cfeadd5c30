"""One library under a matrix of compilers and flags. Its layers provoke known miscompiles."""

import dataclasses
import functools
import re
from pathlib import Path

import numpy as np
import pytest

import microtune
from microtune.device.executor import Executor
from microtune.frontend.tflite.writer import to_tflite
from microtune.toolchain import compilers
from tests.support import layers, needs
from tests.support.cli import command
from tests.support.compare import assert_same
from tests.support.devices import loader_for
from tests.support.firmware import HOST_MAIN, STRICT, Exported, application, check_printed
from tests.support.models import small_network
from tests.support.oracle import oracle_outputs, random_samples


@functools.cache
def provoking():
    rng = np.random.default_rng(0)
    floats = layers.activations(rng, (1, 64), "float32")
    graphs = [
        layers.pool(rng, "AVERAGE_POOL_2D", (1, 24, 20, 12)),  # gcc misaligned its stack.
        layers.conv(rng, (1, 32, 32, 16), 32, kernel=1, stride=2),  # clang lost a loop's exit.
        layers.single("QUANTIZE", [floats], layers.activations(rng, (1, 64))),  # And a scale.
        layers.conv(rng, (1, 7, 5, 3), 5),
        layers.depthwise(rng, (1, 7, 5, 9), stride=2),
        layers.dense(rng, (1, 37), 11),
        layers.dense(rng, (1, 13), 5, dtype="float32"),
        layers.add(rng, (1, 5, 7, 3)),
        layers.pool(rng, "MAX_POOL_2D", (1, 6, 6, 5)),
    ]
    return to_tflite(layers.side_by_side(graphs))


@functools.cache
def _module(board):
    return microtune.build(provoking(), board)


def _assert_exact(loader, module):
    (sample,) = random_samples(microtune.load_model(provoking()), 1)
    with loader, loader(module) as connection:
        executor = Executor(module.programs[0], connection.session)
        for position, values in enumerate(sample):
            executor.set_input(position, values)
        executor.run()
        outputs = [executor.get_output(i) for i in range(len(module.programs[0].outputs))]
    assert_same([outputs], oracle_outputs(provoking(), [sample]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("generated_for", "core", "toolchain", "level"),
    [
        *(
            (core, core, toolchain, level)
            for core in ("cortex-m0plus", "cortex-m55", "rv32imc")
            for toolchain, level in (("zig", "-O2"), ("gcc", "-O3"), ("gcc", "-Os"))
        ),
        ("cortex-m4f", "cortex-m4f", "zig", "-O3"),
        ("cortex-m85", "cortex-m85", "zig", "-O3"),
        ("generic", "cortex-m55", "zig", "-O2"),
        ("generic", "cortex-m55", "gcc", "-O3"),
    ],
)
def test_microcontrollers(generated_for, core, toolchain, level, monkeypatch):
    cpu = microtune.load_board(core).cpu
    needs.emulator_for(core)
    if toolchain == "gcc":
        needs.tool(cpu.isa.gcc[0])
    monkeypatch.setattr(compilers, "_C_FLAGS", (*compilers._C_FLAGS, level))
    module = dataclasses.replace(_module(generated_for), cpu=cpu)
    _assert_exact(loader_for(core, toolchain=toolchain), module)


@pytest.mark.slow
@pytest.mark.parametrize(("toolchain", "level"), [("gcc", "-O2"), ("gcc", "-O3"), ("zig", "-O3")])
@pytest.mark.parametrize(
    ("architecture", "feature"), [("haswell", "avx2"), ("skylake-avx512", "avx512bw")]
)
def test_computers(toolchain, level, architecture, feature):
    needs.tool("gcc")
    facts = Path("/proc/cpuinfo")
    if not facts.exists() or feature not in facts.read_text():
        pytest.skip(f"this computer has no {feature}")
    flags = "x86_64", f"-march={architecture}", level
    _assert_exact(loader_for("host", toolchain=toolchain, linux_target=flags), _module("host"))


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [("gcc", *STRICT, "-pedantic-errors", "-Wundef"), ("tcc",)])
def test_generic_is_portable_c99(compiler, tmp_path):
    library = Exported(tmp_path, "net", provoking(), board="generic")
    (tmp_path / "host.c").write_text(HOST_MAIN)
    # For TinyCC, glibc's headers define away the attribute that aligns the buffers.
    main = application(tmp_path / "main.c", f"#undef __attribute__\n{library.statements()}", "net")
    program, *flags = compiler
    sources = main, "host.c", *library.arguments
    command(needs.tool(program), *flags, *sources, "-o", "program", cwd=tmp_path)
    check_printed(command(tmp_path / "program").stdout, library)


def test_every_macro_and_enumerator_has_a_prefix(tmp_path):
    library = Exported(tmp_path, "net", small_network())
    ours = ("microtune/runtime", "microtune/ops", "microtune/schedules", "zephyr_app")
    folders = [library.folder, *(needs.CHECKOUT / folder for folder in ours)]
    text = "".join(path.read_text() for each in folders for path in each.rglob("*.[chS]"))
    text = re.sub(r"(?s)/\*.*?\*/", "", text)
    names = re.findall(r"#\s*define (\w+)", text)
    for members in re.findall(r"enum\s*{([^}]*)}", text):
        names += re.findall(r"(?:^|,)\s*(\w+)", members)
    assert "MT_KERNEL" in names
    assert [name for name in names if not name.upper().startswith(("MT_", "NET_"))] == []
