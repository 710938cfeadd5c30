"""`evaluate`, on models whose right scores can be worked out by hand."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import microtune as api
from microtune.accuracy.answers import Answers, Classifier
from microtune.accuracy.scores import Score
from microtune.errors import InputError
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Quantization, Tensor, constant
from microtune.samples.labels import Labels
from tests.support import layers
from tests.support.cli import microtune, microtune_json, refusal
from tests.support.devices import NUCLEO

# The largest value is at 0, 1, 2, 2 and 1.
SCORES = np.array([[9, 1, 2], [1, 8, 2], [1, 2, 7], [3, 1, 6], [2, 5, 4]], "float32") / 10


def _chain(*scales):
    """Doubles its input, then adds it to itself. With scales, in int8."""
    data, doubled, result = (
        Tensor(name, (1, 3), "int8", Quantization((scales[i],), (0,)))
        if scales
        else Tensor(name, (1, 3), "float32")
        for i, name in enumerate(("x", f"doubled{len(scales)}", f"sum{len(scales)}"))
    )
    weights = constant("weights", 2 * np.eye(3, dtype="float32"))
    if scales:
        weights = constant("weights", 2 * np.eye(3, dtype="int8"), Quantization((1,), (0,)))
    dense = Node("FULLY_CONNECTED", (data, weights, None), (doubled,))
    return to_tflite(Graph((data,), (result,), (dense, Node("ADD", (doubled,) * 2, (result,)))))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", SCORES)
    Path("y.txt").write_text("ant\nbee\ncat\nbee\nbee\n")
    Path("float.tflite").write_bytes(_chain())


def test_accuracy_and_confusion_on_a_board(files):
    Path("good.tflite").write_bytes(_chain(0.01, 0.02, 0.04))
    evaluate = ("evaluate", "good.tflite", "--inputs", "x.npy", "--labels", "y.txt")
    found = microtune_json(*evaluate, "--board", NUCLEO, "--against", "float.tflite")
    assert (found["samples"], found["accuracy"], found["measured_on"]) == (5, 0.8, "emulator")
    assert found["classes"] == ["ant", "bee", "cat"]
    assert found["confusion"] == [[1, 0, 0], [0, 2, 1], [0, 0, 1]]
    other = found["against"]
    assert (other["accuracy"], other["agreement"], other["signal_lost_at"]) == (0.8, 1, None)
    assert [layer["name"] for layer in other["operators"]] == ["0 FULLY_CONNECTED", "1 ADD"]
    assert "has 3 classes" in refusal(*evaluate, "--classes", "ant,bee")


@pytest.mark.parametrize(
    ("scales", "words"),
    [
        ((0.01, 2, 0.04), "lost at 0 FULLY_CONNECTED. These samples span only 2 of"),
        ((0.01, 0.02, 0.004), "lost at 1 ADD. Its range cuts off 73%"),
    ],
)
def test_the_layer_that_loses_the_signal_is_named(files, scales, words):
    Path("bad.tflite").write_bytes(_chain(*scales))
    said = microtune("evaluate", "bad.tflite", "--inputs", "x.npy", "--against", "float.tflite")
    assert words in " ".join(said.stdout.split()) and "says nothing of accuracy" in said.stdout
    assert "5/5 samples" in said.stderr


def _pair(shape, *steps):
    """An int8 model and its float original. A step is a kind, constants, and its output's range."""

    def model(is_int8):
        def stored(tensor, high):
            scale = Quantization((high / 127,), (0,))
            if not is_int8 or high is None:
                return tensor
            if tensor.data is None:
                return replace(tensor, dtype="int8", quantization=scale)
            return constant(tensor.name, np.rint(tensor.data * 127 / high).astype("int8"), scale)

        last = data = stored(Tensor("x", shape, "float32"), steps[0])
        nodes = []
        for number, (kind, values, high) in enumerate(steps[1:]):
            values = np.array(values, "float32")
            operand = stored(constant("c", values), np.abs(values).max())
            width = len(values) if kind == "FULLY_CONNECTED" else last.shape[1]
            output = stored(Tensor(f"t{number}", (1, width), "float32"), high)
            nodes.append(Node(kind, (last, operand), (output,)))
            last = output
        return to_tflite(Graph((data,), (last,), tuple(nodes)))

    return model(True), model(False)


def _against(tmp_path, x, *steps):
    np.save(path := tmp_path / "x.npy", x.astype("float32"))
    ours, theirs = _pair((1, x.shape[1]), *steps)
    found = api.evaluate(ours, path, against=theirs)
    return found.against, " ".join(found.notes)


def test_a_layer_whose_noise_the_next_averages_away_is_not_blamed(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.uniform(-0.7, 0.7, (40, 1)) + rng.uniform(-0.3, 0.3, (40, 64))
    mean = ("FULLY_CONNECTED", np.full((1, 64), 1 / 64), 1)
    other, notes = _against(tmp_path, x, 1, ("MUL", [1], 70), mean, ("ADD", [300], 301))
    assert [layer.snr_db < 12 for layer in other.operators] == [True, False, True]
    assert other.difference.snr_db > 40 and other.is_lost  # Its mean would hide the loss.
    assert other.signal_lost_at == "2 ADD"
    # It was calibrated on these very samples, so that is not the advice.
    assert "--keep 2=int16" in notes and "Quantise again" not in notes


def test_a_small_channel_is_lost_beside_a_large_one(tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (40, 3)) * [100, 0.1, 100]
    other, notes = _against(tmp_path, x, 100, ("MUL", [1], 100))
    assert (other.weakest_channel, other.is_lost, other.inputs[0].lost_channels) == (1, True, [1])
    assert "lost at input x. Its range fits these samples, and int8 is too coarse" in notes


def test_a_range_that_one_of_these_samples_set_is_not_called_too_wide(tmp_path):
    """It is not among the hundred that the layers are compared on."""
    x = np.random.default_rng(0).uniform(-1, 1, (200, 2))
    x[151] = 999
    other, notes = _against(tmp_path, x, 999, ("MUL", [1], 999))
    assert other.signal_lost_at == "input x" and "Quantise again" not in notes


def _running_sum(high=None):
    """y = x + h, and h_next = y. In int8 up to `high`, if that is given."""
    dtype, scale = ("int8", Quantization((high / 127,), (0,))) if high else ("float32", None)
    x, h, y, h_next = (Tensor(name, (1, 2), dtype, scale) for name in ("x", "h", "y", "h_next"))
    nodes = Node("ADD", (x, h), (y,)), Node("RESHAPE", (y, layers.constant([1, 2])), (h_next,))
    return to_tflite(Graph((x, h), (y, h_next), nodes))


def test_state_is_fed_back_in_both_models(tmp_path):
    state, x = {"h_next": "h"}, np.random.default_rng(0).uniform(0, 1, (30, 2)).astype("float32")
    np.save(inputs := tmp_path / "x.npy", x)
    np.save(sums := tmp_path / "sums.npy", x.cumsum(0))
    found = api.evaluate(_running_sum(2), inputs, sums, against=_running_sum(), state=state)
    assert found.against.error.largest < 1e-5 and found.against.is_lost
    assert "lost at 0 ADD. Its range cuts off" in found.notes[-1] and "--state" in found.notes[-1]

    inside = to_tflite(api.load_model(_running_sum(20), state=state))
    assert api.evaluate(inside, inputs, against=_running_sum(), state=state).against.is_sound
    with pytest.raises(InputError, match="Name the other's with --state"):
        api.evaluate(inside, inputs, against=_running_sum())
    with pytest.raises(InputError, match="no input 'g'"):
        api.evaluate(inside, inputs, against=_running_sum(), state={"h_next": "g"})


def test_samples_of_a_state_that_is_always_zero_are_refused(tmp_path):
    np.savez(path := tmp_path / "x.npz", x=SCORES[:, :2], h=np.zeros((5, 2), "float32"))
    with pytest.raises(InputError, match="--state h_next=h"):
        api.evaluate(_running_sum(), path)


def test_an_input_scale_that_is_far_too_wide_shows_without_another_model(files):
    (note,) = api.evaluate(_chain(1, 2, 4), "x.npy", "y.txt", classes=["ant", "bee", "cat"]).notes
    assert "only 2 stored values of input 'x'" in note


def test_state_is_reset_unless_it_is_kept(tmp_path):
    """The model gives back the input before, and starts at 0."""
    data, output = (Tensor(name, (1,), "float32") for name in "xy")
    state = Tensor("state", (1,), "float32", data=np.zeros(1, "float32"), is_state=True)
    nodes = Node("READ_VARIABLE", (state,), (output,)), Node("ASSIGN_VARIABLE", (data,), (state,))
    model = to_tflite(Graph((data,), (output,), nodes))
    (path := tmp_path / "stream.csv").write_text("x,target\n3,0\n4,3\n5,4\n")
    assert api.evaluate(model, path, keep_state=True).error.largest == 0
    error = api.evaluate(model, path).error
    assert (error.mean_absolute, error.largest) == (7 / 3, 4)
    assert error.root_mean_square == pytest.approx((25 / 3) ** 0.5)


def _score(kind, results, labels, classes=(), dtype="float32"):
    shape = np.shape(results)[1:]
    graph = layers.single(kind, (Tensor("x", shape, "float32"),), Tensor("y", shape, dtype))
    classifier = Classifier(graph, graph.outputs[0])
    given = Labels(Path("y"), lambda: map(np.ravel, labels))
    score = Score(classifier, answers := Answers(given, classifier, classes))
    for result, answer in zip(results, answers, strict=True):
        score.add(np.array(result), answer)
    return score


@pytest.mark.parametrize(
    ("kind", "shape", "names_classes"),
    [("NEG", (1, 3), True), ("SOFTMAX", (1, 4, 3), True), ("NEG", (1, 4, 3), False)],
)
def test_without_labels_a_signal_is_not_taken_for_classes(kind, shape, names_classes):
    graph = layers.single(kind, (Tensor("x", shape, "float32"),), Tensor("y", shape, "float32"))
    assert Score(Classifier(graph, graph.outputs[0]), None).names_classes == names_classes


def test_what_labels_mean_to_an_output():
    assert _score("SOFTMAX", SCORES, np.eye(3)[[0, 1, 2, 1, 1]]).accuracy == 0.8
    assert _score("SOFTMAX", SCORES, list("cbaab"), classes=list("cba")).accuracy == 1
    assert _score("SOFTMAX", [SCORES], [[0, 1, 2, 0, 0]]).accuracy == 0.6  # One for each step.
    assert _score("LOGISTIC", [[0.4], [0.6]], [0, 0]).matrix == [[1, 1], [0, 0]]
    assert _score("NEG", [[0.4], [-0.6]], [1, 0]).accuracy == 1
    assert _score("ARG_MAX", [[2], [1]], [2, 0], dtype="int32").accuracy == 0.5
    regression = _score("NEG", SCORES, SCORES + 0.5)
    assert regression.accuracy is None and regression.error.largest == pytest.approx(0.5)
    for labels, message in (
        ([1, 2, 3, 3, 2], "label 3, and the classes are 0 to 2"),
        (SCORES[:, :2], "2 values for each sample"),
        ([0, 1, np.nan, 1, 1], "NaN"),
    ):
        with pytest.raises(api.InputError, match=message):
            _score("SOFTMAX", SCORES, labels)
