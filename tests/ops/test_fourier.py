"""Fourier transforms and filter banks, from each format to the device, held to NumPy's."""

import numpy as np
import pytest

import microtune
from microtune.boards.catalog import load_board
from microtune.errors import ModelError
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner
from microtune.rewrites.pipeline import rewrite
from microtune.verify.cases import References
from microtune.verify.interpreter import LITERT
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.onnx_models import onnx_model
from tests.support.oracle import oracle_outputs, random_samples


def _file(text, **weights):
    return onnx_model(text, **weights).SerializeToString()


def _pairs(values):
    return np.stack([values.real, values.imag], -1).astype("float32")


def _kinds(graph):
    return [node.kind for node in graph.nodes if node.kind != "RESHAPE"]


def _assert_gives(graph, function):
    """As it was read, and after the rewrites."""
    samples = random_samples(graph, 2)
    expected = [[np.float32(each) for each in function(*sample)] for sample in samples]
    for form in (graph, rewrite(graph)):
        assert_same(reference_outputs(form, samples), expected)


def _frames(signal, size, step):
    return np.lib.stride_tricks.sliding_window_view(signal, size, -1)[..., ::step, :]


def _filter_bank(bins, count):
    """Triangles that widen, a row for each."""
    edges = np.geomspace(1, bins - 1, count + 2)
    rows = [np.interp(np.arange(bins), edges[i : i + 3], [0, 1, 0]) for i in range(count)]
    return np.array(rows, "float32")


def test_real_transforms_of_every_radix_cut_and_padded():
    lengths = 16, 18, 50, 60, 64, 400, 14, 33  # The last two have no FFT.
    results = ", ".join(f"float[] y{n}" for n in lengths)
    lines = "\n".join(f"y{n} = DFT<onesided=1>(x, n{n})" for n in lengths)
    text = f"(float[2,53,1] x) => ({results}) {{ {lines} }}"
    graph = microtune.load_model(_file(text, **{f"n{n}": n for n in lengths}))
    assert _kinds(rewrite(graph)).count("SPECTRUM") == len(lengths) - 2
    _assert_gives(graph, lambda x: [_pairs(np.fft.rfft(x[..., 0], n)) for n in lengths])


def test_whole_complex_and_inverse_transforms():
    text = """(float[2,24,3,1] x, float[20,2] z)
      => (float[] whole, float[] complex, float[] back, float[] real, float[] longer) {
        whole = DFT(x, "", one)
        complex = DFT(z)
        back = DFT<inverse=1>(z)
        real = DFT<inverse=1, onesided=1>(z, short)
        longer = DFT<inverse=1, onesided=1>(z, long)
    }"""
    graph = microtune.load_model(_file(text, one=1, short=32, long=48))
    assert "FULLY_CONNECTED" not in _kinds(graph)

    def expected(x, z):
        z = z[:, 0] + 1j * z[:, 1]
        spectra = np.fft.fft(x[..., 0], axis=1), np.fft.fft(z), np.fft.ifft(z)
        return [*map(_pairs, spectra), np.fft.irfft(z, 32), np.fft.irfft(z, 48)]

    _assert_gives(graph, expected)


@pytest.mark.parametrize(("size", "step"), [(40, 7), (32, 12)])
def test_short_time_transforms_of_a_batch(size, step):
    text = """(float[2,101,1] x) => (float[] spectra, float[] sizes) {
        spectra = STFT(x, step, window)
        plain = STFT(x, step, "", size)
        sizes = ReduceL2<keepdims=0>(plain, last)
    }"""
    window = np.hamming(size).astype("float32")
    graph = microtune.load_model(_file(text, step=step, size=size, window=window, last=[-1]))
    assert not {"GATHER", "MUL", "SUM", "SQRT"} & {*_kinds(rewrite(graph))}

    def expected(x):
        frames = _frames(x[..., 0], size, step)
        return _pairs(np.fft.rfft(frames * window)), abs(np.fft.rfft(frames))

    _assert_gives(graph, expected)


_SIZE, _STEP, _SAMPLES = 80, 32, 304
_WINDOW, _BANK = np.hanning(_SIZE).astype("float32"), _filter_bank(_SIZE // 2 + 1, 12)
_LOG_MEL = f"""(float[1,{_SAMPLES}] x) => (float[] y) {{
    spectra = STFT(x, step, window)
    turned = Transpose<perm=[0,2,1,3]>(spectra)
    sizes = ReduceL2<keepdims=0>(turned, last)
    power = Pow(sizes, two)
    mel = MatMul(bank, power)
    raised = Add(mel, floor)
    logs = Log(raised)
    y = Conv(logs, filters)
}}"""


def _log_mel():
    """As PyTorch exports it."""
    numbers = {"two": np.float32(2), "floor": np.float32(1e-3), "last": [-1], "step": _STEP}
    return _file(_LOG_MEL, window=_WINDOW, bank=_BANK, filters=(4, 12, 3), **numbers)


def _windows_of(hops, samples=_SAMPLES):
    signal = np.concatenate([np.zeros((1, samples), "float32"), *(hop for (hop,) in hops)], 1)
    return [[window[None]] for window in _frames(signal[0], samples, hops[0][0].size)[1:]]


@pytest.mark.parametrize("hop", [_STEP, pytest.param(48, marks=pytest.mark.slow)])
def test_a_hop_transforms_only_its_new_frames(hop):
    graph = microtune.load_model(_log_mel(), stream=hop)
    streamed, hops = rewrite(graph), random_samples(graph, 14)
    (spectrum,) = (node for node in streamed.nodes if node.kind == "SPECTRUM")
    assert spectrum.output.shape[1] == {_STEP: 1, 48: 3}[hop]
    whole = reference_outputs(microtune.load_model(_log_mel()), _windows_of(hops))
    assert_same(reference_outputs(streamed, hops), whole)


@pytest.mark.parametrize(
    "board",
    [NUCLEO, *(pytest.param(x, marks=pytest.mark.slow) for x in ("cortex-m0plus", "rv32imc"))],
)
def test_magnitudes_and_a_filter_bank_on_a_device(board):
    text = """(float[3,80,1] x) => (float[] y) {
        spectra = DFT<onesided=1>(x)
        sizes = ReduceL2<keepdims=0>(spectra, last)
        mel = Gemm<transB=1>(sizes, bank, bias)
        y = Relu(mel)
    }"""
    bank, bias = _BANK * (np.arange(12) != 4)[:, None], np.linspace(-9, 9, 12, dtype="float32")
    graph = microtune.load_model(_file(text, bank=bank, bias=bias, last=[-1]))
    build = Planner(graph, load_board(board), "net").plan(Limits()).first_guess
    assert "banded_dense" in {config.schedule for config in build.configs.values()}
    library = build.library
    samples = random_samples(graph, 2)
    mels = (abs(np.fft.rfft(x[..., 0])) @ bank.T + bias for (x,) in samples)
    with loader_for(board) as loader:
        results = device_outputs(loader, library, samples)
    assert_same(results, [[np.float32(mel.clip(0))] for mel in mels])


@pytest.mark.slow
def test_quantising_keeps_the_front_end_in_float_for_tflite_micro(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "net.tflite"
    sounds = rng.normal(size=(30, _SAMPLES)) * 10 ** rng.uniform(-3, 0, (30, 1))
    np.save(tmp_path / "x.npy", sounds.astype("float32"))
    report = microtune.quantize(_log_mel(), tmp_path / "x.npy", path)
    assert report.outputs[0].written.is_sound and "widened" not in report.mends
    graph = microtune.load_model(path, stream=_STEP)
    assert "SQRT" not in _kinds(graph)
    layers = {n.kind: n.output.dtype for n in rewrite(graph).nodes}
    assert (layers["FULLY_CONNECTED"], layers["CONV_2D"]) == ("float32", "int8")
    hops = random_samples(graph, 14)
    expected = oracle_outputs(path.read_bytes(), _windows_of(hops))
    assert_same(reference_outputs(rewrite(graph), hops), expected)


def _rfft2d(lengths, *readers):
    """As tf.signal writes it, with a reshape of the complex numbers."""
    data, shape = Tensor("x", (2, 3, 20), "float32"), (2, lengths[0], lengths[1] // 2 + 1)
    spectra = Tensor("spectra", shape, "complex64")
    flat = Tensor("flat", (2, spectra.size // 2), "complex64")
    outputs = [Tensor(kind, flat.shape, "float32") for kind in readers]
    nodes = [
        Node("RFFT2D", (data, layers.constant(lengths)), (spectra,)),
        Node("RESHAPE", (spectra, layers.constant([2, -1])), (flat,)),
        *(Node(output.name, (flat,), (output,)) for output in outputs),
    ]
    return to_tflite(Graph((data,), tuple(outputs or [flat]), tuple(nodes)))


@pytest.mark.parametrize("lengths", [(1, 32), pytest.param((16, 16), marks=pytest.mark.slow)])
def test_tflites_transform_and_its_readers(lengths):
    graph = microtune.load_model(_rfft2d(lengths, "COMPLEX_ABS", "REAL", "IMAG"))
    _assert_gives(graph, lambda x: [f(np.fft.rfft2(x, lengths)) for f in (abs, np.real, np.imag)])
    if LITERT.is_installed() and lengths[0] == 16:
        assert References(graph).held_to.startswith(LITERT.name)


def test_tf_signals_padded_frames_are_streamed():
    def floats(*shape):
        return Tensor("floats", shape, "float32")

    shapes = (1, 96), (1, 12, 8), (1, 5, 3, 8), (1, 5, 24), (1, 5, 24), (1, 5, 32), (1, 5, 1, 32)
    chain = [*(floats(*shape) for shape in shapes), Tensor("z", (1, 5, 1, 17), "complex64")]
    chain += [floats(1, 5, 1, 17), floats(1, 5, 1, 17)]
    window, ints = np.hanning(24), layers.constant
    steps = [
        ("RESHAPE", [ints(shapes[1])], {}),
        ("GATHER", [ints(np.add.outer(2 * np.arange(5), np.arange(3)))], {"axis": 1}),
        ("RESHAPE", [ints(shapes[3])], {}),
        ("MUL", [layers.constant(window, "float32")], {}),
        ("PAD", [ints([[0, 0], [0, 0], [0, 8]])], {}),
        ("RESHAPE", [ints(shapes[6])], {}),
        ("RFFT2D", [ints([1, 32])], {}),
        ("COMPLEX_ABS", [], {}),
        ("MUL", chain[-2:-1], {}),
    ]
    nodes = (Node(k, (chain[i], *x), (chain[i + 1],), o) for i, (k, x, o) in enumerate(steps))
    model = to_tflite(Graph((chain[0],), (chain[-1],), tuple(nodes)))
    assert _kinds(rewrite(microtune.load_model(model))) == ["SPECTRUM"]
    graph = microtune.load_model(model, stream=16)
    streamed, hops = rewrite(graph), random_samples(graph, 8)
    assert streamed.stream.work == 1 / 5
    spectra = (np.fft.rfft(_frames(x, 24, 16) * window, 32) for (x,) in _windows_of(hops, 96))
    assert_same(reference_outputs(streamed, hops), [[np.float32(abs(z) ** 2)] for z in spectra])


@pytest.mark.parametrize(("readers", "said"), [((), "unsupported type"), (["CAST"], "COMPLEX64")])
def test_other_uses_of_complex_numbers_are_refused(readers, said):
    with pytest.raises(ModelError, match=said):
        microtune.load_model(_rfft2d((1, 32), *readers))
