"""In a large layer, neighbours lie further apart than an instruction's offset can reach."""

import numpy as np
import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.task import tasks_of
from microtune.toolchain.compilers import find_toolchain
from microtune.toolchain.objects import compile_objects
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.devices import NUCLEO
from tests.support.extremes import tensor
from tests.support.operator_cases import pick


def large(rng, dtype):
    depth, channels = (pick(rng, 1, 3, 8, 24, 47, 96, 260, 520, 1100, 2100) for _ in range(2))
    if depth * channels > 150_000:
        channels = 24
    sides = [pick(rng, 1, 7, 20, 40, 96, 300) if depth < 100 else pick(rng, 3, 7, 10) for _ in "hw"]
    shape = 1, *sides, depth
    window = {"kernel": pick(rng, 1, 3, 3, 5), "stride": pick(rng, 1, 1, 2), "dtype": dtype}
    match pick(rng, "conv", "conv", "depthwise", "depthwise", "pool", "dense"):
        case "conv":
            return layers.conv(rng, shape, channels, **window)
        case "depthwise":
            return layers.depthwise(rng, shape, dilation=pick(rng, 1, 1, 4), **window)
        case "pool":
            kind = pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D")
            return layers.pool(rng, kind, shape, padding="SAME", **window)
    return layers.dense(rng, (sides[0], depth), channels, dtype=dtype)


def assemble(task, configs, folder):
    """How many of the candidates' routines are assembly. Any that the assembler refuses raises."""
    routines = {
        routine.source: routine.name
        for config in configs
        for routine in task.call(config, task.nodes[0]).kernel.routines
        if routine.language == "assembly"
    }
    source = folder / "routines.S"
    renamed = (
        f"#define {name} routine{number}\n{text}\n#undef {name}\n"
        for number, (text, name) in enumerate(routines.items())
    )
    source.write_text("".join(renamed))
    compile_objects(find_toolchain(task.target, "zig"), [source], folder)
    return len(routines)


@pytest.mark.parametrize("depth", [20, 24, 36, 47, 100])
def test_columns_that_are_whole_rows_apart(depth, tmp_path):
    graph = load_model(layers.depthwise(np.random.default_rng(0), (1, 40, 40, depth), stride=2))
    (task,) = tasks_of(graph, load_board(NUCLEO).target)
    upright = {
        config.schedule: config for config in task.whole_space if config.knobs.get("transposed")
    }
    assert assemble(task, upright.values(), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("core", [NUCLEO, "cortex-m0plus", "cortex-m55", "rv32imc"])
def test_random_candidates_assemble(core, tmp_path):
    rng, routines = np.random.default_rng(0), 0
    graph = load_model(layers.side_by_side(large(rng, "int8") for _ in range(12)))
    for task in tasks_of(graph, load_board(core).target):
        chosen = rng.integers(len(task.candidates), size=6)
        routines += assemble(task, [task.candidates[index] for index in chosen], tmp_path)
    assert routines


@pytest.mark.parametrize(
    ("kind", "dtype", "output", "classes"),
    [
        ("SOFTMAX", "int8", (2**-8, -128, "int8"), 8192),
        ("SOFTMAX", "int8", (2**-16, -(2**15), "int16"), 4096),
        ("LOG_SOFTMAX", "int8", (2**-4, 127, "int8"), 8192),
        ("SOFTMAX", "int16", (2**-15, 0, "int16"), 2**17 + 8),
    ],
)
def test_a_sum_over_many_likely_classes_does_not_wrap(kind, dtype, output, classes):
    """TFLite's does, so these are held to the real function."""
    shape, (scale, zero_point, output_type) = (2, classes), output
    source = tensor(shape, 0.1, dtype=dtype)
    result = tensor(shape, scale, zero_point, dtype=output_type)
    graph = layers.single(kind, (source,), result, **({"beta": 1.0} if kind == "SOFTMAX" else {}))
    stored = np.zeros(shape, dtype)
    stored[1, ::3] = 1
    powers = np.exp(0.1 * stored)
    real = powers / powers.sum(axis=1, keepdims=True)
    real = real if kind == "SOFTMAX" else np.log(real)
    expected = np.maximum(real / scale + zero_point, np.iinfo(output_type).min)
    ((actual,),) = reference_outputs(graph, [[stored]])
    assert np.abs(actual - expected).max() <= 1
