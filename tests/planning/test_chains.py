"""Random chains, at random paces and with random kernels, against the oracle."""

import dataclasses

import numpy as np
import pytest

import microtune
from microtune.device.executor import Executor
from microtune.planning import chains
from microtune.planning.layout import Layout
from microtune.planning.limits import Limits, Room
from microtune.planning.planner import Planner
from microtune.planning.problem import Option
from microtune.program.harness import model_module
from microtune.rewrites.pipeline import rewrite
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO
from tests.support.models import Chain
from tests.support.operator_cases import fused, pick
from tests.support.oracle import oracle_outputs, random_samples

GUARD_BYTES = 64


def _window(rng, shape):
    kernel = pick(rng, 1, 3, 3, 3, 2, 5, (3, 1), (1, 3))
    stride = pick(rng, 1, 1, 1, 2, (2, 1), 3) if shape[1] > 7 else 1
    dilation = pick(rng, 1, 1, 2) if stride == 1 else 1
    is_large = min(shape[1:3]) > 9
    padding = pick(rng, "SAME", "SAME", "VALID") if is_large else "SAME"
    return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _grow(net, rng):
    source, shape = net.last, net.last.shape
    kind = pick(rng, *"conv conv depthwise pool residual pad unary join scale resize up".split())
    if kind == "conv":
        net.layer(layers.conv, pick(rng, 3, 4, 8, 9), activation=fused(rng), **_window(rng, shape))
    elif kind == "depthwise":
        net.layer(layers.depthwise, pick(rng, 1, 1, 2), **_window(rng, shape))
    elif kind == "pool":
        window = _window(rng, shape)
        del window["dilation"]
        pool = pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D")
        (node,) = layers.pool(rng, pool, shape, dtype=net.dtype, **window).nodes
        net.add(pool, [source], layers.reshaped(source, node.output.shape), **node.options)
    elif kind == "residual":
        net.layer(layers.conv, 4).layer(layers.conv, shape[3], kernel=pick(rng, 1, 3))
        net.residual(source)
    elif kind == "pad":
        margins = np.array([[0, 0], *rng.integers(0, 3, (2, 2)), [0, pick(rng, 0, 1)]])
        padded = layers.reshaped(source, shape + margins.sum(1))
        net.add("PAD", [source, layers.constant(margins)], padded)
    elif kind == "resize":
        size = [max(round(n * pick(rng, 0.6, 1.5, 2)), 6) for n in shape[1:3]]
        how = pick(
            rng, "NEAREST_NEIGHBOR", "NEAREST_NEIGHBOR" if net.dtype == "int16" else "BILINEAR"
        )
        options = pick(rng, {}, {"align_corners": True}, {"half_pixel_centers": True})
        resized = layers.reshaped(source, (1, *size, shape[3]))
        net.add(f"RESIZE_{how}", [source, layers.constant(size)], resized, **options)
    elif kind == "up":
        larger, taps = (1, 2 * shape[1], 2 * shape[2], 4), pick(rng, 2, 3)
        options = {"padding": "SAME", "stride_h": 2, "stride_w": 2}
        shapes = shape, (4, taps, taps, shape[3]), larger
        (node,) = layers.weighted(
            rng, "TRANSPOSE_CONV", *shapes, options, dtype=net.dtype, bias=False
        ).nodes
        net.add(
            node.kind,
            [layers.constant(larger), node.inputs[1], source],
            node.output,
            **node.options,
        )
    elif kind == "unary":
        net.unary("LEAKY_RELU", alpha=0.25)
    elif kind == "join":
        net.add("RELU", [source], layers.reshaped(source, shape))
        joined = layers.reshaped(source, (*shape[:3], 2 * shape[3]))
        net.add("CONCATENATION", [source, net.last], joined, axis=3)
    else:
        factors = layers.frozen(rng, layers.activations(rng, shape[3:], net.dtype, 1))
        net.add("MUL", [source, factors], layers.activations(rng, shape, net.dtype, 4))


def random_network(rng, dtype):
    shape = 1, pick(rng, 9, 12, 16, 23), pick(rng, 4, 7, 12), pick(rng, 1, 3, 4, 8)
    net = Chain(shape, dtype, seed=rng.integers(2**31))
    for _ in range(rng.integers(2, 6)):
        _grow(net, rng)
    last, ending = net.last, pick(rng, "image", "image", "MEAN", "pool", "dense")
    if ending == "MEAN":
        output = layers.activations(rng, last.shape[::3], dtype, 2)
        net.add("MEAN", [last, layers.constant([1, 2])], output, keep_dims=False)
    elif ending == "pool":
        net.pool(pick(rng, "MAX_POOL_2D", "AVERAGE_POOL_2D"), last.shape[1:3])
    elif ending == "dense":
        net.reshape(1, last.size).layer(layers.dense, 5)
    return net.graph()


def random_signal(rng, dtype):
    """A single column, as the rewrite of a 1-D network leaves it."""
    net = Chain((1, pick(rng, 45, 64, 67), 1, pick(rng, 1, 3, 8)), dtype, seed=rng.integers(2**31))
    for _ in range(3):
        stride, padding = pick(rng, 1, 1, 2), pick(rng, "SAME", "VALID")
        dilation = pick(rng, 1, 2, 4) if stride == 1 and padding == "SAME" else 1
        window = {"kernel": (pick(rng, 1, 3, 4), 1), "stride": stride, "dilation": dilation}
        if rng.integers(4):
            net.layer(layers.conv, pick(rng, 4, 8, 9), padding=padding, **window)
        else:
            net.layer(layers.depthwise, padding=padding, **window)
    return net.graph()


def random_cuts(rng, finder, slots):
    """Mostly the longest chain that there is, whatever it costs."""
    segments, step = [], 0
    while step < len(slots):
        found = finder._starting_at(step, chains._PACES[rng.integers(len(chains._PACES))])
        if found:
            segments.append(found[-1 - rng.integers(pick(rng, 2, 2, len(found))) % len(found)])
        step = segments[-1].last + 1 if found else step + 1
    return segments


def guarded(module, name):
    """With a known pattern on either side of the arena, which the last two buffers show."""
    files, arena = dict(module.files), f"{name}_arena"
    size = int(files[f"{name}.c"].split(f"uint8_t {arena}[")[1].split("]")[0])
    for file, text in files.items():
        text = text.replace(
            f"uint8_t {arena}[{size}]", f"uint8_t {arena}[{size + 2 * GUARD_BYTES}]"
        )
        files[file] = text.replace(f"({arena} + ", f"({arena} + {GUARD_BYTES} + ")
    count = len(module.programs[0].buffers)
    guards = "".join(f"{{ {arena} + {at}, {GUARD_BYTES} }}," for at in (0, GUARD_BYTES + size))
    table = files["mt_programs.c"].replace(
        "\n};\n\nconst mt_program", f"{guards}}};const mt_program"
    )
    files["mt_programs.c"] = table.replace(f"buffers, {count},", f"buffers, {count + 2},")
    return dataclasses.replace(module, files=files), count


def guarded_outputs(device, library, samples):
    module, guard = guarded(model_module(library, compact=True), library.name)
    with device.loader() as loader, loader(module) as connection:
        session, results = connection.session, []
        executor = Executor(module.programs[0], session)
        for buffer in (guard, guard + 1):
            session.fill(0, buffer, 7, "int8")
        before = session.checksum(0, guard, 2)
        for sample in samples:
            for position, values in enumerate(sample):
                executor.set_input(position, values)
            executor.run()
            results.append([executor.get_output(i) for i in range(len(library.graph.outputs))])
        assert session.checksum(0, guard, 2) == before
    return results


def check_chains(board, dtype, seed, count, network=random_network, wanted=None):
    rng, device = np.random.default_rng(seed), microtune.Device(board, hardware=False)
    cases = layers.side_by_side(network(rng, dtype) for _ in range(count))
    graph, limits = microtune.load_model(cases), Limits(2**19, io_in_arena=bool(seed % 2))
    layout = Layout("cases", rewrite(graph), device.profile.target, limits.io_in_arena)
    segments = random_cuts(rng, layout._finder, layout._slots)
    problem = layout._problem(segments, Room(device.profile, limits, graph), 2**19, 1024)
    assert len(problem.slots) > 2 * len(problem.layers)
    chosen = {}
    for slot in problem.slots:
        configs = pick(rng, *[slot.task.shortlist] * 4, slot.task.fallbacks) or slot.task.shortlist
        if network is random_signal:
            configs = [each for each in configs if each.knobs.get("transposed")] or configs
        if wanted:
            configs = [each for each in slot.task.shortlist if wanted(each.knobs)]
        config = configs[rng.integers(pick(rng, 5, 10**6)) % len(configs)]
        chosen[slot] = Option(config, 0, slot.task.estimate(config))
    samples = random_samples(graph, 2, seed)
    library = problem.build(chosen, 2**19).library
    assert_same(guarded_outputs(device, library, samples), oracle_outputs(cases, samples))


SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("board", "dtype", "seed"),
    [
        (NUCLEO, "int8", 0),
        (NUCLEO, "float32", 1),
        ("host", "int16", 3),
        *(pytest.param(NUCLEO, "int8", seed, marks=SLOW) for seed in range(1, 5)),
        pytest.param(NUCLEO, "int16", 5, marks=SLOW),
        pytest.param("host", "int8", 6, marks=SLOW),
        pytest.param("host", "float32", 7, marks=SLOW),
        pytest.param("cortex-m0plus", "int8", 8, marks=SLOW),
        pytest.param("rv32imc", "int8", 9, marks=SLOW),
        pytest.param("cortex-m55", "int8", 10, marks=SLOW),
        pytest.param("cortex-m55", "float32", 11, marks=SLOW),
        pytest.param("cortex-m7", "int8", 12, marks=SLOW),
    ],
)
def test_any_chain_equals_the_oracle(board, dtype, seed):
    if board == "cortex-m55":
        needs.tool("qemu-system-arm")
    check_chains(board, dtype, seed, 4)


@pytest.mark.parametrize(
    ("board", "dtype", "seed"),
    [
        (NUCLEO, "int8", 0),
        pytest.param(NUCLEO, "float32", 1, marks=SLOW),
        pytest.param("cortex-m0plus", "int8", 2, marks=SLOW),
        pytest.param("rv32imc", "int8", 3, marks=SLOW),
        pytest.param("cortex-m55", "int8", 4, marks=SLOW),
    ],
)
def test_any_chain_along_a_signal_equals_the_oracle(board, dtype, seed):
    if board == "cortex-m55":
        needs.tool("qemu-system-arm")
    check_chains(board, dtype, seed, 4, random_signal)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=SLOW) for seed in range(1, 6))])
def test_no_measured_ram_exceeds_its_limit(seed):
    rng = np.random.default_rng(seed)
    device = microtune.Device(
        NUCLEO, hardware=False, options={"toolchain": ("auto", "zig")[seed % 2]}
    )
    graph = microtune.load_model(random_network(rng, pick(rng, "int8", "int8", "float32")))
    limits = Limits(io_in_arena=bool(seed % 3))
    least = Planner(graph, device.profile, "model").smallest(limits).first_guess.library.ram_bytes
    limit = round(least * pick(rng, 1, 1.1, 1.5))
    found = microtune.profile(graph, device, limits=dataclasses.replace(limits, max_ram=limit))
    assert found.verified and found.ram_bytes <= limit
