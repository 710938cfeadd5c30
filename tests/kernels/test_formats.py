"""Random layers in every weight format, at random points of each family's space."""

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.kernels import orders
from microtune.kernels.registry import schedules_for
from microtune.program.call import Call
from microtune.program.library import Library
from tests.kernels.test_spaces import _in_the_arena
from tests.support import formats, layers, needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.extremes import layer
from tests.support.operator_cases import fused, pick
from tests.support.oracle import oracle_outputs, random_samples

_VALUES = {
    "4-bit": formats.four_bit,
    "palette": formats.palette,
    "sparse": formats.pruned,
    "bitmap": formats.half_pruned,
}


def _layer(rng, family, dtype):
    gain = pick(rng, 1, 1, 4, 4000 if dtype == "int8" else 1)
    options = {"dtype": dtype, "activation": fused(rng), "gain": gain}
    if rng.random() < 0.3 and not any(word in family for word in ("long", "dilated", "winograd")):
        depth, units = pick(rng, (129, 31), (256, 16), (257, 7), (700, 16), (1500, 3), (1100, 1))
        shape = pick(rng, 1, 1, 3), depth
        return layers.dense(rng, shape, units, pick(rng, True, False), **options)
    kernel, groups = pick(rng, 1, 1, 3, 3, (1, 5), (2, 1)), pick(rng, 1, 1, 1, 2)
    window = {"stride": pick(rng, 1, 1, 2), "dilation": pick(rng, 1, 1, 1, 2, 5)}
    if family.endswith("dilated_matrix"):
        kernel, window["dilation"] = pick(rng, 3, (1, 3)), 4
    elif "winograd" in family:
        kernel, groups, window = 3, 1, {}
    depth = pick(rng, 62, 64, 301) if kernel == 1 else pick(rng, 15, 18, 32)
    shape = pick(rng, 1, 1, 2), pick(rng, 1, 4, 5), pick(rng, 5, 7, 9, 17), groups * depth
    window["padding"] = pick(rng, "SAME", "VALID") if kernel == 1 else "SAME"
    channels = groups * pick(rng, 13, 16, 22)
    return layers.conv(rng, shape, channels, kernel, groups=groups, **window, **options)


def _points(node, target, family, format):
    found = (each for tier in schedules_for(node, target) for each in tier if each.name == family)
    return [(each, knobs) for each in found for knobs in each.space() if knobs["format"] == format]


def _case(rng, target, family, format, dtype):
    """A layer that the family can run in that format, and one of its points."""
    for _ in range(50):
        graph = formats.with_weights(rng, _layer(rng, family, dtype), _VALUES[format])
        if points := _points(graph.nodes[0], target, family, format):
            schedule, knobs = points[rng.integers(len(points))]
            return graph, type(schedule), pick(rng, *orders.choices(schedule, knobs))
    raise AssertionError(f"{family} runs no layer as {format}")


def check_formats(loader, families, count, seed, dtype="int8"):
    rng, target = np.random.default_rng(seed), loader.board.target
    wanted = [(family, format) for family in families for format in _formats_of(family)]
    found = [_case(rng, target, *each, dtype) for each in wanted * count]
    cases = layers.side_by_side(graph for graph, _, _ in found)
    graph, calls, descriptions = load_model(_in_the_arena(cases)), {}, []
    weighted = [node for node in graph.nodes if node.kind != "CONCATENATION"]
    for node, (_, family, knobs) in zip(weighted, found, strict=True):
        schedule = family(node, target)
        assert orders.accepts(schedule, knobs)
        call = calls[node] = Call.of(node, orders.build(schedule, knobs))
        descriptions.append(f"{[t.shape for t in node.inputs]} {family.name} {knobs}")
        estimate = orders.estimate(schedule, knobs)
        assert call.function.scratch_bytes <= estimate.scratch_bytes, descriptions[-1]
    steps = [calls.get(node) or Call.of(node) for node in graph.nodes]
    samples, limits = random_samples(graph, 1, seed), np.iinfo(dtype)
    samples.append([np.where(x > 0, limits.max, limits.min).astype(dtype) for x in samples[0]])
    outputs = device_outputs(loader, Library("cases", graph, target, steps), samples)
    assert_same(outputs, oracle_outputs(cases, samples), descriptions)


def _formats_of(family):
    """A family with one format gets as many cases as the others."""
    only = "sparse" if "sparse" in family else "4-bit" if "nibble" in family else None
    return [only or format for format in _VALUES]


_DSP = "sparse", "nibble_matrix", "packed_matrix", "packed_long_matrix", "packed_dilated_matrix"
_DSP += "packed_winograd", "packed_winograd_4x4"
_FAMILIES = {
    "cortex-m33": ["dsp_sparse", "dsp_nibble_matrix", "dsp_packed_matrix"],
    "cortex-m0": ["thumb1_sparse", "thumb1_packed_matrix"],
    NUCLEO: [f"dsp_{name}" for name in _DSP],
    "cortex-m7": ["dsp_sparse", "dsp_nibble_matrix", "dsp_packed_matrix"],
    "cortex-m0plus": ["thumb1_sparse", "thumb1_packed_matrix"],
    "rv32imc": ["riscv_sparse", "riscv_packed_matrix"],
    "cortex-m55": ["helium_packed_matrix"],
    "host": ["c_packed_matrix"],
}


@pytest.mark.parametrize(
    ("board", "toolchain"),
    [
        ("cortex-m33", "zig"),
        pytest.param("cortex-m0", "zig", marks=pytest.mark.slow),
        *(pytest.param(board, "auto", marks=pytest.mark.slow) for board in list(_FAMILIES)[2:]),
    ],
)
def test_every_format_is_exact(board, toolchain):
    if board == "cortex-m55":
        needs.tool("qemu-system-arm")
    with loader_for(board, toolchain=toolchain) as loader:
        check_formats(loader, _FAMILIES[board], 1, seed=len(board))


@pytest.mark.slow
def test_4_bit_sums_are_exact_in_the_longest_window():
    """16 times the odd channel's sum only just fits. With one input more, it would not."""
    with loader_for("cortex-m4f") as loader:
        target = loader.board.target
        longest, too_long = (
            layer(np.full((2, depth), -8), pixels=(1, 1)) for depth in (2**17 - 1, 2**17)
        )
        assert not _points(too_long.nodes[0], target, "dsp_nibble_matrix", "4-bit")
        (node,) = longest.nodes
        schedule, knobs = _points(node, target, "dsp_nibble_matrix", "4-bit")[0]
        library = Library("longest", longest, target, [Call.of(node, schedule.build(knobs))])
        samples = [[np.full(node.inputs[0].shape, end, np.int8)] for end in (-128, 127)]
        assert_same(device_outputs(loader, library, samples), oracle_outputs(longest, samples))


@pytest.mark.slow
def test_formats_under_int16_activations():
    with loader_for(NUCLEO) as loader:
        check_formats(loader, ["dsp_packed_matrix", "c_packed_matrix"], 1, 0, "int16")
