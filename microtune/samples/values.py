"""What a file's numbers mean to a tensor: real values, stored integers, pixels or sound."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.source import InputOptions, described

# From a file's numbers to real values, as floats, or to stored values, in the tensor's type.
Decoder = Callable[[np.ndarray], np.ndarray]


def number_decoder(
    path: Path, tensor: Tensor, options: InputOptions, dtype: np.dtype, is_whole: bool
) -> Decoder:
    """For text or an array. `is_whole` says that it has only whole numbers."""
    if options.range:
        return _as_real  # `ranges` scales them, once it has seen all the files.
    if dtype.name == "uint8" != tensor.dtype and _holds_real_values(tensor):
        return pixel_decoder(path, tensor, options, 255)
    if options.values == "stored" or not _holds_real_values(tensor):
        return stored_decoder(path, tensor)
    if options.values == "real" or not is_whole:
        return _as_real
    if dtype.name == tensor.dtype or (tensor.scale, tensor.zero_point) == (1, 0):
        return stored_decoder(path, tensor)
    if not tensor.quantization:
        return _as_real
    raise InputError(
        f"{path} has only whole numbers. They could be real values, or the stored values of"
        f" {described(tensor)}.",
        "Say which with --input-values real or --input-values stored. For pixels, give"
        " --input-range.",
    )


def pixel_decoder(path: Path, tensor: Tensor, options: InputOptions, white: int) -> Decoder:
    """For pixels that are whole numbers."""
    if options.range:
        return _as_real
    if options.values == "stored" and tensor.dtype == "int8":
        store = stored_decoder(path, tensor)
        return lambda pixels: store(pixels.astype(np.int64) - 128)
    if options.values == "stored" or (tensor.dtype != "int8" and not _holds_real_values(tensor)):
        return stored_decoder(path, tensor)
    if options.values == "real" or (tensor.quantization and real_range(tensor) == (0, white)):
        return _as_real
    spans = ""
    if tensor.quantization:
        spans = " The tensor spans {:.3g} to {:.3g}.".format(*real_range(tensor))
    raise InputError(
        f"{path} has pixels, and {described(tensor)} does not say how they were"
        f" scaled for training.{spans}",
        "Give the real values of black and white, such as --input-range 0,1 or -1,1 or 0,255."
        " --input-values stored takes the pixels as they are, less 128 for int8.",
    )


def stored_decoder(path: Path, tensor: Tensor) -> Decoder:
    if tensor.dtype == "float32":
        return _as_real
    low, high = _stored_range(tensor)
    wanted = "0 or 1" if tensor.dtype == "bool" else f"whole numbers from {low} to {high}"

    def decode(values: np.ndarray) -> np.ndarray:
        values = values.view(np.uint8) if values.dtype == bool else values
        fits = (low <= values) & (values <= high)
        if values.dtype.kind == "f":
            fits &= (values == np.floor(values)) & (np.abs(values) < np.float64(2**53))
        _require(path, values, fits, f"{wanted} for {described(tensor)}")
        return values.astype(tensor.dtype)

    return decode


def _as_real(values: np.ndarray) -> np.ndarray:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _require(path: Path, values: np.ndarray, fits: np.ndarray, wanted: str) -> None:
    if not fits.all():
        raise InputError(
            f"{path} has the value {values[~fits].flat[0]}, and should have {wanted}.",
            "Check the file, --input-values and --input-range.",
        )


def _holds_real_values(tensor: Tensor) -> bool:
    return tensor.dtype == "float32" or tensor.quantization is not None


def _stored_range(tensor: Tensor) -> tuple[int, int]:
    if tensor.dtype == "bool":
        return 0, 1
    return np.iinfo(tensor.dtype).min, np.iinfo(tensor.dtype).max


def real_range(tensor: Tensor) -> tuple[float, float]:
    low, high = (tensor.scale * (end - tensor.zero_point) for end in _stored_range(tensor))
    return low, high


def dequantized(values: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The real values that a tensor's contents stand for."""
    if values.dtype.kind == "f" or not tensor.quantization:
        return values
    return tensor.scale * (values.astype(np.float64) - tensor.zero_point)


def quantized(real: np.ndarray, tensor: Tensor) -> tuple[np.ndarray, int]:
    """A tensor's contents, and how many values were out of its range. Ties go to even."""
    with np.errstate(over="ignore"):
        single = real.astype(np.float32)
        if tensor.dtype == "float32":
            return single, 0
        steps = (single / np.float32(tensor.scale or 1)).astype(np.float64)
    if np.isnan(steps).any():
        raise InputError(f"The samples hold NaN, which {described(tensor)} cannot store.")
    rounded = np.rint(steps) + tensor.zero_point
    kept = np.clip(rounded, *_stored_range(tensor))
    # A symmetric range ends one step short of its round number, which is no loss.
    return kept.astype(tensor.dtype), int(np.count_nonzero(np.abs(rounded - kept) > 1))
