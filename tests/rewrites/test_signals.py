"""Chains along a 1-D signal."""

import numpy as np
import pytest

import microtune
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from microtune.verify.reference import reference_outputs, run_natively
from tests.support import needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO
from tests.support.onnx_models import onnx_model
from tests.support.oracle import random_samples

_LENGTH, _CHANNELS = 400, 16
_ENDINGS = {
    "a mean": "y = GlobalAveragePool(g)",
    "a recurrent layer": """
        h = AveragePool<kernel_shape=[20], strides=[20]>(g)
        i = Transpose<perm=[2,0,1]>(h)
        all, y = RNN<hidden_size=4>(i, w4, r)""",
}


def _network(ending):
    text = f"""(float[1,1,{_LENGTH}] x) => (float[] y) {{
        a = Conv<pads=[4,0]>(x, w1)
        b = Relu(a)
        c = Conv<pads=[2,2], dilations=[2], group={_CHANNELS}>(b, w2)
        d = Add(b, c)
        e = Tanh(d)
        f = MaxPool<kernel_shape=[3], strides=[2], pads=[1,1]>(e)
        g = Conv(f, w3)
        {_ENDINGS[ending]}
    }}"""
    shapes = {"w1": (_CHANNELS, 1, 5), "w2": (_CHANNELS, 1, 3), "w3": (_CHANNELS, _CHANNELS, 3)}
    return onnx_model(text, **shapes, w4=(1, 4, _CHANNELS), r=(1, 4, 4)).SerializeToString()


def _check_chained(model, item_bytes):
    """In less RAM than half of one tensor, with the same results."""
    graph, limit = microtune.load_model(model), _LENGTH * _CHANNELS * item_bytes // 2
    library = (
        Planner(graph, microtune.load_board("host"), "model")
        .plan(Limits(limit))
        .first_guess.library
    )
    assert library.ram_bytes <= limit
    samples = random_samples(graph, 2)
    assert_same(run_natively(library, samples), reference_outputs(graph, samples))


@pytest.mark.parametrize("ending", _ENDINGS)
def test_a_long_signal_is_never_whole(ending):
    _check_chained(_network(ending), 4)


@pytest.mark.slow
def test_nor_is_a_quantised_one(tmp_path):
    needs.package("tflite_micro")
    samples = np.random.default_rng(0).uniform(-1, 1, (24, 1, _LENGTH)).astype("f")
    np.save(tmp_path / "x.npy", samples * np.linspace(0.1, 1, 24, dtype="f")[:, None, None])
    out = tmp_path / "q.tflite"
    microtune.quantize(
        _network("a mean"), tmp_path / "x.npy", out, keep={"all": "int8"}, allow_loss=True
    )
    _check_chained(out, 1)


def test_with_no_limit_the_layers_stay_as_they_are():
    graph = microtune.load_model(_network("a mean"))
    library = (
        Planner(graph, microtune.load_board(NUCLEO), "model").plan(Limits()).first_guess.library
    )
    assert {node.output.shape[1] for node in library.graph.nodes if node.kind == "CONV_2D"} == {1}
