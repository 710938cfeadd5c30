"""Random layers, at random points of their search spaces, against the oracle."""

import dataclasses

import numpy as np
import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.model.graph import Graph, Node, Quantization
from microtune.planning.task import tasks_of
from microtune.program.call import Call
from microtune.program.library import Library
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.operator_cases import CASES, fused, pick, random_window
from tests.support.oracle import oracle_outputs, random_samples


def _with_extremes(rng, graph):
    """Sometimes: weights at their limits, dead channels, and multipliers from tiny to above one."""
    (node,) = graph.nodes
    data, filters, *bias = node.inputs
    if filters.dtype != "int8":
        return graph
    values, quantization = filters.data.copy(), filters.quantization
    if rng.random() < 0.3:
        values = rng.choice(np.array([pick(rng, -127, -128), 127, 0], np.int8), values.shape)
    if rng.random() < 0.3:
        # With int16, TFLite Micro takes only moderate multipliers.
        powers = [-24, -14, -3, 0, 0, 0, 4, 10] if data.dtype == "int8" else [-8, -5, 0, 3]
        factors = 2.0 ** rng.choice(powers, len(quantization.scales))
        quantization = Quantization(
            tuple(quantization.scales * factors), quantization.zero_points, quantization.axis
        )
        scales = Quantization(
            tuple(np.multiply(quantization.scales, data.scale)), quantization.zero_points
        )
        bias = [dataclasses.replace(tensor, quantization=scales) for tensor in bias]
    filters = dataclasses.replace(filters, data=values, quantization=quantization)
    return layers.single(node.kind, (data, filters, *bias), node.output, **node.options)


def _options(rng, dtype):
    ends = {
        name: pick(rng, None, None, -128, 127) for name in ("input_zero_point", "output_zero_point")
    }
    return {
        "dtype": dtype,
        "activation": fused(rng),
        "gain": pick(rng, 1, 1, 4),
        **(ends if dtype == "int8" else {}),
        **({"bias_dtype": pick(rng, "int64", "int64", "int32")} if dtype == "int16" else {}),
    }


def _image(rng):
    sizes, window = random_window(rng)
    if rng.random() < 0.25:  # One-dimensional, either way up.
        order = pick(rng, 1, -1)
        window = {
            "kernel": (1, int(rng.integers(1, 10)))[::order],
            "stride": pick(rng, 1, 2),
            "padding": "SAME",
        }
        sizes = (1, int(rng.integers(1, 70)))[::order]
    elif rng.random() < 0.3:
        sizes, window = (
            np.add(sizes, pick(rng, 0, 9)),
            {"kernel": pick(rng, 1, 3, 3), "stride": pick(rng, 1, 1, 2)},
        )
    return (pick(rng, 1, 1, 2), *sizes), window


def conv(rng, dtype):
    (shape, window), groups = _image(rng), pick(rng, 1, 1, 1, 2)
    depth, channels = pick(rng, 1, 2, 3, 4, 7, 16, 21, 70), pick(rng, 1, 2, 3, 5, 8, 13, 24)
    graph = layers.conv(
        rng,
        (*shape, groups * depth),
        groups * channels,
        groups=groups,
        **window,
        **_options(rng, dtype),
    )
    return _with_extremes(rng, graph)


def large_square(rng, dtype):
    """Layers with room for Winograd's tiles of 4x4."""
    shape = pick(rng, 1, 1, 2), pick(rng, 6, 9, 12), pick(rng, 10, 16, 19)
    depth, channels = pick(rng, 3, 12, 16, 21, 38, 75), pick(rng, 4, 6, 13)
    if rng.random() < 0.15:  # A row that is wider than any strip.
        shape, depth, channels = (1, 6, 50), 8, 100
    shape, padding = (*shape, depth), pick(rng, "SAME", "VALID")
    return _with_extremes(
        rng, layers.conv(rng, shape, channels, padding=padding, **_options(rng, dtype))
    )


def square(rng, dtype):
    """Layers that Winograd's method applies to."""
    shape = pick(rng, 1, 1, 2), pick(rng, 4, 5, 8), pick(rng, 6, 7, 10, 17)
    depth, channels = pick(rng, 13, 16, 22, 37, 48, 136, 139), pick(rng, 4, 13, 16, 24)
    if rng.random() < 0.15:  # The deepest input, or rows too long for a store's offset.
        shape, depth, channels = pick(rng, ((1, 4, 6), 292, 5), ((1, 4, 45), 15, 100))
    shape, padding = (*shape, depth), pick(rng, "SAME", "VALID")
    return _with_extremes(
        rng, layers.conv(rng, shape, channels, padding=padding, **_options(rng, dtype))
    )


def deep(rng, dtype):
    """Layers for the long product, whose sums may only just fit a field, or need several."""
    kernel, groups = pick(rng, 1, 1, 1, 3, (1, 5), (2, 1)), pick(rng, 1, 1, 2)
    depth = pick(rng, 1, 7, 18, 64, 65, 130, 300) if kernel == 1 else pick(rng, 1, 3, 8, 21)
    shape = pick(rng, 1, 1, 2), pick(rng, 2, 5), pick(rng, 6, 7, 10), groups * depth
    window = {"kernel": kernel, "stride": pick(rng, 1, 1, 2), "groups": groups}
    channels = groups * pick(rng, 4, 5, 8, 14)
    return _with_extremes(rng, layers.conv(rng, shape, channels, **window, **_options(rng, dtype)))


def rectified(rng, dtype):
    """Short windows with a ReLU, whose requantising is fitted."""
    kernel = pick(rng, 1, 1, 3)
    depth = pick(rng, 5, 16, 33, 48, 64) if kernel == 1 else pick(rng, 1, 3, 5)
    shape, activation = (1, pick(rng, 2, 5), pick(rng, 6, 7, 11), depth), pick(rng, "RELU", "RELU6")
    options = _options(rng, dtype) | {"activation": activation, "kernel": kernel}
    return layers.conv(rng, shape, pick(rng, 4, 7, 12), **options)


def wide_window(rng, dtype):
    kernel, groups = pick(rng, 3, 3, 5, (1, 4), (2, 1), (2, 7)), pick(rng, 1, 1, 2)
    shape = pick(rng, 1, 2), pick(rng, 5, 8), pick(rng, 13, 14, 18, 50)
    shape, channels = (*shape, groups * pick(rng, 1, 3, 8, 21)), groups * pick(rng, 4, 5, 8)
    window = {"stride": pick(rng, 1, 2, 3), "padding": pick(rng, "SAME", "VALID")}
    window |= {"kernel": kernel, "groups": groups}
    return layers.conv(rng, shape, channels, **window, **_options(rng, dtype))


def dilated(rng, dtype):
    kernel, groups = pick(rng, (1, 2), (1, 3), (3, 1), (2, 3)), pick(rng, 1, 1, 2)
    dilation = pick(rng, 4, 5, 9) if min(kernel) > 1 else pick(rng, 4, 7, 64)
    sizes = [(taps - 1) * dilation + (pick(rng, 1, 6, 21) if taps > 1 else 1) for taps in kernel]
    shape = pick(rng, 1, 1, 2), *sizes, groups * pick(rng, 1, 3, 8, 33)
    window = {"stride": pick(rng, 1, 1, 2), "padding": pick(rng, "SAME", "VALID")}
    window |= {"kernel": kernel, "dilation": dilation, "groups": groups}
    return layers.conv(rng, shape, groups * pick(rng, 2, 5, 8), **window, **_options(rng, dtype))


def depthwise(rng, dtype):
    (shape, window), options = _image(rng), _options(rng, dtype)
    options.pop("bias_dtype", None)
    graph = layers.depthwise(
        rng,
        (*shape, pick(rng, 1, 3, 8, 19)),
        pick(rng, 1, 1, 1, 2),
        **window,
        **options,
    )
    return _with_extremes(rng, graph)


def small_window(rng, dtype):
    """Depthwise layers, and convolutions with few inputs for each output."""
    if rng.random() < 0.5:
        return depthwise(rng, dtype)
    kernel, depth = pick(rng, (1, 8), (1, 13), (3, 1), (3, 3), (3, 4), ((1, 5), 2), ((2, 1), 6))
    window = {"kernel": kernel, "stride": pick(rng, 1, 1, 2), "groups": pick(rng, 1, 1, 2)}
    shape = pick(rng, 1, 1, 2), pick(rng, 3, 10, 19), pick(rng, 5, 8, 21), window["groups"] * depth
    graph = layers.conv(rng, shape, pick(rng, 2, 6, 8), **window, **_options(rng, dtype))
    return _with_extremes(rng, graph)


def unpadded(rng, dtype):
    sizes, window = (11, 12), random_window(rng)[1]
    if rng.random() < 0.4:
        sizes, window = (30, 1), {"kernel": (rng.integers(14, 31), 1)}
    shape = pick(rng, 1, 2), *sizes, pick(rng, 4, 8, 12)
    return _with_extremes(
        rng, layers.depthwise(rng, shape, **window | {"padding": "VALID"}, **_options(rng, dtype))
    )


def dense(rng, dtype):
    shape = pick(rng, 1, 1, 2, 7), pick(rng, 1, 5, 32, 129, 1500)
    per_channel = dtype == "int8" and pick(rng, True, False)
    return _with_extremes(
        rng,
        layers.dense(rng, shape, pick(rng, 1, 2, 9, 16, 31), per_channel, **_options(rng, dtype)),
    )


def one_vector(rng, dtype):
    """Layers that use each weight once, with no -128 where a halfword could not hold it."""
    depth, channels = pick(rng, 4, 7, 18, 64, 133, 262), pick(rng, 4, 5, 7, 9, 14, 24, 31)
    if rng.random() < 0.3:
        shape, window = (1, 3, 2, depth // 4), {"kernel": (3, 2), "padding": "VALID"}
        graph = layers.conv(rng, shape, channels, **window, **_options(rng, dtype))
    else:
        per_channel = pick(rng, True, False)
        graph = layers.dense(rng, (1, depth), channels, per_channel, **_options(rng, dtype))
    graph = _with_extremes(rng, graph)
    weights = graph.nodes[0].inputs[1].data
    weights[1::2] = np.maximum(weights[1::2], -127)
    return graph


def whole_image(rng, dtype):
    shape = pick(rng, 1, 2), *pick(rng, (1, 7), (5, 3), (16, 16)), pick(rng, 4, 8, 20)
    if rng.random() < 0.5:
        return layers.pool(rng, "AVERAGE_POOL_2D", shape, shape[1:3], activation=fused(rng))
    operands = layers.activations(rng, shape), layers.constant([1, 2])
    return layers.single("MEAN", operands, layers.activations(rng, shape[::3], reach=1))


def small_windows(rng, dtype):
    kind, shape = pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D"), (2, 7, 9, pick(rng, 4, 7, 10, 32))
    kernel = pick(rng, 2, 2, 3, (1, 2), (3, 2), (4, 9))
    return layers.pool(rng, kind, shape, kernel, pick(rng, 1, 2), dtype=dtype)


def other(rng, dtype):
    kind = pick(rng, "ADD", "SUB", "MAX_POOL_2D", "AVERAGE_POOL_2D", "MEAN", "pool")
    if kind == "pool":
        return small_windows(rng, dtype)
    if kind in ("ADD", "SUB"):
        (node,) = layers.add(
            rng, (1, rng.integers(32, 300)), dtype=dtype, activation=fused(rng)
        ).nodes
        return layers.single(kind, node.inputs, node.output, pot_scale_int16=False, **node.options)
    return CASES[kind](rng, kind, dtype)


def broadcast(rng, dtype):
    """Two operands, either of which may be constant or lack some axes, or a table of one."""
    kind = pick(rng, "ADD", "SUB", "MUL", "MUL", "SQUARED_DIFFERENCE")
    shape = pick(rng, 1, 2), pick(rng, 1, 3), pick(rng, 4, 7), pick(rng, 4, 9, 33)
    masks = [rng.random(4) < pick(rng, 0.5, 1) for _ in range(2)]
    masks[rng.integers(2)] |= ~(masks[0] | masks[1])
    x, y = (layers.activations(rng, np.where(mask, shape, 1).tolist(), dtype) for mask in masks)
    output = layers.activations(rng, shape, dtype, pick(rng, 2, 8, 30))
    if rng.random() < 0.3:  # Equal scales, with which sums fall between two outputs.
        y = dataclasses.replace(y, quantization=x.quantization)
        doubled = Quantization((2 * x.scale,), output.quantization.zero_points)
        output = dataclasses.replace(output, quantization=doubled)
    if rng.random() < 0.3:
        y = dataclasses.replace(y, data=rng.integers(-128, 128, y.shape).astype(dtype))
    options = {} if kind == "SQUARED_DIFFERENCE" else {"fused_activation_function": fused(rng)}
    options |= {"pot_scale_int16": False} if kind in ("ADD", "SUB") else {}
    return layers.single(kind, (x, y), output, **options)


def whole_vectors(rng, dtype):
    """Sums and differences of equal shapes, of which some fall between two outputs."""
    (node,) = layers.add(rng, (1, 8 * rng.integers(2, 9)), dtype=dtype, activation=fused(rng)).nodes
    (x, y), output = node.inputs, node.output
    if rng.random() < 0.5:
        y = dataclasses.replace(y, quantization=x.quantization)
        doubled = Quantization((2 * x.scale,), output.quantization.zero_points)
        output = dataclasses.replace(output, quantization=doubled)
    kind = pick(rng, "ADD", "SUB")
    return layers.single(kind, (x, y), output, pot_scale_int16=False, **node.options)


def _in_the_arena(graph):
    """With a copy on each side of every layer, so that outputs may overlap inputs."""
    inputs = {tensor: dataclasses.replace(tensor) for tensor in graph.inputs}
    outputs = {tensor: dataclasses.replace(tensor) for tensor in graph.outputs}

    def copy(source, target):
        return Node("CONCATENATION", (source,), (target,), {"axis": 0})

    nodes = []
    for node in graph.nodes:
        nodes += [copy(inputs[tensor], tensor) for tensor in node.inputs if tensor in inputs]
        nodes += [node, copy(node.output, outputs[node.output])]
    return Graph(tuple(inputs.values()), tuple(outputs.values()), tuple(nodes))


def check_space(loader, make, dtype, seed, count, schedule=None):
    rng, cpu = np.random.default_rng(seed), loader.board.target
    cases = layers.side_by_side(make(rng, dtype) for _ in range(count))
    graph = load_model(_in_the_arena(cases))
    calls, chosen = {}, {}
    for task in tasks_of(graph, cpu):
        for node in task.nodes:
            configs = [config for config in task.candidates if schedule in (None, config.schedule)]
            config = configs[rng.integers(pick(rng, 5, 10**6)) % len(configs)]
            calls[node], chosen[node.output] = task.call(config, node), f"{task.workload} {config}"
            assert (
                calls[node].function.scratch_bytes <= task.estimate(config).scratch_bytes + 256
            ), config
    assert calls
    library = Library(
        "cases", graph, cpu, [calls.get(node) or Call.of(node) for node in graph.nodes]
    )
    samples = random_samples(graph, 2, seed)
    if dtype != "float32":  # The ends of the range, where sums are largest.
        ends = [(values, np.iinfo(values.dtype)) for values in samples[0]]
        samples.append([np.where(x > 0, end.max, end.min).astype(x.dtype) for x, end in ends])
        samples.append([np.full_like(x, end.min) for x, end in ends])
    descriptions = [chosen.get(node.output, "") for node in cases.nodes]
    assert_same(
        device_outputs(loader, library, samples), oracle_outputs(cases, samples), descriptions
    )


FAMILIES = pytest.mark.parametrize("make", [conv, depthwise, dense, other])
BOTH_COMPILERS = pytest.mark.parametrize(
    ("seed", "toolchain"), [(0, "zig"), pytest.param(1, "auto", marks=pytest.mark.slow)]
)


@FAMILIES
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))]
)
def test_dsp_kernels(make, seed):
    with loader_for(NUCLEO, toolchain=("zig", "auto")[seed % 2]) as loader:
        check_space(loader, make, "int8", seed, 30 if seed else 10)


@BOTH_COMPILERS
@pytest.mark.parametrize(
    ("make", "schedule"),
    [
        (square, "dsp_winograd"),
        (large_square, "dsp_winograd_4x4"),
        (dilated, "dsp_dilated_matrix"),
        (deep, "dsp_long_matrix"),
        (rectified, "dsp_long_matrix"),
        (wide_window, "dsp_long_thirds"),
        (small_window, "dsp_sliding"),
        (unpadded, "dsp_direct_depthwise"),
        (unpadded, "dsp_depthwise"),
        (whole_image, "dsp_global_average"),
        (small_windows, "dsp_pool"),
        (dense, "dsp_dot_product"),
        (one_vector, "dsp_vector"),
    ],
)
def test_dsp_kernels_for_special_shapes(make, schedule, seed, toolchain):
    with loader_for(NUCLEO, toolchain=toolchain) as loader:
        check_space(loader, make, "int8", seed, 14 if seed else 4, schedule)


@pytest.mark.parametrize("make", [broadcast])
@pytest.mark.parametrize(
    ("board", "toolchain"),
    [
        (NUCLEO, "auto"),
        pytest.param(NUCLEO, "zig", marks=pytest.mark.slow),
        pytest.param("host", "auto", marks=pytest.mark.slow),
    ],
)
def test_kernels_between_the_convolutions(make, board, toolchain):
    with loader_for(board, toolchain=toolchain) as loader:
        check_space(loader, make, "int8", len(board + toolchain), 24)


@pytest.mark.parametrize("make", [conv, dense])
@BOTH_COMPILERS
def test_dsp_kernels_with_int16_activations(make, seed, toolchain):
    with loader_for(NUCLEO, toolchain=toolchain) as loader:
        check_space(loader, make, "int16", seed, 20 if seed else 8)


@pytest.mark.parametrize("make", [conv, depthwise, dense])
@pytest.mark.parametrize(
    ("core", "toolchain", "count"),
    [
        ("cortex-m0plus", "zig", 6),
        pytest.param("rv32imc", "zig", 6, marks=pytest.mark.slow),
        pytest.param("cortex-m0", "auto", 24, marks=pytest.mark.slow),
        pytest.param("rv32imc", "auto", 24, marks=pytest.mark.slow),
    ],
)
def test_kernels_for_small_cores(make, core, toolchain, count):
    with loader_for(core, toolchain=toolchain) as loader:
        check_space(loader, make, "int8", len(core + toolchain), count)


@FAMILIES
@pytest.mark.parametrize(
    ("core", "dtype", "toolchain", "count"),
    [
        ("cortex-m7", "int8", "zig", 4),
        *(
            pytest.param(core, dtype, toolchain, 16, marks=pytest.mark.slow)
            for core, dtype, toolchain in (
                ("cortex-m7", "float32", "auto"),
                ("cortex-m33", "int8", "auto"),
                ("cortex-m55", "int8", "auto"),
                ("cortex-m55", "int8", "zig"),
                ("cortex-m55", "int16", "auto"),
                ("cortex-m55", "float32", "zig"),
            )
        ),
    ],
)
def test_reordered_kernels(make, core, dtype, toolchain, count):
    if core == "cortex-m55":
        needs.tool("qemu-system-arm")
    with loader_for(core, toolchain=toolchain) as loader:
        check_space(loader, make, dtype, len(core + toolchain), count)


@pytest.mark.slow
@FAMILIES
@pytest.mark.parametrize(
    ("cpu", "dtype"), [("cortex-m4f", "float32"), ("cortex-m3", "int16"), ("cortex-m3", "int8")]
)
def test_float_and_plain_c_kernels(make, cpu, dtype, tmp_path):
    (tmp_path / "board.yaml").write_text(f"extends: {NUCLEO}\ncpu: {cpu}\n")
    with loader_for(load_board(tmp_path / "board.yaml")) as loader:
        check_space(loader, make, dtype, 0, 10)


@FAMILIES
@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(
    "board", ["host", *(pytest.param(pi, marks=pytest.mark.slow) for pi in ("rpi4", "rpi5"))]
)
def test_vector_kernels(make, dtype, board):
    if board != "host":
        needs.tool("qemu-aarch64")
    with loader_for(board) as loader:
        check_space(loader, make, dtype, len(board) + int(board[-1] == "5"), 10)


@pytest.mark.parametrize("board", ["host", "rpi4"])
def test_vector_sums_as_two_products(board):
    if board != "host":
        needs.tool("qemu-aarch64")
    with loader_for(board) as loader:
        check_space(loader, whole_vectors, "int8", 0, 16, "vector_linear_addition")
