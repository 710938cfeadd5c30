"""What docs/operators.md says of NaN and infinity holds on every core, for each float family."""

import numpy as np
import pytest

from microtune import Device, profile
from microtune.errors import InputError
from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Tensor
from microtune.planning.task import tasks_of
from microtune.program.call import Call
from microtune.program.library import Library
from microtune.verify.comparison import agree
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.devices import NUCLEO, device_outputs, loader_for

INF, NAN = np.inf, np.nan
MASKED = np.float32([[-INF, 1, -INF, 1, -3, 2] * 6, [0, -INF, 2, 2, -INF, -1] * 6])
MIXED = np.float32([[-INF, 1, INF, -2, INF, 0] * 6, [3, -1, 0.5, -INF, 4, 7] * 6])
UNIFORM = np.float32([[-INF] * 36, [INF] * 36])
CORES = pytest.mark.parametrize(
    "core",
    [
        NUCLEO,
        *(
            pytest.param(core, marks=pytest.mark.slow)
            for core in ("host", "cortex-m0plus", "cortex-m7", "cortex-m55", "rv32imc")
        ),
    ],
)


def _case(kind, data, expected, *others, scaling=None, **options):
    x, expected = Tensor("x", data.shape, "float32"), np.asarray(expected)
    y = Tensor("y", expected.shape, expected.dtype.name, scaling)
    return layers.single(kind, (x, *others), y, **options), data, expected


def _defined_cases():
    axis, one = layers.constant([1]), layers.constant([1], "float32")
    pool = {"padding": "VALID", "filter_height": 2, "filter_width": 1, "stride_h": 2, "stride_w": 1}
    image, shares = MIXED.reshape(1, 2, 3, 12), np.exp(MASKED)
    levels, steps = np.float32([NAN, INF, -INF, 2] * 9), np.int8([5, 127, -128, 7] * 9)
    for data in (MIXED, UNIFORM):
        yield _case("ARG_MAX", data, np.int32(data.argmax(1)), axis, output_type="INT32")
        yield _case("ARG_MIN", data, np.int32(data.argmin(1)), axis, output_type="INT32")
        yield _case("REDUCE_MAX", data, data.max(1), axis)
    yield _case("MAX_POOL_2D", image, image.max(1, keepdims=True), **pool)
    yield _case("MINIMUM", MIXED, np.minimum(MIXED, 1), one)
    yield _case("LESS", MIXED, MIXED < 1, one)
    yield _case("ADD", MIXED, MIXED + 1, one)
    yield _case("MUL", MIXED, MIXED.clip(0, 6), one, fused_activation_function="RELU6")
    yield _case("RELU", MIXED, MIXED.clip(0))
    yield _case("EXP", MIXED, np.exp(MIXED))
    yield _case("TANH", MIXED, np.tanh(MIXED))
    yield _case("LOGISTIC", MIXED, 1 / (1 + np.exp(-MIXED)))
    yield _case("SOFTMAX", MASKED, shares / shares.sum(1, keepdims=True), beta=1.0)
    yield _case("QUANTIZE", levels, steps, scaling=layers.quantization(1.0, 5))


def _libraries(graph, target):
    """Between them, they run each layer with every family that can."""
    families = {
        task: list({config.schedule: config for config in task.candidates}.values())
        for task in tasks_of(graph, target)
    }
    for number in range(max(map(len, families.values()))):
        calls = {
            node: task.call(configs[number % len(configs)], node)
            for task, configs in families.items()
            for node in task.nodes
        }
        yield Library("cases", graph, target, [calls.get(n) or Call.of(n) for n in graph.nodes])


@CORES
def test_defined_results(core):
    needs.emulator_for(core)
    graphs, sample, expected = zip(*_defined_cases(), strict=True)
    graph, unknown = load_model(layers.side_by_side(graphs)), [NAN * data for data in sample]
    with loader_for(core) as loader:
        for library in _libraries(graph, loader.board.target):
            anything, results = device_outputs(loader, library, [unknown, sample])
            for case, first, result, wanted in zip(
                graphs, anything, results, expected, strict=True
            ):
                kind = case.nodes[0].kind
                assert agree(result, wanted), (kind, result)
                assert not kind.startswith("ARG") or 0 <= first.min() <= first.max() < 36


@CORES
def test_an_undefined_run_leaves_nothing_behind(core):
    """A kernel that multiplied stale memory by a zero weight would fail this."""
    needs.emulator_for(core)
    rng, real = np.random.default_rng(0), {"dtype": "float32"}
    graphs = (
        layers.conv(rng, (1, 5, 11, 7), 7, **real),
        layers.depthwise(rng, (1, 5, 7, 5), **real),
        layers.dense(rng, (3, 13), 5, **real),
    )
    graph = load_model(layers.side_by_side(graphs))
    sample = [layers.random_values(rng, tensor) for tensor in graph.inputs]
    (expected,) = reference_outputs(graph, [sample])
    with loader_for(core) as loader:
        for library in _libraries(graph, loader.board.target):
            _, results = device_outputs(loader, library, [[NAN * x for x in sample], sample])
            assert all(map(agree, results, expected))


@pytest.mark.slow
def test_an_infinity_in_winograds_method_is_blamed_on_the_input(tmp_path):
    rng = np.random.default_rng(0)
    graph = layers.conv(rng, (1, 32, 32, 16), 16, dtype="float32", activation="RELU6")
    data = layers.random_values(rng, graph.inputs[0])
    data[0, 9, 9, 0] = -INF
    np.save(tmp_path / "in.npy", data)
    with pytest.raises(InputError, match="Input 0 holds NaN or infinity"):
        profile(to_tflite(graph), Device("cortex-m4f"), inputs=tmp_path / "in.npy")
