"""A data file, as people save it, gives the right values or an error that names the cause."""

import gzip
import io
import os
import sys
import wave

import numpy as np
import pytest
import soundfile
from PIL import Image

from microtune.errors import InputError
from microtune.model.graph import Quantization, Tensor
from microtune.samples.reader import open_samples, read_samples
from microtune.samples.source import InputOptions
from tests.support.cli import microtune_json, refusal
from tests.support.models import Chain


def real(*shape, name="x"):
    return Tensor(f"{name}:0", shape, "float32", signature_name=name)


def stored(*shape, dtype="int8", scale=0.5, zero_point=-10):
    return Tensor("x", shape, dtype, Quantization((scale,), (zero_point,)))


@pytest.fixture
def read(tmp_path):
    """Saves a file, and gives the samples of each input as flat lists."""

    def read(name, contents, *inputs, **options):
        path = tmp_path / name
        if isinstance(contents, dict):
            np.savez(path, **contents)
        elif isinstance(contents, np.ndarray):
            np.save(path, contents)
        elif isinstance(contents, Image.Image):
            contents.save(path)
        elif contents is not None:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        samples = read_samples(path, inputs, InputOptions(**options))
        for sample in samples:
            assert [(x.dtype.name, x.shape) for x in sample] == [(t.dtype, t.shape) for t in inputs]
        return [[value for x in sample for value in x.ravel().tolist()] for sample in samples]

    return read


def _wav(frames, channels=1):
    data = io.BytesIO()
    with wave.open(data, "wb") as file:
        file.setparams((channels, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.array(frames, "<i2").tobytes())
    return data.getvalue()


def _npy(array):
    data = io.BytesIO()
    np.save(data, array)
    return data.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "0.5,1,-2\n3,4.25,5",
        "\ufeffa,b,c\r\n\r\n0.5, 1, -2\r\n,,\r\n3, 4.25, 5\r\n",
        "sep=;\rExport of 3 May; sensor 2\r\ra;b;c\r0,5;1;-2;\r3;4,25;5;\r",
        '"0,5","1","\u22122"\n"3","4,25","5"\n',
        "a\tb\tc\n0.5\t1\t-2\na\tb\tc\n3\t4.25\t5\n".encode("utf-16"),
        "# x y z\n  5.0e-01   1.0e+00  -2.0e+00\n  3.0e+00   4.25   5.0e+00\n",
        "température|b|c\n0.5|1|-2\n3|4.25|5\n".encode("cp1252"),
        ",0,1,2\n0,0.5,1.0,-2.0\n1,3.0,4.25,5.0\n",
        "0,1,2\n0.5,1.0,-2.0\n3.0,4.25,5.0\n",
        "a,Label,b,c\n0.5,cat,1,-2\n3,dog,4.25,5\n",
        "a,b,c,label\ng,g,g,\n0.5,1,-2,cat\n3,4.25,5,dog\n",
        "0.5\n1\n-2\n3\n4.25\n5\n",
        "0.5 1 -2 3 4.25 5",
    ],
)
def test_text_as_people_save_it(read, text):
    assert read("data.csv", text, real(1, 3)) == [[0.5, 1, -2], [3, 4.25, 5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.5,1,2\n3,4\n", "Line 2 .* has 2 cells"),
        ("0.5,,2\n3,4,5\n", "Line 1 .* '' in column 2"),
        ("a,b,c\n\n0.5,1,2\n3,n/a,5\n", "Line 4 .* 'n/a' in column 2"),
        ("nan,nan,nan\n3,4,5\n", "Line 1 .* not a number"),
        ("$1,$2,$3\n3,4,5\n", "Line 1 .* not a number"),
        ("1,234;2;3\n", "decimals or thousands"),
        ("0,5;1.234;3\n", "decimals or thousands"),
        ("z,a,b,c\n0,1,2,3\n1,1,2,3\n2,1,2,3\n", r"4 numbers \(z, a, b, c\)"),
        ("1\n2\n3\n4\n", "4 rows of 1 numbers"),
        ("a,b,c\n", "no rows of numbers"),
        ("", "empty"),
    ],
)
def test_faults_in_text_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read("data.csv", text, real(1, 3))


def test_a_time_series_fills_the_tensor_in_its_own_layout(read):
    text = "x,y\n1,10\n2,20\n3,30\n"
    assert read("log.csv", text, real(1, 3, 2)) == [[1, 10, 2, 20, 3, 30]]
    assert read("log.csv", text, real(1, 2, 3)) == [[1, 2, 3, 10, 20, 30]]


def test_the_text_of_a_csv_is_never_taken_for_floats(tmp_path):
    (tmp_path / "net.tflite").write_bytes(Chain((1, 1), "float32").unary("NEG").tflite())
    (tmp_path / "in.csv").write_text("0.5\n1.0\n3.1\n")
    profile = (
        "profile",
        tmp_path / "net.tflite",
        "--board",
        "host",
        "--inputs",
        tmp_path / "in.csv",
    )
    microtune_json(*profile, "--outputs", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "-0.5\n-1.0\n-3.1\n"
    assert "values from 0.5 to 3.1" in refusal(*profile, "--input-range", "-1,1")
    assert "takes LOW,HIGH" in refusal(*profile, "--input-range", "1")


def test_real_values_are_quantised_and_whole_numbers_are_asked_about(read):
    assert read("a.csv", "0.25,-0.75,1000", stored(3)) == [[-10, -12, 127]]
    assert read("a.npy", np.array([1.0, 2, 3]), stored(3)) == [[-8, -6, -4]]
    assert read("a.npy", np.array([1, 2, 3], "int8"), stored(3)) == [[1, 2, 3]]
    for name, contents in (("a.csv", "1,2.0,3"), ("a.npy", np.array([1, 2, 3]))):
        with pytest.raises(InputError, match="--input-values real or --input-values stored"):
            read(name, contents, stored(3))
        assert read(name, contents, stored(3), values="real") == [[-8, -6, -4]]
        assert read(name, contents, stored(3), values="stored") == [[1, 2, 3]]
    with pytest.raises(InputError, match=r"200.* from -128 to 127"):
        read("a.csv", "1,200,3", stored(3), values="stored")
    with pytest.raises(InputError, match="NaN"):
        read("a.npy", np.array([1, np.nan, 3]), stored(3))
    assert read("a.csv", "TRUE,false", Tensor("flags", (2,), "bool")) == [[True, False]]


def test_clipping_is_warned_of(tmp_path):
    (tmp_path / "net.tflite").write_bytes(Chain((1, 2)).unary("RELU").tflite())
    (tmp_path / "in.csv").write_text("0.5,1e6\n")
    inputs = "--inputs", tmp_path / "in.csv"
    said = refusal("profile", tmp_path / "net.tflite", "--board", "host", *inputs, status=0)
    assert "50% of the values were clipped" in said


def test_arrays_and_columns_go_by_name(read):
    inputs, one, two = (real(1, name="gyro"), real(1, name="accel")), [1.0], [2.0]
    for arrays in (
        {"accel": two, "gyro": one},
        {"accel:0": two, "gyro": one, "labels": [7]},
        {"input1": two, "input0": one, "spare": [7]},
        {"arr_1": two, "arr_0": one},
    ):
        assert read("a.npz", arrays, *inputs) == [[1, 2]]
    assert read("a.npz", {"anything": one}, inputs[0]) == [[1]]
    assert read("a.csv", "Accel_x,gyro\n2,1", *inputs) == read("a.csv", "1,2", *inputs) == [[1, 2]]
    for name, contents, message in (
        ("a.npz", {"acel": two, "gyro": one}, "match no input: 'acel'"),
        ("a.npz", {"accel": two, "gyro": one, "spare": one}, "match no input: 'spare'"),
        ("a.npz", {"accel": two}, "samples for 1"),
        ("a.npz", {"accel": two * 2, "gyro": one}, "different numbers of samples: 1, 2"),
        ("a.csv", "acel,gyro\n2,1", "'acel' .* matches no input"),
    ):
        with pytest.raises(InputError, match=message):
            read(name, contents, *inputs)


def test_arrays_in_any_order_of_bytes_and_axes(read):
    values = np.arange(12).reshape(2, 2, 3)
    for array in (np.asfortranarray(values, "f4"), values.astype(">f8"), values.reshape(2, 6)):
        assert read("a.npy", array, real(1, 2, 3)) == values.reshape(2, 6).tolist()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"(2, 3), }" + b" " * 12, b"(2000000000000, 3), }"),
        lambda data: data.replace(b"(2, 3)", b"(2, 3 "),
        lambda data: data.replace(b"(2, 3)", b"(-2,3)"),
        lambda data: data[:-1],
        lambda data: data[:20],
        lambda data: b"PK\x03\x04" + data,
    ],
)
def test_a_damaged_array(read, damage):
    with pytest.raises(InputError, match="is damaged"):
        read("a.npy", damage(_npy(np.ones((2, 3), "float32"))), real(3))


def test_only_a_plainly_raw_file_is_raw(read):
    for name in ("a.bin", "a.RAW", "a.int8", "a.dat", "input0"):
        assert read(name, b"\x01\xff\x00\x05", stored(2)) == [[1, -1], [0, 5]]
    assert read("a.bin", bytes(range(6)), stored(2), stored(1)) == [[0, 1, 2], [3, 4, 5]]
    assert read("a.dat", "0.5 1.0\n", real(2)) == [[0.5, 1]]
    assert read("a.bin", "1,", stored(2), values="stored") == [[49, 44]]
    for name, contents, message in (
        ("a.bin", "0.5,1.0\n", "looks like text"),
        ("a.json", "[0.5, 1]", "not in a format"),
        ("a.mat", bytes(8), "not in a format"),
        ("a.bin", gzip.compress(b"1,2"), "not in a format"),
        ("missing.bin", None, "No such file"),
    ):
        with pytest.raises(InputError, match=message):
            read(name, contents, stored(1))


def test_sound(read, tmp_path):
    for scale in (1, 2**-15):
        pcm = stored(1, 22, dtype="int16", scale=scale, zero_point=0)  # As long as the header.
        assert read("a.wav", _wav(range(22)), pcm) == [list(range(22))]
    calibrated = stored(1, 22, dtype="int16", scale=2**-13, zero_point=0)
    assert read("a.bin", _wav([4] * 22), calibrated) == [[1] * 22]
    assert read("a.wav", _wav([4] * 22), calibrated, values="stored") == [[4] * 22]
    sound = _wav([16384, -32768, 0, 8192, 1])
    assert read("a.wav", sound, real(1, 2)) == [[0.5, -1], [0, 0.25]]
    assert read("a.wav", sound, stored(6, scale=0.01, zero_point=0)) == [[50, -100, 0, 25, 0, 0]]
    stereo = _wav([8192, -8192, 16384, -16384, 0, 0], channels=2)
    assert read("a.wav", stereo, real(1, 2, 3)) == [[0.25, 0.5, 0, -0.25, -0.5, 0]]
    for subtype in ("FLOAT", "PCM_24", "PCM_U8"):
        soundfile.write(tmp_path / "b.wav", [0.5, -0.25], 8000, subtype, format="WAVEX")
        assert read("b.wav", None, real(2)) == [[0.5, -0.25]]
    for contents, tensor, message in (
        (sound, real(1, 49, 10), "spectrogram"),
        (stereo, real(6), "2 channels"),
        (sound, stored(5, scale=256), "--input-range"),
        (sound, stored(5, dtype="int16", scale=0.6, zero_point=0), "--input-range"),
        (sound[:30], real(5), "damaged"),
    ):
        with pytest.raises(InputError, match=message):
            read("a.wav", contents, tensor)


def test_images(read):
    pixels = np.arange(30, dtype="uint8").reshape(2, 5, 3) * 8
    image, tensor = Image.fromarray(pixels), stored(1, 2, 5, 3, scale=1 / 255, zero_point=-128)
    for name, contents in (("a.png", image), ("a.npy", pixels)):
        with pytest.raises(InputError, match=r"(?s)spans 0 to 1.*--input-range 0,1"):
            read(name, contents, tensor)
        for options in ({"range": (0, 1)}, {"values": "stored"}):
            assert read(name, contents, tensor, **options) == [list(range(-128, 112, 8))]
    assert read("a.bmp", image, Tensor("x", (2, 5, 3), "uint8")) == [list(range(0, 240, 8))]
    planes = read("a.png", image, real(1, 3, 2, 5), values="real")
    assert planes == [pixels.transpose(2, 0, 1).ravel().tolist()]
    white, deep = Image.new("RGB", (9, 7), "white"), Image.new("I;16", (2, 2), 65535)
    assert read("a.jpg", white, real(1, 2, 2, 1), range=(-1, 1), resize=True) == [[1] * 4]
    assert read("a.png", deep, real(1, 4), range=(-1, 1)) == [[1] * 4]
    with pytest.raises(InputError, match=r"(?s)is 9x7.*takes 2x2.*--resize"):
        read("a.png", white, real(2, 2), range=(0, 1))
    with pytest.raises(InputError, match="damaged"):
        read("a.png", b"\x89PNG\r\n", tensor)
    with pytest.raises(InputError, match="over the limit"):
        read("a.pgm", b"P5 9000 9000 255 ", tensor)


def test_a_folder_is_read_in_order_and_without_its_clutter(read, tmp_path):
    for name in ("b/1.png", "a/10.png", "a/2.PNG", "a/._2.png", ".cache/3.png"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), int(path.stem.strip("._"))).save(path)
    (tmp_path / "set" / "README.txt").write_text("1,2,3,4")
    assert read("set", None, real(2, 2), values="real") == [[2] * 4, [10] * 4, [1] * 4]


@pytest.mark.skipif(sys.platform == "win32", reason="needs /dev/fd")
def test_a_pipe():
    source, sink = os.pipe()
    with os.fdopen(source, "rb"):
        with os.fdopen(sink, "wb") as file:
            file.write(_npy(np.array([1.5, 2])))
        assert read_samples(f"/dev/fd/{source}", [real(1)]) == [[1.5], [2]]


def test_more_than_memory_holds_is_refused_or_streamed(tmp_path):
    with (tmp_path / "a.bin").open("wb") as file:
        file.truncate(2**29)
    (tmp_path / "a.csv").write_text("0.5\n" * (2**20 + 1))
    for name in ("a.bin", "a.csv"):
        with pytest.raises(InputError, match=r"limit .* 1,048,576"):
            read_samples(tmp_path / name, [stored(4)])
    samples = open_samples(tmp_path / "a.bin", [stored(4)])
    assert len(samples) == 2**27 and next(iter(samples))[0].tolist() == [0] * 4
