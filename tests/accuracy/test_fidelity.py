"""Judging an output: nothing hides a lost channel, and a classifier goes by its answers."""

import numpy as np
import pytest

from microtune.accuracy.channels import channel_axes
from microtune.accuracy.fidelity import Fidelity
from microtune.model.graph import Graph, Node, Tensor, constant


def _graph(shape, kind="RELU"):
    x, y = Tensor("x", shape, "float32"), Tensor("y", shape, "float32")
    return Graph((x,), (y,), (Node(kind, (x,), (y,)),))


def _verdict(values, expected, kind="RELU", step=0.0):
    graph = _graph((1, *expected.shape[1:]), kind)
    fidelity = Fidelity(graph, graph.outputs[0], step)
    for pair in zip(values, expected, strict=True):
        fidelity.add(*pair)
    return fidelity.verdict()


def _normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(("snr_db", "is_sound", "is_lost"), [(19, 1, 0), (17, 0, 0), (5, 0, 1)])
@pytest.mark.parametrize("hiding", ["nothing", "a mean", "a neighbour", "a wild sample"])
def test_nothing_hides_a_channel(hiding, snr_db, is_sound, is_lost):
    expected, noise = _normal(400, 3), _normal(400, 3, seed=1) * [0, 10 ** (-snr_db / 20), 0]
    expected[:, 0] += 100  # It always wins, so these are no classifier's scores.
    if hiding == "a mean":
        expected[:, 1] -= 1000
    elif hiding == "a neighbour":
        expected[:, 2] *= 1000
    elif hiding == "a wild sample":
        expected[0] *= 1000
    found = _verdict(expected + noise, expected)
    assert found.snr_db == pytest.approx(snr_db, abs=0.7) and found.channel == 1
    assert (found.is_sound, found.is_lost) == (is_sound, is_lost)


def test_a_classifier_goes_by_its_answers():
    logits = 8 * np.eye(4)[np.arange(400) % 4] + _normal(400, 4)
    noisy = logits + 0.7 * _normal(400, 4, seed=1)
    found = _verdict(noisy, logits)
    assert found.snr_db < 15 and found.changed == 0 and found.is_sound
    assert _verdict(np.roll(logits, 1, axis=0), logits).is_lost
    quantities = 3.6 * _normal(400, 4)
    assert not _verdict(quantities + noisy - logits, quantities).is_sound


def test_a_quiet_score_is_sound_unless_its_steps_are_too_coarse_to_rise():
    scores = 0.002 + 0.0005 * _normal(50, 8, 3).clip(-3, 3)
    assert _verdict(0 * scores, scores, "LOGISTIC", step=1 / 256).is_sound
    assert _verdict(0 * scores, scores, "LOGISTIC", step=2.5).is_lost
    assert _verdict(0 * scores, scores).is_lost


def test_channels_are_followed_through_a_transpose():
    x, planes = Tensor("x", (1, 4, 4, 4), "float32"), Tensor("y", (1, 4, 4, 4), "float32")
    pixels, order = Tensor("p", x.shape, "float32"), constant("order", np.array([0, 3, 1, 2]))
    nodes = Node("CONV_2D", (x,), (pixels,)), Node("TRANSPOSE", (pixels, order), (planes,))
    graph = Graph((x,), (pixels, planes), nodes)
    assert [channel_axes(graph, output) for output in graph.outputs] == [[3], [1]]
