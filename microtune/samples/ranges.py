"""--input-range: from the numbers that files have for black and white, or full scale, to real ones.

Few types say what white is. A float image may end at 1 or at 255, and an int16 array may be sound.
So all the files of a type are judged together, and one dark image is scaled like the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.source import InputOptions, Source, long_axes

_Range = tuple[float, float]
_BYTE, _UNIT, _WORD, _PCM = (0, 255), (0, 1), (0, 2**16 - 1), (-(2**15), 2**15)
_CERTAIN = {"uint8": _BYTE, "uint8 image": _BYTE, "bool": _UNIT}
_MOST_SOUND_CHANNELS = 8


@dataclass(frozen=True)
class _Extent:
    low: float
    high: float
    is_whole: bool

    def is_within(self, limits: _Range) -> bool:
        return limits[0] <= self.low and self.high <= limits[1]


def scaled(sources: Sequence[Source], tensor: Tensor, options: InputOptions) -> list[Source]:
    """The same sources, of which the unscaled ones now give real values."""
    if not options.range:
        return list(sources)
    full_scales = {
        kind: options.file_range
        or _CERTAIN.get(kind)
        or _full_scale([x for x in sources if x.unscaled == kind], kind, tensor, options.range)
        for kind in dict.fromkeys(source.unscaled for source in sources)
        if kind
    }
    return [
        replace(x, read=partial(_read, x, full_scales[x.unscaled], options.range), unscaled=None)
        if x.unscaled
        else x
        for x in sources
    ]


def _read(source: Source, full_scale: _Range, real: _Range) -> Iterator[np.ndarray]:
    (low, high), (start, end) = full_scale, real
    for given in source.read():
        values = given.astype(np.float64)
        if not (fits := (low <= values) & (values <= high)).all():
            raise InputError(
                f"{source.path} has the value {values[~fits].flat[0]:g}, and --file-range is"
                f" {low:g} to {high:g}.",
                "Check the file and --file-range.",
            )
        yield start + (values - low) * (end - start) / (high - low)


def _full_scale(sources: Sequence[Source], kind: str, tensor: Tensor, real: _Range) -> _Range:
    extent, is_float = _extent(sources), kind.startswith("float")
    is_bytes = extent.is_whole and extent.is_within(_BYTE)
    if kind == "high-byte image":
        if extent.high:
            return _BYTE
        raise InputError(
            f"{sources[0].path} has 16-bit colour, of which Pillow reads only the upper 8 bits,"
            " and those are all 0.",
            "Save the images with 8 bits, or as .npy.",
        )
    if kind == "uint16 image":
        if not is_bytes or not extent.high:
            return _WORD
    elif kind == "int16" and real[0] < 0 and _may_take_sound(tensor):
        # Sound swings both ways. Pixels less 128 would too, but sound is seldom so faint.
        is_faint = extent.is_within((-128, 127))
        if (extent.low < 0 and not is_faint) or extent.low == extent.high == 0:
            return _PCM
    elif is_float and extent.is_within(_UNIT) and extent.high:
        # An array may have been scaled already, which matters unless scaling changes nothing.
        if kind.endswith("image") or tuple(real) == _UNIT:
            return _UNIT
    elif is_bytes:
        return _BYTE
    raise InputError(
        f"{sources[0].path} has {kind} values from {extent.low:g} to {extent.high:g}, so it is not"
        " clear which numbers --input-range should take for black and white, or for full scale.",
        "Give them with --file-range, such as 0,255 or 0,4095, or -32768,32768 for sound. If the"
        " values are already what the model takes, leave out --input-range.",
    )


def _may_take_sound(tensor: Tensor) -> bool:
    axes = long_axes(tensor.shape)
    return len(axes) < 2 or (len(axes) == 2 and min(axes) <= _MOST_SOUND_CHANNELS)


def _extent(sources: Sequence[Source]) -> _Extent:
    low, high, is_whole = np.inf, -np.inf, True
    for source in sources:
        for values in source.read():
            if not np.isfinite(values).all():
                raise InputError(f"{source.path} has NaN or infinity, which has no --input-range.")
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            is_whole = is_whole and bool((values % 1 == 0).all())
    return _Extent(low, high, is_whole)
