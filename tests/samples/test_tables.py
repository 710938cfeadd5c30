"""A header of numbers is no sample, and a column of times or ids is no data."""

import numpy as np
import pytest

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.reader import read_samples
from microtune.samples.source import InputOptions

RANDOM = np.random.default_rng(0)
FLOATS, COUNTS = RANDOM.random((24, 16)).round(3), RANDOM.integers(3, 14, (24, 16))
WAVELENGTHS = 400 + 5 * np.arange(16)


@pytest.fixture
def read(tmp_path):
    """Saves the rows as CSV, and gives all the values that the inputs get."""

    def read(rows, *shapes, **options):
        (path := tmp_path / "a.csv").write_text("\n".join(",".join(map(str, x)) for x in rows))
        inputs = [Tensor(n, shape, "float32") for n, shape in zip("ab", shapes, strict=False)]
        samples = read_samples(path, inputs, InputOptions(**options))
        return np.concatenate([x.ravel() for sample in samples for x in sample]).tolist()

    return read


def flat(rows):
    return np.array(rows, "float32").ravel().tolist()


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (WAVELENGTHS, FLOATS),
        (WAVELENGTHS, FLOATS[:1]),
        (WAVELENGTHS[::-1], FLOATS),
        (WAVELENGTHS, RANDOM.integers(0, 1024, (24, 16))),
        (WAVELENGTHS, np.sort(FLOATS) * 80 + 400),
        (np.linspace(0, 1, 16).round(3), FLOATS),
        (np.geomspace(0.01, 1, 16).round(3), FLOATS),
        ([410, 435, 485], FLOATS[:, :3]),
        ([450, 550, 650], RANDOM.integers(0, 1024, (24, 3))),
        ([1, 2, 3], FLOATS[:, :3]),
        ([1, 2, 3], FLOATS[:2, :3] * 4),
        ([1, 2, 3], COUNTS[:, :3] - 3),
        ([0, 1, 2], COUNTS[:, :3] - 3),
        ([0, 1], FLOATS[:, :2]),
        ([0], FLOATS[:, :1] + 1000),
        (range(1, 17), np.sort(COUNTS)),
        ([400, 405, 405, *WAVELENGTHS[3:]], FLOATS),
        ([*WAVELENGTHS[:8]] * 2, FLOATS),
        ([10, 20, 30], (FLOATS[:, :3] * 100).round()),
        ([0.5, 1, 1.5, 2], FLOATS[:, :4] * 3),
        ([1, 2], (FLOATS[:, 4:6] * 1000).round()),
    ],
)
def test_a_first_row_that_could_be_a_header_is_asked_about(read, header, rows):
    table, shape = [header, *rows], (len(header),)
    with pytest.raises(InputError, match=r"(?s)Line 1 .*--first-row header or --first-row sample"):
        read(table, shape)
    assert read(table, shape, first_row="header") == flat(rows)
    assert read(table, shape, first_row="sample") == flat(table)


def test_a_header_that_can_be_nothing_else_is_skipped(read):
    assert read([range(16), *COUNTS], (16,)) == flat(COUNTS)
    for word in ("id", "", "Time (s)"):
        rows = [[word, *WAVELENGTHS], *([i, *row] for i, row in enumerate(FLOATS))]
        assert read(rows, (16,)) == flat(FLOATS)
    assert read([[*WAVELENGTHS, "label"], *([*row, 1] for row in FLOATS)], (16,)) == flat(FLOATS)
    joined = [WAVELENGTHS, *FLOATS[:9], WAVELENGTHS, *FLOATS[9:]]
    assert read(joined, (16,), first_row="header") == flat(FLOATS)
    assert read([[1, 2], [5, 0], [1, 2]], (2,), first_row="header") == [5, 0, 1, 2]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3]],
        [[1, 2, 3], [4, 5, 6]],
        [[1, 2, 3], [1.5, 2.5, 3.5]],
        [[1, 2, 3], [1, 3, 4], [2, 3, 5]],
        [[0.1, 0.2, 0.3], *FLOATS[:, :3]],
        [[4, 6, 8], *COUNTS[:, :3]],
        [[20, 50, 1013], *(FLOATS[:, :3] + np.array([20, 50, 1013]))],
        np.sort(FLOATS),
        np.cumsum(COUNTS, axis=1),
        np.arange(160).reshape(10, 16),
        [np.linspace(0, 1, 16), *(np.linspace(0, 1, 16) + FLOATS / 5)],
    ],
)
def test_a_first_sample_that_rises_like_the_others_is_kept(read, rows):
    assert read(rows, (len(rows[0]),)) == flat(rows)


def test_random_tables_are_not_asked_about(read):
    for seed in range(150):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(random.integers(2, 40), random.integers(2, 6))).round(3)
        assert read(rows, rows.shape[1:]) == flat(rows)


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize(
    "column",
    [
        1000 + 10 * np.arange(24),
        1.7e9 + np.cumsum(FLOATS[:, 9] + 0.01),
        np.arange(24)[::-1] / 100,
        RANDOM.permutation(24),
        [f"2024-05-01T10:00:{i:02}Z" for i in range(24)],
        [f"01/05/2024 10:{i:02}" for i in range(24)],
        [f"S{i // 4:03}" for i in range(24)],
    ],
)
def test_one_column_too_many_of_times_or_ids_is_left_out(read, column, place):
    data = FLOATS[:, :3]
    rows = [[*row[:place], cell, *row[place:]] for cell, row in zip(column, data, strict=True)]
    assert read(rows, (1, 3)) == read(rows, (1, 4, 3)) == read(rows, (1,), (2,)) == flat(data)
    assert read(rows, (1, 3, 24)) == flat(data.T)


def test_times_and_ids_by_their_headings(read):
    data = FLOATS[:, :2]
    rows = [[i // 3, *row] for i, row in enumerate(data)]
    for heading in ("time", "Timestamp [ms]", "t_s", "SampleID", "row_no", "index"):
        assert read([[heading, "a", "b"], *rows], (2,)) == flat(data)
        assert read([[heading, "a", "b"], *rows], (1,), (1,)) == flat(data)
    assert read([["id", "time", "a", "b"], *([7, *row] for row in rows)], (2,)) == flat(data)
    assert read([["time", "a", "b"], *rows], (3,)) == flat(rows)


@pytest.mark.parametrize(
    "rows",
    [
        [["t", "rh", "y"], *FLOATS[:, :3]],
        [["x", "a", "y"], *([i, *row] for i, row in enumerate(FLOATS[:, :2]))],
        FLOATS[:, :3],
    ],
)
def test_another_column_too_many_is_asked_about(read, rows):
    with pytest.raises(InputError, match="--skip-column"):
        read(rows, (2,))
    assert read(rows, (2,), skip_columns=["-1"]) == flat([row[:2] for row in rows[-24:]])
    with pytest.raises(InputError, match="no column 'w'"):
        read(rows, (2,), skip_columns=["w"])


def test_a_table_is_not_transposed_to_make_it_fit(read, caplog):
    drifting = np.arange(12)[:, None] + np.array([0.1, 0.2, 0.3])
    timed = [[1000 + 10 * i, *row] for i, row in enumerate(drifting)]
    assert read(timed, (1, 4, 3)) == flat(drifting)
    with pytest.raises(InputError, match="--column-axis first"):
        read(FLOATS[:3, :4], (1, 4, 3))
    assert read(FLOATS[:3, :4], (1, 4, 3), column_axis="first") == flat(FLOATS[:3, :4].T)
    for shape, axis, whole in (((4, 12), "first", np.transpose(timed)), ((3, 4), "last", timed)):
        with pytest.raises(InputError, match=f"--column-axis {axis}.*--skip-column 1"):
            read(timed, shape)
        assert read(timed, shape, column_axis=axis) == flat(whole)
    caplog.clear()
    assert read(FLOATS[:, :3], (1, 3, 24)) == flat(FLOATS[:, :3].T)
    assert "was transposed" in caplog.text


@pytest.mark.parametrize("header", [[], [["Zeit", "x", "y"]]])
@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    "column",
    [np.arange(24) / 50, np.arange(24) % 12, np.arange(24) // 2, np.repeat([17, 4], 12)],
    ids=["even", "restarting", "coarse", "an id for each sample"],
)
def test_times_or_ids_never_make_up_the_channels_to_transpose(read, column, place, header):
    rows = np.insert(FLOATS[:, :2], place, column, axis=1)
    with pytest.raises(InputError, match=f"--column-axis first.*--skip-column {place + 1}"):
        read([*header, *rows], (1, 3, 12))
    transposed = rows.reshape(2, 12, 3).swapaxes(1, 2)
    assert read([*header, *rows], (1, 3, 12), column_axis="first") == flat(transposed)


def test_nor_do_they_in_a_pair_or_both_together_but_channels_may_drift(read):
    count = np.arange(24)
    for rows in (
        np.c_[count, FLOATS[:, 0]],
        [["id", "time", "x"], *np.c_[count // 24, count, FLOATS[:, 0]]],
    ):
        with pytest.raises(InputError, match="looks like times or ids"):
            read(rows, (1, len(rows[0]), 24))
    with pytest.raises(InputError, match=r"--column-axis last.*--skip-column 4"):
        read(np.c_[FLOATS[:, :3], count], (1, 3, 4))
    for rows in (np.arange(72).reshape(24, 3), np.c_[FLOATS[:, :2], 0 * count], COUNTS[:, :3]):
        assert read(rows, (1, 3, 24)) == flat(rows.T)


@pytest.mark.parametrize(("stamp", "last"), [("10:0{}", "Summe"), ("{}", ""), ("s{}", "Total")])
def test_a_row_of_totals_is_no_sample(read, stamp, last):
    rows = [["time", "a", "b"], *([stamp.format(i), 5, 2] for i in range(4)), [last, 20, 8]]
    with pytest.raises(InputError, match=r"Line 6 .* among the times"):
        read(rows, (2,))


def test_a_row_of_units_names_no_ids(read):
    rows = [["a", "b", "c"], ["%", "-", "g"], *FLOATS[:, :3]]
    assert read(rows, (1, 3, 24)) == flat(FLOATS[:, :3].T)


def test_files_with_their_columns_in_different_orders_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1.5,2\n")
    (tmp_path / "b.csv").write_text("Y,X\n2,1.5\n")
    with pytest.raises(InputError, match="same columns, in different orders"):
        read_samples(tmp_path, [Tensor("a", (2,), "float32")])
