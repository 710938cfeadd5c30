"""`quantize` keeps the answer, or refuses. Results are measured in TFLite Micro, on new samples."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import microtune as api
from microtune.frontend.load import load_model
from microtune.samples.values import dequantized, quantized
from microtune.verify.reference import reference_outputs
from tests.support import needs
from tests.support.cli import microtune, refusal
from tests.support.onnx_models import onnx_model
from tests.support.oracle import oracle_outputs

slow = pytest.mark.slow
_UNITS = np.logspace(-2, 4, 16, dtype="f")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    needs.package("tflite_micro")
    monkeypatch.chdir(tmp_path)


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def _save(text, **weights):
    Path("net.onnx").write_bytes(onnx_model(text, **weights).SerializeToString())


def _save_network(before="q = Identity(x)", after="y = Identity(c)", **weights):
    text = f"""(float[1,16] x) => (float[1,3] y) {{
        {before}  a = MatMul(q, w)  r = Relu(a)  c = MatMul(r, v)  {after}
    }}"""
    _save(text, **{"w": (16, 32), "v": (32, 3), **weights})


def _quantize(samples, **options):
    np.save("x.npy", samples)
    return api.quantize("net.onnx", "x.npy", "q.tflite", **options)


def _weakest_db(samples, axis=-1, **options):
    original, result = load_model("net.onnx", **options), load_model("q.tflite")
    given = [[x.reshape(original.inputs[0].shape)] for x in samples]
    stored = [[quantized(x, result.inputs[0])[0]] for (x,) in given]
    ours = [dequantized(run[0], result.outputs[0]) for run in oracle_outputs(result, stored)]
    theirs = [run[0] for run in reference_outputs(original, given)]
    ours, theirs = (np.moveaxis(np.array(x, float), axis, -1) for x in (ours, theirs))
    ours, theirs = (x.reshape(-1, x.shape[-1]) for x in (ours, theirs))
    return 10 * np.log10(theirs.var(0) / np.square(ours - theirs).mean(0)).min()


def _layer_types():
    nodes = load_model("q.tflite").nodes
    return [n.output.dtype for n in nodes if n.kind.endswith(("CONV_2D", "FULLY_CONNECTED"))]


@pytest.mark.parametrize(
    "faults", [{0: -999}, pytest.param({5: -999, 50: -999, 119: 3e30}, marks=slow)], ids=len
)
def test_faulty_samples_set_no_range(faults):
    _save_network()
    samples = _normal(120, 16)
    samples[list(faults), 3] = list(faults.values())
    found = _quantize(samples)
    assert (found.left_out, found.rare, found.kept) == (list(faults), [], [])
    assert _weakest_db(_normal(200, 16, seed=1)) > 22


@slow
@pytest.mark.parametrize(("step", "value"), [(40, 60.5), (6, -999)], ids=["events", "many codes"])
def test_large_values_that_the_answer_needs_are_kept_and_hide_nothing(step, value):
    _save_network()
    samples = _normal(120, 16)
    samples[::step, 0] = value
    found = _quantize(samples)
    assert (found.left_out, found.rare) == ([], list(range(0, 120, step)))
    assert min(_weakest_db(samples), _weakest_db(_normal(200, 16, seed=1))) > 18


_EDGES = {
    "standardised features": (
        {"before": "p = Sub(x, mean)  q = Div(p, unit)", "mean": 9 * _UNITS, "unit": _UNITS},
        lambda x: (x + 9) * _UNITS,
    ),
    "units in the weights": ({"w": _normal(16, 32) / _UNITS[:, None]}, lambda x: x * _UNITS),
    "a logarithm": (
        {"before": "p = Mul(x, x)  e = Add(p, small)  q = Log(e)", "small": np.float32(1e-8)},
        lambda x: x * 10 ** x[:, :1].clip(-2, 0),
    ),
    "an offset and mixed units": (
        {
            "after": "e = Mul(c, unit)  y = Add(e, mean)",
            "unit": np.float32([0.01, 1, 300]),
            "mean": np.float32([0.5, 1013, 1e5]),
        },
        lambda x: x,
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[slow] * bool(i)) for i, name in enumerate(_EDGES)]
)
def test_only_the_edges_leave_int8(name):
    network, prepared = _EDGES[name]
    _save_network(**network)
    found = _quantize(prepared(_normal(120, 16)))
    assert not found.outputs[0].plain.is_sound and _layer_types() == ["int8", "int8"]
    assert _weakest_db(prepared(_normal(200, 16, seed=1))) > 18


@slow
def test_scores_beside_boxes():
    text = """(float[1,3,6,6] x) => (float[1,6,6,6] y) {
        places = Conv(x, w)  boxes = Mul(places, side)
        logits = Conv(x, v, prior)  scores = Sigmoid(logits)
        y = Concat<axis=1>(boxes, scores)
    }"""
    _save(text, w=(4, 3, 1, 1), v=(2, 3, 1, 1), side=np.float32(640), prior=np.float32([-2, -7]))
    found = _quantize(_normal(40, 3, 6, 6))
    assert found.outputs[0].plain.is_lost and _layer_types() == ["int8", "int8"]
    assert _weakest_db(_normal(40, 3, 6, 6, seed=1), axis=2) > 18


@slow
@pytest.mark.parametrize("activation", ["Relu({})", "Clip({}, zero, six)"])
def test_uneven_channels_are_equalised_and_stay_in_int8(activation):
    text = f"""(float[1,3,8,8] x) => (float[1,4,6,6] y) {{
        a = Conv(x, w)  b = {activation.format("a")}
        c = Conv<group=8>(b, d)  e = {activation.format("c")}  y = Conv(e, v)
    }}"""
    gains = np.logspace(-2, 0.5, 8, dtype="f").reshape(8, 1, 1, 1)
    weights = {"w": _normal(8, 3, 1, 1) * gains, "d": _normal(8, 1, 3, 3) / gains / 3}
    _save(text, **weights, v=(4, 8, 1, 1), zero=np.float32(0), six=np.float32(6))
    found = _quantize(_normal(60, 3, 8, 8))
    assert "equalised" in found.mends and not found.kept
    assert found.outputs[0].written.snr_db > found.outputs[0].plain.snr_db + 10
    assert _weakest_db(_normal(40, 3, 8, 8, seed=1), axis=2) > 22


def _save_smoother():
    """Each step adds less to the state than half of one of its steps in int8."""
    text = """(float[1,4] x, float[1,4] h) => (float[1,2] y, float[1,4] next) {
        old = Mul(h, decay)  new = Mul(x, gain)  next = Add(old, new)  y = MatMul(next, v)
    }"""
    _save(text, decay=np.float32(0.9999), gain=np.float32(0.001), v=(4, 2))


@slow
def test_state_is_fed_back():
    _save_smoother()
    found = _quantize(_normal(1200, 4) + 1, state={"next": "h"})
    assert len(load_model("q.tflite").state) == 1 and found.input_types == ["int8"]
    assert _weakest_db(_normal(900, 4, seed=1) + 1, state={"next": "h"}) > 18


def test_state_that_never_varies_is_refused():
    _save_smoother()
    np.savez("x.npz", x=_normal(30, 1, 4), h=np.zeros((30, 1, 4), "f"))
    said = refusal("quantize", "net.onnx", "--inputs", "x.npz", "--out", "q.tflite")
    assert "--state next=h" in said


_WORDS = "quantize", "net.onnx", "--inputs", "x.npy", "--out", "q.tflite"


@slow
def test_a_lost_answer_is_refused_by_the_layers_name():
    _save_network(after="y = Add(c, mean)", mean=np.float32([0, 0, 1e4]))
    np.save("x.npy", _normal(40, 16))
    said = refusal(*_WORDS, "--keep", "all=int8", status=1)
    assert "layer 3 MatMul + 4 Add" in said and not Path("q.tflite").exists()
    assert "y is lost" in microtune(*_WORDS, "--keep", "all=int8", "--allow-loss").stdout
    assert load_model("q.tflite").outputs[0].dtype == "int8"


@pytest.mark.parametrize("copies", [1, pytest.param(30, marks=slow)])
def test_one_sample_proves_nothing_and_is_refused(copies):
    _save_network()
    with pytest.raises(api.InputError, match="only one distinct sample"):
        _quantize(_normal(1, 16).repeat(copies, 0))
    assert not Path("q.tflite").exists()


def test_keep_takes_a_name_or_a_number():
    _save_network()
    found = _quantize(_normal(40, 16), keep={"a": "float", 3: "int16"})
    assert _layer_types() == ["float32", "int16"] and found.input_types == ["float32"]
    assert {layer.reason for layer in found.kept} == {"asked"} and found.relative_work > 2
    for given, cause in (("9=float", "no layer '9'"), ("a=half", "'half'"), ("a", "LAYER=TYPE")):
        assert cause in refusal(*_WORDS, "--keep", given)


@slow
def test_memory_does_not_grow_with_the_samples():
    _save("(float[1,1024] x) => (float[1,2] y) { y = MatMul(x, w) }", w=(1024, 2))
    peaks = []
    for count in (800, 4000):
        np.save("x.npy", _normal(count, 1024))
        tracemalloc.start()
        api.quantize("net.onnx", "x.npy", "q.tflite")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 3200 * 4096 / 4
