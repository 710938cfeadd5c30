"""The search's own arithmetic: its layers in NumPy, and the rewrites that must change nothing."""

import numpy as np
import pytest

from microtune.frontend.checking import checked
from microtune.frontend.load import read_model
from microtune.model.convolution import Convolution
from microtune.quantizer.batches import Batches
from microtune.quantizer.biases import corrected_biases
from microtune.quantizer.calibration import calibrated
from microtune.quantizer.conversion import converted
from microtune.quantizer.equalising import equalised
from microtune.quantizer.extents import Extent
from microtune.quantizer.portable.restating import portable
from microtune.quantizer.recipe import Recipe
from microtune.quantizer.simulation import Simulator
from microtune.quantizer.standardising import standardised
from microtune.samples.reader import open_samples
from microtune.verify.reference import reference_outputs
from tests.support.onnx_models import onnx_model

_TEXT = """(float[1,4,9,8] x) => (float[1,3] y) {
    a = Conv<dilations=[2,1], strides=[1,2]>(x, w)  b = Relu(a)
    c = Conv<group=2, pads=[1,1,1,1]>(b, g)  d = Clip(c, zero, six)
    e = GlobalAveragePool(d)  f = Flatten(e)  y = Gemm(f, v, offset)
}"""


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("samples") / "x.npy"
    gains = np.float32([0.1, 1, 0.3, 3, 1, 0.5]).reshape(6, 1, 1, 1)
    model = onnx_model(
        _TEXT,
        w=rng.uniform(-0.5, 0.5, (6, 4, 3, 3)).astype("f") * gains,
        **{"g": (8, 3, 3, 3), "v": (8, 3), "offset": np.float32([0, 50, 0])},
        **{"zero": np.float32(0), "six": np.float32(6)},
    )
    imported = read_model(model.SerializeToString())
    graph = portable(checked(imported), imported, "int8")
    np.save(
        path, (rng.random((30, 4, 9, 8)) * np.reshape([1, 0.1, 3, 1], (4, 1, 1)) + 1).astype("f")
    )
    batches = Batches(open_samples(path, graph.inputs), graph, lambda done, total: None)
    with Simulator() as simulator:
        yield graph, batches, simulator, calibrated(graph, batches, simulator)


def test_the_simulation_and_the_rewrites_keep_the_function(bench):
    graph, batches, simulator, calibration = bench
    expected = [run[0] for run in reference_outputs(checked(graph), list(batches.samples))]
    for model in (graph, *(step(graph, calibration.whole) for step in (equalised, standardised))):
        ((_, (found,)),) = simulator.run(model, batches, model.outputs)
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-4)


def test_a_range_has_room_only_where_new_data_would_be_clipped():
    rng = np.random.default_rng(0)
    pixels = Extent.of(rng.integers(0, 256, (100, 64)).astype("f"))
    large = Extent.of(rng.normal(size=(100, 4000)))
    assert (pixels.likely_range, large.likely_range) == (pixels.range, large.range)
    few, new = Extent.of(rng.lognormal(size=(100, 1))), rng.lognormal(size=100_000)
    clipped = [np.mean(new > high) for _, high in (few.range, few.likely_range)]
    assert clipped[1] < clipped[0] / 3


def test_held_out_samples_set_no_range(bench):
    graph, batches, _, calibration = bench
    (batch,), (x,) = batches, graph.inputs
    assert batch.is_held_out.sum() == 6
    assert (calibration.fitted[x].high == batch.inputs[0][~batch.is_held_out].max(0)).all()
    assert (calibration.whole[x].high == batch.inputs[0].max(0)).all()


def test_corrected_biases_take_the_drift_out_of_a_layer(bench):
    graph, batches, simulator, calibration = bench
    layer = next(node for node in graph.nodes if Convolution.matching(node, "float32"))
    ((_, (expected,)),) = simulator.run(graph, batches, [layer.output])
    drifts = []
    for biases in ({}, corrected_biases(graph, calibration.whole)):
        conversion = converted(Recipe(graph, "int16", calibration.whole, biases=biases))
        new = next(new for new, old in conversion.sources.items() if old is layer)
        ((_, (found,)),) = simulator.run(conversion, batches, [new.output])
        drifts.append(np.abs((found - expected).reshape(-1, 6).mean(0)).max())
    assert drifts[1] < drifts[0] / 3
