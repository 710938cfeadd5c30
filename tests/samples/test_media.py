"""Pixels keep their values in any type, and sound has one rate."""

import struct
import zlib

import numpy as np
import pytest
import soundfile
from PIL import Image

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.reader import read_samples
from microtune.samples.source import InputOptions

PIXELS = np.array([[0, 51], [102, 255]])
UNIT = PIXELS / 255


def _read(paths, *shapes, **options):
    inputs = [Tensor(f"x{i}", shape, "float32") for i, shape in enumerate(shapes)]
    return np.array(read_samples(paths, inputs, InputOptions(**options)))


def _saved(path, array):
    np.save(path, array) if path.suffix == ".npy" else Image.fromarray(array).save(path)
    return path


@pytest.mark.parametrize(
    ("name", "array"),
    [
        *(("a.npy", PIXELS.astype(t)) for t in ("u1", "i2", ">i2", "u2", "i4", "i8", "f2", "f8")),
        *(("a.tif", PIXELS.astype(t)) for t in ("u1", "i4", "f4")),
        *((name, (PIXELS * 257).astype("u2")) for name in ("a.png", "a.tif", "a.pgm")),
        ("a.tif", (PIXELS * 257).astype(">u2")),
        ("a.tif", UNIT.astype("f4")),
        ("a.npy", UNIT),
    ],
)
def test_pixels_of_any_type(tmp_path, name, array):
    path = _saved(tmp_path / name, array)
    assert _read(path, (1, 2, 2), range=(0, 1)).ravel() == pytest.approx(UNIT.ravel())
    assert _read(
        _saved(tmp_path / f"flat{path.suffix}", array.reshape(1, 4)), (1, 4), range=(0, 1)
    ).ravel() == pytest.approx(UNIT.ravel())
    assert _read(path, (2, 2), values="real").ravel() == pytest.approx(array.ravel())


def test_floats_and_flags(tmp_path):
    heat = np.array([[-3.25, 20.5], [1e4, 0.125]], "f4")
    assert _read(_saved(tmp_path / "a.tif", heat), (2, 2)).ravel().tolist() == [*heat.flat]
    path = _saved(tmp_path / "b.tif", np.full((4, 4), 0.75, "f4"))
    assert _read(path, (2, 2), range=(-1, 1), resize=True).ravel().tolist() == [0.5] * 4
    for name in ("c.npy", "c.png"):
        path = _saved(tmp_path / name, PIXELS > 60)
        assert _read(path, (2, 2), range=(-1, 1)).ravel().tolist() == [-1, -1, 1, 1]


@pytest.mark.parametrize(
    ("name", "array", "shape", "ends"),
    [
        ("a.png", PIXELS.astype("u2"), (2, 2), (0, 255)),
        ("a.tif", (PIXELS * 16).astype("i4"), (2, 2), (0, 4080)),
        ("a.tif", (PIXELS / 2).astype("f4"), (2, 2), (0, 127.5)),
        ("a.npy", (PIXELS * 16).astype("i2"), (4,), (0, 4080)),
        ("a.npy", PIXELS.astype("i2"), (4,), (0, 255)),
        ("a.npy", (PIXELS - 128).astype("i2"), (4,), (-128, 127)),
        ("a.npy", np.resize(PIXELS * 8 - 1000, (2, 2, 3)).astype("i2"), (2, 2, 3), (-1000, 1040)),
        ("a.npy", UNIT, (2, 2), (0, 1)),
    ],
)
def test_where_white_is_unclear_it_is_asked_for(tmp_path, name, array, shape, ends):
    path = _saved(tmp_path / name, array.reshape(shape))
    with pytest.raises(InputError, match="--file-range"):
        _read(path, shape, range=(-1, 1))
    found = _read(path, shape, range=(-1, 1), file_range=ends)
    assert found.ravel()[:4] == pytest.approx(UNIT.ravel() * 2 - 1)
    with pytest.raises(InputError, match="--file-range is"):
        _read(path, shape, range=(-1, 1), file_range=(ends[0], ends[1] - 0.5))


@pytest.mark.parametrize(
    ("suffix", "dtype", "largest", "dark"),
    [("png", "u2", 65535, -1 + 2 / 65535), ("tif", "f4", 255, -1 + 2 / 255)],
)
def test_a_dark_image_is_scaled_like_the_others(tmp_path, suffix, dtype, largest, dark):
    for value in (1, largest):
        _saved(tmp_path / f"{value}.{suffix}", np.full((2, 2), value, dtype))
    assert _read(tmp_path, (2, 2), range=(-1, 1))[:, 0, 0, 0] == pytest.approx([dark, 1])


def test_sixteen_bit_colour_is_not_cut_in_silence(tmp_path):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    def saved(value):
        header, rows = struct.pack(">II5B", 2, 2, 16, 2, 0, 0, 0), (b"\0" + value * 6) * 2
        chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND")
        (path := tmp_path / "a.png").write_bytes(
            b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
        )
        return path

    assert (_read(saved(b"\xff\xff"), (2, 2, 3), range=(0, 1)) == 1).all()
    for value, options in ((b"\xff\xff", {"values": "real"}), (b"\0\xff", {"range": (0, 1)})):
        with pytest.raises(InputError, match="upper 8 bits"):
            _read(saved(value), (2, 2, 3), **options)


def test_an_int16_array_of_sound(tmp_path):
    path = _saved(tmp_path / "a.npy", np.array([-16384, 0, 8192], "i2"))
    assert _read(path, (3,), range=(-1, 1)).ravel().tolist() == [-0.5, 0, 0.25]


def _tone(rate):
    seconds = np.arange(rate) / rate
    return 0.5 * np.stack([np.sin(2 * np.pi * hertz * seconds) for hertz in (440, 1000)], axis=1)


@pytest.mark.parametrize("rate", [8000, 44100, 48000])
def test_sound_of_different_rates(tmp_path, rate):
    files = [tmp_path / "a.wav", tmp_path / "more" / "b.flac"]
    files[1].parent.mkdir()
    for file, its_rate in zip(files, (16000, rate), strict=True):
        soundfile.write(file, _tone(its_rate), its_rate)
    shape = (4000, 2)
    for paths, shapes in ((tmp_path, [shape]), (files, [shape]), (files, [shape, shape])):
        with pytest.raises(
            InputError, match=f"(?s)different sample rates.*{rate:,} Hz.*--sample-r"
        ):
            _read(paths, *shapes)
    resampled = _read(tmp_path, shape, sample_rate=16000).reshape(2, 16000, 2)
    assert np.abs(resampled - _tone(16000))[:, 200:-200].max() < 1e-3
    assert np.abs(resampled[1, -50:]).max() > 0.4  # The filter's last frames are not lost.
    with pytest.raises(InputError, match="in hertz"):
        _read(files[1], shape, sample_rate=16)
