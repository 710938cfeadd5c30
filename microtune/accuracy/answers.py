"""What an output says, and what the labels say that it should."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Classes, Graph, Tensor
from microtune.samples.labels import Labels
from microtune.samples.reader import natural_order
from microtune.samples.source import described, long_axes
from microtune.samples.table import as_number

_KEEPS_VALUES = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")


class Classifier:
    """How an output names a class: by its largest score, by a threshold, or by being the number."""

    def __init__(self, graph: Graph, output: Tensor, known: Classes = ()) -> None:
        """`known` are the model's own classes, which count if they fit this output."""
        producers = graph.producers()
        last = producers.get(output)
        while last and last.kind in _KEEPS_VALUES and last.inputs[0] in producers:
            last = producers[last.inputs[0]]
        self.output = output
        self.is_index = output.dtype != "float32" and not output.quantization
        self.is_probability = bool(last and last.kind == "LOGISTIC")
        self._is_softmax = bool(last and last.kind in ("SOFTMAX", "LOG_SOFTMAX"))
        self.scores = 1 if self.is_index else (long_axes(output.shape) or (1,))[-1]
        self.known = known if self.is_index or self.scores == len(known) else ()

    @property
    def classes(self) -> int | None:
        """None where the output is the class's number, and the model does not tell."""
        return len(self.known) or (None if self.is_index else max(self.scores, 2))

    @property
    def has_integer_classes(self) -> bool:
        return any(isinstance(each, int) for each in self.known[:1])

    @property
    def is_likely(self) -> bool:
        """Whether the output can name a class, where no labels tell what it is for."""
        is_one_row = self.output.size == self.scores > 1
        return is_one_row or self._is_softmax or self.is_probability or self.is_index

    def predict(self, real: np.ndarray) -> np.ndarray:
        """One class for each row of scores."""
        if self.is_index and self.has_integer_classes:
            return (real.reshape(-1, 1) == np.array(self.known)).argmax(1)
        if self.is_index:
            return real.ravel().astype(np.int64)
        if self.scores == 1:
            return (real.ravel() > (0.5 if self.is_probability else 0)).astype(np.int64)
        return real.reshape(-1, self.scores).argmax(1)


class Answers:
    """What the labels are to an output: classes, or the values that it should have."""

    def __init__(self, labels: Labels, classifier: Classifier, classes: Sequence[str]) -> None:
        self._labels, self._classifier = labels, classifier
        names, numbers, sizes, is_one_hot = set[str](), set[float](), set[int](), True
        output, most = classifier.output, classifier.classes or 2**16
        for label in labels:
            sizes.add(label.size)
            if label.dtype.kind == "U":
                names.update(label.tolist() if len(names) <= most else ())
                continue
            if not np.isfinite(label).all():
                raise InputError(f"{labels.origin} has a label that is NaN or infinite.")
            numbers.update(label.tolist() if len(numbers) <= most else ())
            is_one_hot &= label.size == output.size and _is_one_hot(label, classifier.scores)
        self._is_one_hot = is_one_hot and not names
        is_index = sizes == {output.size // classifier.scores}
        if not (is_index or (sizes == {output.size} and not names)):
            raise InputError(
                f"{labels.origin} has {max(sizes)} values for each sample, which does not fit the"
                f" output {described(output)}.",
                "Give a class, or all of the output's values. --label-column picks one column.",
            )
        are_classes = all(number in range(most) for number in numbers)
        is_binary = are_classes and (classifier.is_probability or len(numbers) == 2)
        is_choice = classifier.scores > 1 or classifier.is_index or is_binary or bool(names)
        self.are_classes = self._is_one_hot or (is_index and is_choice)
        self._lister = "--classes" if classes or not classifier.known else "the model"
        must_be_listed = classifier.has_integer_classes and not classes
        self.names = list(classes := classes or [*map(str, classifier.known)])
        # A label such as 07 has been read as a number, but may be the name of a class.
        self._spellings = {as_number(name): name for name in (*labels.folders, *classes)}
        if self.are_classes:
            are_listed = must_be_listed or numbers <= set(map(as_number, classes))
            are_listed &= not self._is_one_hot
            names |= {self._spelt(number) for number in numbers if names or are_listed}
            if not (names and classes):
                _require_one_order(labels, names or labels.folders)
            self._number_of = self._numbering(names, numbers, most)

    def _spelt(self, label: str | float) -> str:
        return label if isinstance(label, str) else self._spellings.get(label, f"{label:.15g}")

    def _numbering(self, names: set[str], numbers: set[float], most: int) -> dict[str, int]:
        origin, count = self._labels.origin, self._classifier.classes
        if names and not self.names:
            self.names = sorted(names)  # As Keras and torchvision number their folders.
        if self.names and len(self.names) != (count or len(self.names)):
            raise InputError(
                f"The model has {count} classes, and there are {len(self.names)} names:"
                f" {', '.join(self.names[:12])}.",
                "List all of them in the model's order, such as --classes cat,dog.",
            )
        if unknown := names - set(self.names):
            raise InputError(
                f"{origin} has the label {min(unknown)!r}, and {self._lister} does not.",
                f"The classes are {', '.join(self.names[:12])}{', ...' * (len(self.names) > 12)}."
                " --classes gives others, in the model's order.",
            )
        if not names and (wrong := [number for number in numbers if number not in range(most)]):
            shift = " The labels seem shifted by one." * (wrong == [most] and 0 not in numbers)
            raise InputError(
                f"{origin} has the label {max(wrong):g}, and the classes are 0 to {most - 1}."
                f"{shift}",
                "Number the classes from 0, or list the labels in the model's order, such as"
                " --classes 1,2,3.",
            )
        return {name: number for number, name in enumerate(self.names)} if names else {}

    def __iter__(self) -> Iterator[np.ndarray]:
        """For each sample, the numbers of the right classes, or the right values."""
        return map(self._expected, self._labels)

    def _expected(self, label: np.ndarray) -> np.ndarray:
        if not self.are_classes:
            return label
        if self._is_one_hot:
            return self._classifier.predict(label)
        if self._number_of:
            return np.array([self._number_of[self._spelt(name)] for name in label.tolist()])
        return label.astype(np.int64)


def _require_one_order(labels: Labels, names: Collection[str]) -> None:
    """Refuse class names that sort differently as text, as in Keras, and as numbers."""
    as_text = sorted(names)
    if as_text != (as_numbers := sorted(as_text, key=natural_order)):
        one, other = (",".join(x[:40]) + ",..." * (len(x) > 40) for x in (as_text, as_numbers))
        raise InputError(
            f"The classes in {labels.origin} are numbered, and their order as text differs from"
            " their order as numbers.",
            f"Give the model's order: --classes {one} as Keras and torchvision sort folders, or"
            f" --classes {other} as numbers.",
        )


def _is_one_hot(label: np.ndarray, scores: int) -> bool:
    rows = label.reshape(-1, scores)
    return scores > 1 and bool(((rows == 0) | (rows == 1)).all() and (rows.sum(1) == 1).all())
