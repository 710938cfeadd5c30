"""--stream gives what the model gives on each window, from the first call on."""

import random

import numpy as np
import pytest

import microtune
from microtune.boards.catalog import load_board
from microtune.frontend.tflite.writer import to_tflite
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from microtune.rewrites.pipeline import has_views, rewrite
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.cli import microtune as cli
from tests.support.cli import microtune_json, refusal
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.models import Chain
from tests.support.onnx_models import onnx_model
from tests.support.oracle import oracle_outputs, random_samples

ROWS = 24


def hops_and_windows(graph):
    """The windows are made here, so they owe nothing to the model's own."""
    stream = graph.stream
    hops = random_samples(graph, stream.hops_to_fill + 10)
    (tensor,) = graph.provenance.original.inputs
    signal = np.full(tensor.shape, tensor.zero_point, tensor.dtype)
    windows = []
    for (hop,) in hops:
        signal = np.concatenate([signal, hop], stream.axis)
        windows.append([signal.take(range(-stream.window, 0), stream.axis)])
    return hops, windows


def drawn_model(draw):
    axis, width = draw.choice([1, 2]), draw.choice([1, 3])

    def along(time, other=1):
        return (time, other) if axis == 1 else (other, time)

    net = Chain((1, *along(ROWS, width), draw.choice([1, 4])), seed=draw.randrange(100))
    for kind in draw.choices(["conv", "depthwise", "residual", "pool", "table"], k=4):
        if net.last.shape[axis] < 10:
            break
        taps, stride, padding = (
            along(draw.randint(1, 4)),
            along(draw.choice([1, 1, 2, 3])),
            draw.choice(["SAME", "VALID"]),
        )
        window = {"kernel": taps, "padding": padding, "stride": stride}
        window["dilation"] = along(draw.randint(1, 2) if stride == (1, 1) else 1)
        if kind == "conv":
            net.layer(layers.conv, draw.choice([3, 4]), **window)
        elif kind == "depthwise":
            net.layer(layers.depthwise, **window)
        elif kind == "residual":
            skipped = net.last
            net.layer(layers.conv, skipped.shape[3], kernel=taps).residual(skipped)
        elif kind == "pool":
            pool = draw.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"])
            (node,) = layers.pool(net.rng, pool, net.last.shape, taps, stride, padding).nodes
            net.add(pool, [net.last], layers.reshaped(net.last, node.output.shape), **node.options)
        else:
            net.unary("LEAKY_RELU", alpha=0.2)
    if draw.random() < 0.5:
        net.reshape(1, net.last.size).layer(layers.dense, 5)
    model, hop = to_tflite(net.graph()), draw.choice([1, 1, 2, 2, 3, 4, 7, ROWS])
    return model, microtune.load_model(model, stream=hop, stream_axis=axis)


@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_the_oracles_output_on_each_window(seed):
    model, graph = drawn_model(random.Random(seed))
    hops, windows = hops_and_windows(graph)
    assert_same(reference_outputs(rewrite(graph), hops), oracle_outputs(model, windows))


@pytest.mark.slow
@pytest.mark.parametrize("spare_bytes", [100_000, 200])
@pytest.mark.parametrize(
    "board", ["cortex-m0plus", NUCLEO, "cortex-m33", "cortex-m7", "cortex-m55", "rv32imc", "host"]
)
def test_so_it_does_on_every_core_and_under_limits(board, spare_bytes):
    draw = random.Random(f"{board} {spare_bytes}")
    (model, graph), io_in_arena = drawn_model(draw), draw.random() < 0.5
    planner = Planner(graph, load_board(board), "net")
    smallest = planner.smallest(Limits(io_in_arena=io_in_arena)).first_guess.library
    limit = smallest.ram_bytes + draw.randrange(spare_bytes)
    library = planner.plan(Limits(limit, None, io_in_arena)).first_guess.library
    assert library.ram_bytes <= limit
    hops, windows = hops_and_windows(graph)
    with loader_for(board) as loader:
        assert_same(device_outputs(loader, library, hops), oracle_outputs(model, windows))


def test_rings_give_up_their_views_before_reuse_ends():
    net = Chain((1, 60, 1, 64)).layer(layers.depthwise, kernel=(20, 1), padding="VALID")
    net.reshape(1, net.last.size).layer(layers.dense, 2)
    graph = microtune.load_model(model := to_tflite(net.graph()), stream=1, stream_axis=1)
    planner = Planner(graph, load_board(NUCLEO), "net")
    roomy = planner.plan(Limits()).first_guess.library
    tight = planner.plan(Limits(roomy.ram_bytes - 600)).first_guess.library
    assert has_views(roomy.graph) and not has_views(tight.graph)
    assert tight.graph.stream.work == roomy.graph.stream.work < 0.2
    hops, windows = hops_and_windows(graph)
    assert_same(reference_outputs(tight.graph, hops), oracle_outputs(model, windows))


CHANNELS_FIRST = """(float[1,2,40] x) => (float[1,3] y) {
    padded = Pad<mode="reflect">(x, edges)
    a = Conv<dilations=[2]>(padded, w0)
    b = Relu(a)
    c = Conv<pads=[2,0]>(b, w1)
    d = Add(b, c)
    y = Gather<axis=2>(d, last)
}"""
FRAMED = """(float[1,64] x) => (float[1,1,4] y) {
    frames = Gather<axis=1>(x, indices)
    windowed = Mul(frames, taper)
    features = MatMul(windowed, w)
    levels = Softmax(features)
    y = ReduceMean(levels, time)
}"""
_WEIGHTS = {
    CHANNELS_FIRST: {"edges": [0, 0, 2, 0, 0, 2], "w0": (3, 2, 3), "w1": (3, 3, 3), "last": 39},
    FRAMED: {
        "indices": np.add.outer(4 * np.arange(15), np.arange(8)),
        "taper": (8,),
        "w": (8, 4),
        "time": [1],
    },
}


@pytest.mark.parametrize(("text", "hop"), [(CHANNELS_FIRST, 3), (FRAMED, 6)], ids=["1-D", "framed"])
def test_other_forms_are_reused_too(text, hop):
    model = onnx_model(text, **_WEIGHTS[text]).SerializeToString()
    graph = microtune.load_model(model, stream=hop)
    hops, windows = hops_and_windows(graph)
    streamed = rewrite(graph)
    assert streamed.stream.work < 0.35
    expected = reference_outputs(microtune.load_model(model), windows)
    assert_same(reference_outputs(streamed, hops), expected)


@pytest.fixture
def flattened(tmp_path):
    net = Chain((1, 96)).reshape(1, 24, 1, 4).layer(layers.conv, 4, kernel=(3, 1), stride=(2, 1))
    net.reshape(1, net.last.size).layer(layers.dense, 3)
    (path := tmp_path / "net.tflite").write_bytes(to_tflite(net.graph()))
    return path


def test_the_report_says_what_is_reused_and_which_hop_would_do_better(flattened):
    options = ("--board", NUCLEO, "--stream", 12, "--hop-time", "1ms")
    result = microtune_json("profile", flattened, *options)
    found = result["streaming"]
    assert found["reused_operators"] == [0, 1, 2] and found["ends_at"] == "3 FULLY_CONNECTED"
    assert found["better_hop"] == 16
    assert found["cpu_share"] == pytest.approx(result["time_us"] / 1000, abs=1e-4)
    assert result["verification"]["inputs"] > 96 // 12
    assert "TFLite Micro" in result["verification"]["held_to"]
    assert any("Reuse ends at 3 FULLY_CONNECTED" in note for note in result["notes"])


def test_an_unclear_axis_or_a_long_hop_is_refused(tmp_path, flattened):
    image = Chain((1, 12, 12, 2)).layer(layers.conv, 4).graph()
    (path := tmp_path / "image.tflite").write_bytes(to_tflite(image))
    assert "It may be 1 or 2. Give it with --stream-axis" in refusal("inspect", path, "--stream", 1)
    assert "no axis 4" in refusal("inspect", path, "--stream", 1, "--stream-axis", 4)
    assert "longer than its window" in refusal(
        "inspect", flattened, "--stream", 97, "--stream-axis", 1
    )
    short = Chain((1, 6, 1, 32)).layer(layers.conv, 4, (3, 1), padding="VALID").graph()
    path.write_bytes(to_tflite(short))
    assert "longer than its window on axis 1" in refusal("inspect", path, "--stream", 8)
    assert "need --stream" in refusal("inspect", flattened, "--stream-axis", 1)
    assert "int8 [1, 8]" in cli("inspect", flattened, "--stream", 8, "--board", NUCLEO).stdout


@pytest.mark.slow
def test_a_layer_that_reads_a_ring_in_place_is_tuned(tmp_path):
    model = Chain((1, ROWS, 1, 4)).layer(layers.conv, 4, kernel=(3, 1), padding="VALID").tflite()
    streamed = rewrite(microtune.load_model(model, stream=1))
    assert any(node.kind == "CONV_2D" and node.inputs[0].view for node in streamed.nodes)
    search = microtune.Search(trials=2)
    report = microtune.run(model, microtune.Device(NUCLEO), out=tmp_path, search=search, stream=1)
    assert report.trials.measured >= 2
