"""Images, in grey or RGB, with the channels where the tensor has them."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from microtune.errors import InputError
from microtune.model.graph import Tensor
from microtune.samples.source import InputOptions, Source, described, long_axes
from microtune.samples.values import number_decoder, pixel_decoder

MAX_PIXELS = 2**26
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap the width and the height.


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = InputError(f"{path} is over the limit of {MAX_PIXELS:,} pixels.", "Scale it down.")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            with Image.open(file) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                yield image
        except Image.DecompressionBombError:
            raise too_large from None
        except InputError:
            raise
        except (OSError, SyntaxError, ValueError):
            raise InputError(
                f"{path} is damaged, or is not an image.", "Save it again as PNG or JPEG."
            ) from None


def image_source(path: Path, tensor: Tensor, options: InputOptions) -> Source:
    with _opened(path) as image:
        size, mode, dtype = image.size, image.mode, _pixel_type(image)
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        is_transparent = image.has_transparency_data
        has_frames = getattr(image, "is_animated", False)
    size = size[::-1] if is_turned else size
    height, width, channels, is_planar = _layout(path, tensor, size)
    if size != (width, height) and not options.resize:
        raise InputError(
            f"{path} is {size[0]}x{size[1]}, and {described(tensor)} takes {width}x{height}.",
            "Give --resize to stretch it, or prepare the images as in training.",
        )
    is_deep = mode.startswith(("I", "F"))  # Pillow would clip these to 8 bits.
    is_cut = dtype == "uint16" and not is_deep
    if is_cut and (options.file_range or not options.range):
        raise InputError(
            f"{path} has 16-bit colour, of which Pillow reads only the upper 8 bits.",
            "If white is 65535, give --input-range and no --file-range. Otherwise save it as .npy.",
        )
    if dtype == "float32":
        decode = number_decoder(path, tensor, options, np.dtype(dtype), is_whole=False)
    else:
        decode = pixel_decoder(path, tensor, options, 255 if dtype == "uint8" else 2**16 - 1)
    notes = {
        "Colour images were made grey.": channels == 1 and Image.getmodebase(mode) != "L",
        "Of an image with several pages or frames, only the first was read.": has_frames,
        "The transparency of images was ignored.": is_transparent and channels < 4,
    }

    def read() -> Iterator[np.ndarray]:
        with _opened(path) as image:
            upright = ImageOps.exif_transpose(image)
            upright = upright.convert(mode[0] if is_deep else _MODES[channels])
            resized = upright.resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.broadcast_to(np.atleast_3d(np.asarray(resized)), (height, width, channels))
        yield decode(pixels.transpose(2, 0, 1) if is_planar else pixels)

    kind = f"{'high-byte' if is_cut else dtype} image" if options.range else None
    return Source(path, 1, read, tuple(filter(notes.__getitem__, notes)), unscaled=kind)


def _pixel_type(image: Image.Image) -> str:
    """The type in the file, which Pillow's mode does not always tell."""
    if image.mode == "F":
        return "float32"
    if image.mode == "I" and image.format not in ("PNG", "PPM"):
        return "int32"
    stored_as = str([tile[3] for tile in getattr(image, "tile", ())[:1]])
    return "uint16" if image.mode[0] == "I" or re.search(";16[BLN]", stored_as) else "uint8"


def _layout(path: Path, tensor: Tensor, size: tuple[int, int]) -> tuple[int, int, int, bool]:
    """The tensor's height, width and channels, and whether the channels come first."""
    match long_axes(tensor.shape):
        case (height, width, 3 | 4 as channels):
            return height, width, channels, False
        case (3 | 4 as channels, height, width):
            return height, width, channels, True
        case (height, width):
            return height, width, 1, False
        case (length,) if length == size[0] * size[1]:
            return size[1], size[0], 1, False
    raise InputError(
        f"{path} is a {size[0]}x{size[1]} image, and {described(tensor)} is not shaped like one.",
        "Prepare the samples as in training, and save them as .npy.",
    )
