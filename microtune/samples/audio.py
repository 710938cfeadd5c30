"""Sound files, cut into consecutive windows of the tensor's length."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.source import InputOptions, Source, described, long_axes
from microtune.samples.values import Decoder, real_range, stored_decoder

_FULL_SCALE = 2**15  # Of 16-bit PCM.
_WIDEST_UNIT_RANGE = 16  # A tensor that spans more than this was not made for -1 to 1.
_BLOCK_FRAMES = 2**14
_MOST_RATE_RATIO = 256


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"{path} is damaged, or is not a sound file: {error.error_string}",
            "Save it again as a WAV file.",
        ) from None


def audio_source(path: Path, tensor: Tensor, options: InputOptions) -> Source:
    with _opened(path) as sound:
        frames, channels, rate = sound.frames, sound.channels, sound.samplerate
        is_cut_short = "(should be" in sound.extra_info
    axes, length = long_axes(tensor.shape), tensor.size // channels
    is_planar = axes != long_axes((length, channels))
    if is_planar and axes != long_axes((channels, length)):
        raise InputError(
            f"{path} is sound with {channels} channel{'s' * (channels > 1)}, which does not fit"
            f" {described(tensor)}.",
            "Give sound with the model's channels. If the model takes features such as a"
            " spectrogram, compute them as in training, and save them as .npy.",
        )
    if not frames:
        raise InputError(f"{path} holds no sound.", "Record or copy it again.")
    model_rate = options.sample_rate or rate
    if max(rate / model_rate, model_rate / rate) > _MOST_RATE_RATIO:
        raise InputError(
            f"{path} is at {rate:,} Hz, and --sample-rate {model_rate} is over"
            f" {_MOST_RATE_RATIO} times away from that.",
            "Give the model's rate in hertz, such as 16000.",
        )
    frames = round(frames * model_rate / rate)
    decode, scaling = _decoder(path, tensor, options)
    count = max(frames // length, 1)
    notes = {
        f"Sound at {rate:,} Hz was resampled to {model_rate:,} Hz.": rate != model_rate,
        f"Sound at {model_rate:,} Hz was taken {scaling}.": bool(scaling),
        f"{path} is shorter than its header says.": is_cut_short,
        f"Sound shorter than {length:,} frames was padded with silence.": frames < length,
        f"Sound after a file's last whole {length:,} frames was left out.": frames > count * length,
    }

    def read() -> Iterator[np.ndarray]:
        with _opened(path) as sound:
            blocks, held = _blocks(sound, model_rate), np.empty((0, channels))
            for _ in range(count):
                pieces = [held]
                while (missing := length - sum(map(len, pieces))) > 0:
                    pieces.append(next(blocks, np.zeros((missing, channels))))
                window, held = np.split(np.concatenate(pieces) if pieces[1:] else held, [length])
                yield decode(window.T if is_planar else window)

    said = tuple(filter(notes.__getitem__, notes))
    return Source(path, count, read, said, rate=rate, full_scale=_full_scale(options))


def _blocks(sound: soundfile.SoundFile, rate: int) -> Iterator[np.ndarray]:
    """The whole file at this rate, in blocks of any length."""
    blocks = (sound.read(_BLOCK_FRAMES, always_2d=True) for _ in itertools.count())
    blocks_with_sound = itertools.takewhile(len, blocks)
    if rate == sound.samplerate:
        yield from blocks_with_sound
        return
    stream = soxr.ResampleStream(sound.samplerate, rate, sound.channels, "float64")
    yield from map(stream.resample_chunk, blocks_with_sound)
    yield stream.resample_chunk(np.empty((0, sound.channels)), last=True)


def _decoder(path: Path, tensor: Tensor, options: InputOptions) -> tuple[Decoder, str]:
    """From values of -1 to 1. If the choice was an assumption, it comes with words for it."""
    if options.range:
        low, high = options.range
        return (lambda sound: (low + high) / 2 + sound * (high - low) / 2), ""
    if options.values == "real":
        return (lambda sound: sound), ""
    if options.values == "stored" or _takes_pcm(tensor):
        return _as_pcm(stored_decoder(path, tensor)), ""
    if tensor.quantization and real_range(tensor)[1] > _WIDEST_UNIT_RANGE:
        low, high = real_range(tensor)
        raise InputError(
            f"{path} could be scaled from -1 to 1, or as whole numbers: {described(tensor)} spans"
            f" {low:.5g} to {high:.5g}.",
            "Give the real values of full scale, such as --input-range -32768,32768.",
        )
    return (lambda sound: sound), "as real values from -1 to 1. --input-range changes that"


def _takes_pcm(tensor: Tensor) -> bool:
    """With any other scale, a converter fitted the range to its samples: PCM would be too loud."""
    if not tensor.quantization:
        return tensor.dtype != "float32"
    return tensor.dtype == "int16" and tensor.scale in (1, 1 / _FULL_SCALE)


def _full_scale(options: InputOptions) -> float | None:
    """The real value that it stands for in a float input, if silence stands for 0."""
    low, high = options.range or (-1, 1)
    return _FULL_SCALE if options.values == "stored" else high if low == -high else None


def _as_pcm(store: Decoder) -> Decoder:
    return lambda sound: store(np.rint(sound * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1))
