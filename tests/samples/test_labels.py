"""Labels, however they were saved, reach the right samples."""

import numpy as np
import pytest

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.labels import open_labels
from microtune.samples.reader import open_samples
from microtune.samples.source import InputOptions

INPUTS = [Tensor("x", (2,), "float32")]
THREE = np.ones((3, 2), "float32")


def _labels(inputs, labels=None, column=None):
    options = InputOptions(label_column=column)
    samples = open_samples(inputs, INPUTS, InputOptions() if labels else options)
    found = open_labels(labels, samples, options)
    return found and [label.item() for label in found]


@pytest.fixture
def from_text(tmp_path):
    def read(text, column=None):
        np.save(tmp_path / "x.npy", THREE)
        (tmp_path / "y.csv").write_text(text, "utf-8")
        return _labels(tmp_path / "x.npy", tmp_path / "y.csv", column)

    return read


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("2\n0\n2\n", None),
        ("2,0,2", None),
        ("\ufeffdigit\r\n2\r\n\r\n0\r\n2.0", None),
        ("My export\nid;Label\n7;2\n8;0\n9;2\n", None),
        (",0\n0,2\n1,0\n2,2\n", None),
        ("id,digit\n7,2\n8,0\n9,2\n", "digit"),
        ("7 2\n8 0\n9 2\n", "-1"),
    ],
)
def test_a_column_of_text(from_text, text, column):
    assert from_text(text, column) == [2, 0, 2]


def test_names_and_miscounts(from_text):
    assert from_text("animal\nsea lion\ncat\ncat\n") == ["sea lion", "cat", "cat"]
    assert from_text("id,label\n7,up\n8,class 2\n9,up\n") == ["up", "class 2", "up"]
    for text in ("1\n2\n", "1\n2\n3\n4\n", "cat\ndog\ncat\ndog\n"):
        with pytest.raises(InputError, match="labels, and there are 3 samples"):
            from_text(text)


def test_labels_beside_the_samples(tmp_path):
    np.savez(tmp_path / "set.npz", x_test=THREE, y_test=["b", "a", "b"])
    assert _labels(tmp_path / "set.npz", column="y_test") == ["b", "a", "b"]
    (tmp_path / "rows.csv").write_text("a,class,b\n1,up,2\n3,down,4\n")
    assert _labels(tmp_path / "rows.csv") == ["up", "down"]
    (tmp_path / "log.csv").write_text("v,label\n1,up\n2,up\n3,down\n4,down\n")
    assert _labels(tmp_path / "log.csv") == ["up", "down"]
    np.save(tmp_path / "x.npy", THREE)
    assert _labels(tmp_path / "x.npy") is None


def test_folders_and_file_names(tmp_path):
    for name, count in (("all/no/b.npy", 1), ("all/yes/a.npy", 2), ("all/yes/more/b.npy", 1)):
        (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "set" / name, THREE[:count])
    assert _labels(tmp_path / "set") == ["no", "yes", "yes", "yes"]
    (listing := tmp_path / "y.csv").write_text("file,y\nmore\\b.npy,3\na,2\nno/b.npy,1\n")
    assert _labels(tmp_path / "set", listing) == [1, 2, 2, 3]
    listing.write_text("a.npy,2\n")
    with pytest.raises(InputError, match=r"no label for .*b\.npy"):
        _labels(tmp_path / "set", listing)


ORDER = [3, 0, 11, 7, 1, 10, 2, 9, 4, 8, 6, 5]
CLASSES = [number % 5 for number in range(12)]


@pytest.fixture
def listed(tmp_path):
    """The labels of twelve samples, from a shuffled list. A file's name has its number."""

    def read(header, row, name="{}.npy", extra="", order=ORDER, inputs=None, **options):
        for number in range(12) if inputs is None else ():
            (path := tmp_path / "set" / name.format(number)).parent.mkdir(
                parents=True, exist_ok=True
            )
            np.save(path, THREE[0])
        rows = [row.format(id=i, label=CLASSES[i], row=at) for at, i in enumerate(order)]
        (tmp_path / "y.csv").write_text("\n".join([header, *rows, extra]), "utf-8")
        samples = open_samples(inputs or tmp_path / "set", INPUTS)
        return [x.item() for x in open_labels(tmp_path / "y.csv", samples, InputOptions(**options))]

    return read


@pytest.mark.parametrize(
    ("header", "row", "name"),
    [
        ("id,label", "{id},{label}", "{}.npy"),
        ("label,ImageId", "{label},{id}.0", "{:04}.npy"),
        ("id,digit", "{id:03},{label}", "{}.npy"),
        ("", "{id},{label}", "{}.npy"),
        ("number,digit", "{id},{label}", "img_{:03}.npy"),
        ("id,label", "img{id},{label}", "{}.npy"),
        (",id,label", "{row},{id},{label}", "{}.npy"),
        (",file,digit", "{row},{id}.npy,{label}", "{}.npy"),
        ("id,file,label", "{row},{id}.npy,{label}", "{}.npy"),
        ("file,label", "CAFE\u0301{id}.PNG,{label}", "caf\u00e9{}.npy"),
        ("path,label", "C:\\data\\set\\{id}.npy,{label}", "{}.npy"),
    ],
)
def test_ids_in_any_spelling(listed, header, row, name):
    assert listed(header, row, name) == CLASSES
    assert listed(header, row, name, row.format(id=7, label=2, row=12)) == CLASSES
    with pytest.raises(InputError, match="twice, with the labels 2 and 4"):
        listed(header, row, name, row.format(id=7, label=4, row=12))
    with pytest.raises(InputError, match="no label for"):
        listed(header, row, name, order=ORDER[1:])


def test_ids_that_are_unclear(listed, tmp_path):
    with pytest.raises(InputError, match="twice"):
        listed("id,label", "{id}.npy,{label}", extra="./set/7,4")
    with pytest.raises(InputError, match="--labels-by order"):
        listed("id,label", "10{id:02},{label}")
    assert listed("id,label", "{id},{label}", labels_by="order") == [CLASSES[i] for i in ORDER]
    with pytest.raises(InputError, match="could be"):
        listed("id,label", "{id},{label}", "more/{}.npy")


def test_ids_of_samples_in_one_file(listed, tmp_path):
    table, plain, archive = (tmp_path / name for name in ("x.csv", "x.npy", "x.npz"))
    table.write_text("a,b,id\n" + "".join(f"0.5,0.5,s{i}\n" for i in reversed(range(12))))
    np.save(plain, np.ones((12, 2)))
    np.savez(archive, x=np.ones((12, 2)), ids=np.arange(12)[::-1])
    assert listed("id,label", "s{id},{label}", inputs=table) == CLASSES[::-1]
    assert listed("id,label", "{id},{label}", inputs=archive) == CLASSES[::-1]
    assert listed("id,label", "{id},{label}", inputs=plain) == CLASSES
    # pandas keeps the index of rows that it shuffles, and the samples may be shuffled alike.
    assert listed(",label", "{id}0,{label}", inputs=plain) == [CLASSES[i] for i in ORDER]
    with pytest.raises(InputError, match=r"--labels-by order.*--labels-by id"):
        listed(",label", "{id},{label}", inputs=plain)
    assert listed(",label", "{id},{label}", inputs=plain, labels_by="id") == CLASSES
    np.savez(tmp_path / "y.npz", id=ORDER, y=[CLASSES[i] for i in ORDER])
    assert _labels(archive, tmp_path / "y.npz") == CLASSES[::-1]


def test_ids_are_never_taken_for_the_labels(listed):
    assert listed("id,class_id", "{id},{label}") == CLASSES
    assert listed("name,file", "c{label},{id}.npy") == [f"c{label}" for label in CLASSES]
    assert listed("0.npy,no", "{id}.npy,yes", order=range(1, 12))[0] == "no"
    for header, row, message in (("id,label", "{id},", "is empty"), ("id", "{id}", "not clear")):
        with pytest.raises(InputError, match=message):
            listed(header, row)
