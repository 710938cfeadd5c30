"""NumPy's .npy and .npz files, and raw bytes."""

import itertools
import logging
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from microtune.errors import InputError
from microtune.files import decode_text
from microtune.model import limits
from microtune.model.graph import Tensor
from microtune.samples.source import (
    InputOptions,
    Source,
    described,
    expectation,
    long_axes,
    names_of,
)
from microtune.samples.values import number_decoder, stored_decoder

_log = logging.getLogger(__name__)
_IDS = re.compile(r"((sample|image|file|row)_?)?ids?|(file_?)?names?|files?|paths?", re.I)
# How damage shows itself to NumPy's header parser, and to zipfile.
_DAMAGE = (
    *(ValueError, TypeError, SyntaxError, EOFError, RuntimeError, tokenize.TokenError),
    *(zipfile.BadZipFile, zlib.error),
)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(
            f"{path} is damaged, or does not hold plain arrays.",
            "Save it again with numpy.save or numpy.savez.",
        ) from None


class Array:
    """A .npy file, or a member of a .npz file, of which only the header has been read."""

    def __init__(self, path: Path, member: zipfile.ZipInfo | None = None) -> None:
        self.path, self._member = path, member
        with self._opened() as file:
            if np.lib.format.read_magic(file) == (1, 0):
                header = np.lib.format.read_array_header_1_0(file)
            else:
                header = np.lib.format.read_array_header_2_0(file)
            self.shape, self._is_fortran, self.dtype = header
            self._start, self.size = file.tell(), math.prod(self.shape)
            held = (member.file_size if member else path.stat().st_size) - self._start
            if self.dtype.hasobject or not 0 <= self.size * self.dtype.itemsize <= held:
                raise ValueError

    @contextmanager
    def _opened(self) -> Iterator[IO[bytes]]:
        with _reporting_damage(self.path):
            if self._member:
                with zipfile.ZipFile(self.path) as archive, archive.open(self._member) as file:
                    yield file
            else:
                with self.path.open("rb") as file:
                    yield file

    def pieces(self, size: int) -> Iterator[np.ndarray]:
        """The elements in row-major order, `size` at a time."""
        with self._opened() as file:
            file.seek(self._start)
            if self._is_fortran:  # Each sample is spread over the whole file.
                if self.size * self.dtype.itemsize > limits.MAX_FILE_BYTES:
                    raise InputError(
                        f"{self.path} is in Fortran order, and over the limit of"
                        f" {limits.MAX_FILE_BYTES:,} bytes for that.",
                        "Save numpy.ascontiguousarray(array) instead.",
                    )
                whole = np.frombuffer(file.read(), self.dtype, self.size)
                yield from whole.reshape(self.shape, order="F").reshape(-1, size)
                return
            for _ in range(self.size // size):
                yield np.frombuffer(file.read(size * self.dtype.itemsize), self.dtype, size)


def archived_arrays(path: Path) -> dict[str, Array]:
    with _reporting_damage(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if not members or not all(member.filename.endswith(".npy") for member in members):
        raise InputError(
            f"{path} is a zip archive of something other than NumPy arrays.",
            "Unpack it, or save the data as .npz or CSV.",
        )
    limits.check_limit(f"The number of arrays in {path}", len(members), limits.MAX_OPERANDS)
    return {member.filename.removesuffix(".npy"): Array(path, member) for member in members}


def ids_in(arrays: dict[str, Array]) -> str | None:
    """The name of the array that has an id for each sample."""
    lists = (name for name, array in arrays.items() if len(array.shape) == 1)
    named = (name for name in lists if _IDS.fullmatch(name) and arrays[name].dtype.kind in "iuSU")
    return next(named, None) if len(arrays) > 1 else None


def as_text(array: Array) -> list[str]:
    values = next(array.pieces(array.size)).tolist() if array.size else []
    return [decode_text(x) if isinstance(x, bytes) else str(x) for x in values]


def matched_arrays(
    path: Path, inputs: Sequence[Tensor], options: InputOptions
) -> dict[int, Array] | list[Array]:
    """A .npz file's arrays by input number, or in a list if they go by position."""
    arrays = archived_arrays(path)
    names = [names_of(tensor, number) for number, tensor in enumerate(inputs)]
    data = [name for name in arrays if options.label_in([name]) is None]
    if (ids := ids_in(arrays)) and len(data) > len(inputs) and ids not in itertools.chain(*names):
        del arrays[ids]
    # With all the tensors' names, or all of input0, input1 and so on, other arrays are allowed.
    for spelling in ([each[0] for each in names], [each[-1] for each in names]):
        if arrays.keys() >= set(spelling):
            unused = [name for name in arrays if name not in spelling]
            if unused := [name for name in unused if options.label_in([name]) is None]:
                _log.warning("These arrays in %s match no input: %s.", path, ", ".join(unused))
            return {number: arrays[name] for number, name in enumerate(spelling)}

    number_of = {name: number for number, each in enumerate(names) for name in each}
    number_of |= {t.signature_name: number for number, t in enumerate(inputs) if t.signature_name}
    unknown = [name for name in arrays if name not in number_of]
    if len(arrays) > 1 and (label := options.label_in(unknown)) is not None:
        del arrays[unknown.pop(label)]
    if not unknown:
        matched = {number_of[name]: array for name, array in arrays.items()}
        if len(matched) < len(arrays):
            raise InputError(f"{path} has two arrays for one input.", expectation(inputs))
        return matched
    if len(arrays) == 1:
        return list(arrays.values())
    if all(re.fullmatch(r"arr_[0-9]{1,4}", name) for name in arrays):
        return [arrays[name] for name in sorted(arrays, key=lambda name: int(name[4:]))]
    raise InputError(
        f"{path} has arrays whose names match no input: {', '.join(map(repr, unknown))}.",
        f"{expectation(inputs)} If an array holds labels, name it with --label-column.",
    )


def array_source(array: Array, tensor: Tensor, options: InputOptions) -> Source:
    """A first axis may count the samples, and each sample may be flat."""
    given, accepted = long_axes(array.shape), (long_axes(tensor.shape), (tensor.size,))
    is_fit = given in accepted or given[1:] in accepted
    if not (is_fit and array.size and array.dtype.kind in "biuf"):
        raise InputError(
            f"The model expects {described(tensor)}, and was given {array.dtype.name}"
            f" {list(array.shape)} in {array.path}.",
            "A first axis may count the samples.",
        )
    decode = number_decoder(array.path, tensor, options, array.dtype, array.dtype.kind != "f")
    return Source(
        array.path,
        array.size // tensor.size,
        lambda: map(decode, array.pieces(tensor.size)),
        unscaled=array.dtype.name if options.range else None,
    )


def raw_sources(path: Path, inputs: Sequence[Tensor]) -> list[Source]:
    """The inputs' stored values, one input after another and sample after sample."""
    size, stride = path.stat().st_size, sum(tensor.nbytes for tensor in inputs)
    if size % stride:
        raise InputError(
            f"{path} has {size:,} bytes, and a sample takes {stride:,}.", expectation(inputs)
        )

    def source(position: int) -> Source:
        tensor = inputs[position]
        decode = stored_decoder(path, tensor)

        def read() -> Iterator[np.ndarray]:
            with path.open("rb") as file:
                for start in range(sum(t.nbytes for t in inputs[:position]), size, stride):
                    file.seek(start)
                    yield decode(np.frombuffer(file.read(tensor.nbytes), tensor.dtype))

        return Source(path, size // stride, read)

    return list(map(source, range(len(inputs))))
