"""ONNX's recurrent layers stay loops: as they are read, in the library, and through `quantize`."""

import numpy as np
import pytest

import microtune
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner, prepare
from microtune.verify.reference import reference_outputs, run_natively
from tests.support import needs
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.onnx_models import held_to_onnx_runtime, onnx_model
from tests.support.oracle import random_samples

SLOW = pytest.mark.slow
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
# What the model returns of `all`, which is [steps, batch, features] as PyTorch has it.
_ENDINGS = {
    "every step": "y = Identity(all)",
    "last step": "y = Gather(all, last)",
    "second step": "y = Gather(all, second)",
    "final state": "y = Identity(final)",
}


def stacked(layers, ending, steps=19, batch=1, units=4):
    """Each layer is a kind and a direction. The input has its channels before its steps."""
    lines, weights, depth = ["x0 = Transpose<perm=[2,0,1]>(x)"], {}, 8
    for n, (kind, direction) in enumerate(map(str.split, layers)):
        count, rows = 1 + (direction == "bidirectional"), _GATES[kind] * units
        lines += [
            f'y{n}, h{n} = {kind}<hidden_size={units}, direction="{direction}">'
            f"(x{n}, w{n}, r{n}, b{n})",
            f"t{n} = Transpose<perm=[0,2,1,3]>(y{n})",
            f"x{n + 1} = Reshape(t{n}, flat)",
        ]
        weights |= {f"w{n}": (count, rows, depth), f"r{n}": (count, rows, units)}
        weights[f"b{n}"], depth = (count, 2 * rows), count * units
    lines += [f"all = Identity(x{n + 1})", f"final = Identity(h{n})", _ENDINGS[ending]]
    text = f"(float[{batch},8,{steps}] x) => (float[] y) {{ {' '.join(lines)} }}"
    return onnx_model(text, flat=[0, 0, -1], last=np.int64(-1), second=np.int64(1), **weights)


def _count(graph, kind):
    return sum(node.kind == kind for node in graph.all_nodes)


def _library(model, board=NUCLEO, limits=None):
    graph = microtune.load_model(model.SerializeToString())
    return prepare(graph, microtune.load_board(board), limits).first_guess.library


@pytest.mark.parametrize(
    ("layers", "ending", "batch", "loops", "histories"),
    [
        (["GRU forward", "LSTM forward"], "last step", 2, 1, 0),
        (["RNN reverse", "GRU reverse"], "every step", 1, 1, 1),
        pytest.param(["GRU bidirectional"], "last step", 2, 2, 0, marks=SLOW),
        pytest.param(["GRU forward", "RNN reverse"], "final state", 1, 2, 1, marks=SLOW),
        pytest.param(["LSTM bidirectional"] * 2, "final state", 3, 4, 2, marks=SLOW),
        pytest.param(["RNN forward"] * 3, "second step", 1, 1, 1, marks=SLOW),
    ],
)
def test_only_the_steps_that_are_read_are_kept(layers, ending, batch, loops, histories):
    graph = held_to_onnx_runtime(stacked(layers, ending, batch=batch))
    assert (_count(graph, "WHILE"), _count(graph, "DYNAMIC_UPDATE_SLICE")) == (loops, histories)
    library = prepare(graph, microtune.load_board("host")).first_guess.library
    assert any("blocks" in node.options for node in library.graph.nodes)
    samples = random_samples(graph, 2)
    assert_same(run_natively(library, samples), reference_outputs(graph, samples))


def test_a_layer_that_starts_from_the_final_state_of_the_one_before_has_its_own_loop():
    text = """(float[5,1,4] x) => (float[] y) {
        all, h = RNN<hidden_size=4>(x, w, r)
        steps = Squeeze(all, second)
        ignored, y = RNN<hidden_size=4>(steps, r, w, "", "", h)
    }"""
    graph = held_to_onnx_runtime(onnx_model(text, w=(1, 4, 4), r=(1, 4, 4), second=[1]))
    assert _count(graph, "WHILE") == 2


@pytest.mark.parametrize(
    ("layers", "ending"), [(["GRU forward"] * 2, "last step"), (["RNN forward"], "every step")]
)
def test_the_library_does_not_grow_with_the_steps(layers, ending):
    """Every step is written straight to the caller's buffer."""
    short, long = (_library(stacked(layers, ending, steps)) for steps in (64, 2000))
    assert long.ram_bytes == short.ram_bytes
    assert long.flash_bytes <= short.flash_bytes + 64


def test_blocks_give_way_to_a_limit():
    graph = microtune.load_model(stacked(["LSTM forward"], "final state").SerializeToString())
    planner = Planner(graph, microtune.load_board(NUCLEO), "model")
    fast, small = (
        plan.first_guess.library for plan in (planner.plan(Limits()), planner.smallest(Limits()))
    )
    assert ["blocks" in each.graph.nodes[0].options for each in (fast, small)] == [True, False]
    assert small.ram_bytes < fast.ram_bytes
    assert fast.plan.calls[0].setup, "the weights are copied to RAM before the loop"
    samples = random_samples(graph, 2)
    with loader_for(NUCLEO) as loader:
        assert_same(device_outputs(loader, fast, samples), reference_outputs(graph, samples))


@SLOW
def test_stacked_layers_take_turns_in_the_ram_for_weights():
    model = stacked(["LSTM forward"] * 2, "final state", units=24)
    graph, library = microtune.load_model(model.SerializeToString()), _library(model)
    (loop,) = (call for call in library.plan.calls if call.inner)
    assert sum(bool(each.call.setup) for each in loop.inner) == 2
    samples = random_samples(graph, 2)
    with loader_for(NUCLEO) as loader:
        assert_same(device_outputs(loader, library, samples), reference_outputs(graph, samples))


@pytest.mark.parametrize(
    ("layers", "ending", "options"),
    [
        (["GRU forward"], "every step", {}),
        pytest.param(["LSTM forward"] * 2, "last step", {"activations": "int16"}, marks=SLOW),
        pytest.param(["RNN bidirectional"] * 2, "last step", {}, marks=SLOW),
        pytest.param(["GRU forward"] * 2, "every step", {"keep": {"1": "float"}}, marks=SLOW),
    ],
)
def test_quantising_keeps_one_body(layers, ending, options, tmp_path):
    needs.package("tflite_micro")
    model, out = stacked(layers, ending).SerializeToString(), tmp_path / "q.tflite"
    np.save(tmp_path / "x.npy", np.random.default_rng(0).uniform(-1, 1, (40, 8, 19)).astype("f"))
    found = microtune.quantize(model, tmp_path / "x.npy", out, **options)
    assert found.checked_in_tflite_micro and found.differences[0].snr_db > 24
    before, after = map(microtune.load_model, (model, out))
    for kind in ("WHILE", "FULLY_CONNECTED", "DYNAMIC_UPDATE_SLICE"):
        assert _count(after, kind) == _count(before, kind)
    library = prepare(after, microtune.load_board("host")).first_guess.library
    samples = random_samples(after, 2)
    assert_same(run_natively(library, samples), reference_outputs(after, samples))
