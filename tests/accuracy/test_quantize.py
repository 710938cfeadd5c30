"""`quantize`. It holds each result to TFLite Micro itself, so these tests look at the error."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import microtune as api
from microtune.frontend.load import load_model
from microtune.model.graph import Quantization, Tensor, constant
from microtune.quantizer.scales import for_range, range_of, weights_and_bias
from tests.support import layers, needs
from tests.support.cli import microtune_json, refusal
from tests.support.models import Chain, one_layer, small_network
from tests.support.onnx_models import onnx_model


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    needs.package("tflite_micro")
    monkeypatch.chdir(tmp_path)


def _save_samples(model):
    (tensor,) = load_model(model).inputs
    np.save("x.npy", np.random.default_rng(0).uniform(-1, 1, (24, *tensor.shape)).astype("f"))


@pytest.mark.parametrize(
    ("activations", "least_db"), [("int8", 25), pytest.param("int16", 32, marks=pytest.mark.slow)]
)
def test_a_network_keeps_its_signal(activations, least_db):
    chain = Chain((1, 8, 8, 3), "float32").layer(layers.conv, 8, activation="RELU")
    skipped = chain.last
    chain.layer(layers.depthwise).residual(skipped).pool("MAX_POOL_2D", 4).reshape(1, 32)
    Path("float.tflite").write_bytes(chain.layer(layers.dense, 5).tflite())
    _save_samples("float.tflite")
    words = "float.tflite", "--inputs", "x.npy", "--out", "q.tflite", "--activations", activations
    found = microtune_json("quantize", *words)
    assert found["checked_in_tflite_micro"] and found["float_operators"] == {}
    assert found["differences"][0]["snr_db"] > least_db
    graph = load_model("q.tflite")
    assert {tensor.dtype for tensor in (*graph.inputs, *graph.outputs)} == {activations}


@pytest.mark.parametrize("full_scale", [1, 2**15])
def test_an_int16_input_of_sound_takes_pcm_as_it_is(full_scale):
    chain = Chain((1, 32), "float32").reshape(1, 1, 32, 1).layer(layers.conv, 4)
    soundfile.write("x.wav", np.random.default_rng(0).uniform(-0.3, 0.3, 32 * 24), 16000)
    options = api.InputOptions(range=(-full_scale, full_scale))
    api.quantize(chain.tflite(), "x.wav", "q.tflite", activations="int16", input_options=options)
    assert load_model("q.tflite").inputs[0].scale == full_scale / 2**15


_ONNX = {
    "windows that TFLite cannot pad": (
        """(float[1,3,9,9] x) => (float[1,2,?,?] y) {
            a = Conv<pads=[2,0,0,1], strides=[1,1]>(x, w)
            b = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(a)
            c = MaxPool<kernel_shape=[2,2], pads=[1,1,0,1]>(b)
            d = ConvTranspose<strides=[2,2], pads=[2,2,2,2]>(c, v)
            y = Neg(d)
        }""",
        {"w": (4, 3, 3, 3), "v": (4, 2, 3, 3)},
    ),
    "operators that TFLite Micro lacks": (
        """(float[1,4,8] x) => (float[1,4,8] y) {
            a = MatMul(x, w)
            b = Gelu(a)
            c = Pow(b, two)
            d = Sum(a, b, c)
            y = LayerNormalization(d, gain)
        }""",
        {"w": (8, 8), "two": np.float32(2), "gain": (8,)},
    ),
    "a recurrent layer": (
        """(float[3,1,4] x) => (float[3,1,1,5] y) { y = GRU<hidden_size=5>(x, w, r) }""",
        {"w": (1, 15, 4), "r": (1, 15, 5)},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("name", _ONNX)
def test_onnx_is_restated_for_tflite_micro(name, activations):
    text, weights = _ONNX[name]
    model = onnx_model(text, **weights).SerializeToString()
    _save_samples(model)
    found = api.quantize(model, "x.npy", "q.tflite", activations=activations)
    assert found.checked_in_tflite_micro and found.differences[0].snr_db > 22


@pytest.mark.parametrize("hidden", [-1e4, -np.inf])
def test_attention_keeps_its_mask(hidden):
    text = """(float[6,6] x) => (float[6,6] y) {
        scores = MatMul(x, w)
        masked = Add(scores, mask)
        y = Softmax(masked)
    }"""
    mask = np.triu(np.full((6, 6), hidden, "f"), 1)
    model = onnx_model(text, w=(6, 6), mask=mask).SerializeToString()
    _save_samples(model)
    assert api.quantize(model, "x.npy", "q.tflite").differences[0].snr_db > 30


@pytest.mark.parametrize(
    "nodes",
    [
        "y = LayerNormalization(x, gain)",
        """squares = Mul(x, x)
        mean = ReduceMean(squares, last)
        safe = Add(mean, small)
        root = Sqrt(safe)
        inverse = Reciprocal(root)
        y = Mul(x, inverse)""",
    ],
    ids=["whole", "in parts"],
)
def test_a_silent_row_does_not_spoil_a_normalisation(nodes):
    text = f"(float[4,16] x) => (float[4,16] y) {{ {nodes} }}"
    model = onnx_model(text, gain=(16,), last=[1], small=np.float32(1e-6)).SerializeToString()
    _save_samples(model)
    np.save("x.npy", np.load("x.npy") * np.array([[1], [1], [1], [0]], "f"))
    assert api.quantize(model, "x.npy", "q.tflite").differences[0].snr_db > 30


@pytest.mark.parametrize(("given", "written"), [("float", "float32"), ("int64", "int32")])
def test_tokens_stay_whole_numbers(given, written):
    text = f"""({given}[1,8] x) => (float[1,8,4] y) {{
        tokens = Cast<to=7>(x)
        y = Gather(table, tokens)
    }}"""
    model = onnx_model(text, table=(1000, 4)).SerializeToString()
    tokens = np.random.default_rng(0).integers(0, 1000, (24, 1, 8))
    np.save("x.npy", tokens.astype(load_model(model).inputs[0].dtype))
    assert api.quantize(model, "x.npy", "q.tflite").differences[0].snr_db > 40
    assert load_model("q.tflite").inputs[0].dtype == written


@pytest.mark.parametrize("activations", ["int8", "int16"])
def test_pixels_in_and_out(activations):
    text = """(uint8[1,4,4,3] x) => (uint8[1,2,4,4] y) {
        planes = Transpose<perm=[0,3,1,2]>(x)
        real = Cast<to=1>(planes)
        unit = Div(real, white)
        mixed = Conv(unit, w)
        shade = Sigmoid(mixed)
        scaled = Mul(shade, white)
        y = Cast<to=2>(scaled)
    }"""
    model = onnx_model(text, white=np.float32(255), w=(2, 3, 1, 1)).SerializeToString()
    np.save("x.npy", np.random.default_rng(0).integers(20, 200, (24, 1, 4, 4, 3), "uint8"))
    found = api.quantize(model, "x.npy", "q.tflite", activations=activations)
    assert found.differences[0].largest < 2.1 and "uint8" in found.notes[0]
    (pixels,) = load_model("q.tflite").inputs
    assert activations == "int16" or (pixels.scale, pixels.zero_point) == (1, -128)


def test_arithmetic_that_may_wrap_round_is_refused():
    text = """(uint8[1,4] x) => (float[1,4] y) {
        twice = Add(x, x)
        real = Cast<to=1>(twice)
        y = Sigmoid(real)
    }"""
    np.save("x.npy", np.ones((2, 1, 4), "uint8"))
    with pytest.raises(api.InputError, match="uint8"):
        api.quantize(onnx_model(text).SerializeToString(), "x.npy", "q.tflite")


def test_what_is_refused():
    Path("float.tflite").write_bytes(original := small_network("float32"))
    Path("int8.tflite").write_bytes(one_layer())
    _save_samples(original)
    np.save("nan.npy", np.full((1, 10, 12, 3), np.nan, "f"))
    for model, samples, out, cause in (
        ("float.tflite", "x.npy", "float.tflite", "already exists"),
        ("float.tflite", "x.npy", "int8.tflite", "already exists"),
        ("int8.tflite", "x.npy", "q.tflite", "quantised already"),
        ("float.tflite", "nan.npy", "q.tflite", "NaN"),
    ):
        assert cause in refusal("quantize", model, "--inputs", samples, "--out", out)
    assert Path("float.tflite").read_bytes() == original and not Path("q.tflite").exists()


def test_a_noisy_layer_that_does_no_harm_is_not_blamed():
    """The second mean is of centred values, so it is all noise."""
    text = """(float[4,16] x) => (float[4,16] y) {
        mean = ReduceMean(x, last)
        centred = Sub(x, mean)
        again = ReduceMean(centred, last)
        y = Sub(centred, again)
    }"""
    model = onnx_model(text, last=[1]).SerializeToString()
    _save_samples(model)
    api.quantize(model, "x.npy", "q.tflite")
    found = api.evaluate("q.tflite", "x.npy", against=model).against
    assert min(layer.snr_db for layer in found.operators) < 12 and found.signal_lost_at is None


def test_a_range_holds_zero_and_leaves_out_masks():
    assert range_of(np.array([1, 2.55, -1e9])) == (0, 2.55)
    scale = for_range((-0.55, 2), "int8")
    assert scale.scales == pytest.approx((0.01,)) and scale.zero_points == (-73,)


def test_a_large_bias_beside_tiny_weights_does_not_overflow():
    data = Tensor("x", (1, 2), "int8", Quantization((0.01,), (0,)))
    tiny, large = np.full((1, 2), 1e-9, "f"), np.array([5], "f")
    _, bias = weights_and_bias(constant("w", tiny), constant("b", large), data, 0)
    assert bias.data[0] * bias.scale == pytest.approx(5)
