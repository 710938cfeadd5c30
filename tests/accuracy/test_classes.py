"""Which class a label stands for, and labels that are shifted by one."""

import numpy as np
import pytest

from microtune.accuracy.answers import Answers, Classifier
from microtune.accuracy.scores import Score
from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.labels import Labels, open_labels
from microtune.samples.reader import open_samples
from microtune.samples.source import InputOptions
from tests.support import layers


def _classifier(count):
    graph = layers.single(
        "NEG", (Tensor("x", (count,), "float32"),), Tensor("y", (count,), "float32")
    )
    return Classifier(graph, graph.outputs[0])


def _score_of_folders(root, names, classes=()):
    """Each folder has one sample, whose scores choose the folder's place in `names`."""
    for name, scores in zip(names, np.eye(len(names)), strict=True):
        (root / name).mkdir(exist_ok=True)
        np.save(root / name / "a.npy", scores)
    classifier = _classifier(len(names))
    samples = open_samples(root, [classifier.output])
    answers = Answers(open_labels(None, samples, InputOptions()), classifier, classes)
    score = Score(classifier, answers)
    for (sample,), answer in zip(samples, answers, strict=True):
        score.add(sample, answer)
    return score.accuracy


@pytest.mark.parametrize(("name", "start"), [("{}", 0), ("{}", 1), ("class{}", 0), ("{}_x", 1)])
def test_numbered_folders_that_sort_in_two_ways(tmp_path, name, start):
    names = [name.format(start + number) for number in range(12)]
    with pytest.raises(InputError, match=f"--classes {','.join(sorted(names))} as Keras"):
        _score_of_folders(tmp_path, names)
    for order in (names, sorted(names)):
        assert _score_of_folders(tmp_path, order, order) == 1


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ([f"{number:02}" for number in range(12)], ()),
        (["0", "1", "2"], ()),
        (["0", "1", "2"], ["ant", "bee", "cat"]),
        (["03", "01", "02"], ["03", "01", "02"]),
        (["01", "02", "other"], ()),
    ],
)
def test_numbered_folders_that_sort_in_one_way(tmp_path, names, classes):
    assert _score_of_folders(tmp_path, names, classes) == 1


TRUE = np.random.default_rng(0).integers(0, 5, 40)


def _shifts(labels):
    classifier = _classifier(6)
    answers = Answers(Labels("y", lambda: labels[:, None]), classifier, ())
    score = Score(classifier, answers)
    for scores, answer in zip(np.eye(6)[TRUE], answers, strict=True):
        score.add(scores, answer)
    return " ".join(score.shifts())


def test_labels_shifted_by_one():
    assert "100% of the answers are the label less 1" in _shifts(TRUE + 1)
    assert "100% of the answers are the next sample's" in _shifts(np.roll(TRUE, 1))
    assert "100% of the answers are the previous sample's" in _shifts(np.roll(TRUE, -1))
    assert _shifts(TRUE) == _shifts(TRUE[::-1]) == ""
    with pytest.raises(InputError, match="shifted by one"):
        _shifts(TRUE + 2)
