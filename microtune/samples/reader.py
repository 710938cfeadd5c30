"""From the paths that a user gives to a stream of samples for a model's inputs."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from microtune.errors import InputError
from microtune.files import digest, process_folder, read_at_most
from microtune.long_steps import long_step
from microtune.model.graph import Tensor
from microtune.samples.arrays import (
    Array,
    archived_arrays,
    array_source,
    as_text,
    ids_in,
    matched_arrays,
    raw_sources,
)
from microtune.samples.formats import format_of, named_format
from microtune.samples.ranges import scaled
from microtune.samples.source import InputOptions, Source, described, expectation, names_of
from microtune.samples.text import text_sources
from microtune.samples.values import dequantized, quantized, real_range

_log = logging.getLogger(__name__)

MAX_HELD_BYTES = 2**28  # Of samples that are all in memory at once.
MAX_HELD_TEXT_BYTES = 2**26
MAX_HELD_SAMPLES = 2**20
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_CLIPPED_SHARE = 0.01  # More than this is worth a warning.

AnyPaths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Samples:
    """Samples on disk. Going through them takes the memory of one, and can be done again."""

    paths: Sequence[Path]
    inputs: Sequence[Tensor]
    sources: Sequence[Sequence[Source]]  # For each input, file after file.

    def __len__(self) -> int:
        return sum(source.count for source in self.sources[0])

    def __iter__(self) -> Iterator[list[np.ndarray]]:
        return self.for_inputs(self.inputs, may_warn=True)

    def for_inputs(
        self, inputs: Sequence[Tensor], may_warn: bool = False
    ) -> Iterator[list[np.ndarray]]:
        """The same samples for any model of these shapes, however its inputs are quantised."""
        sides = zip(self.sources, self.inputs, inputs, strict=True)
        return map(list, zip(*(_fitted(*side, may_warn) for side in sides), strict=True))


@long_step("Reading the samples")
def read_samples(
    paths: AnyPaths, inputs: Sequence[Tensor], options: InputOptions | None = None
) -> list[list[np.ndarray]]:
    """All the samples at once, if they are few enough for that."""
    remedy = "Give fewer samples. `microtune evaluate` takes any number."
    for path in filter(Path.is_file, as_paths(paths)):
        # Text has to be parsed to count its samples, which would make a refusal slow.
        with reporting_failure(path):
            if format_of(path, is_stored=True) == "text":
                text = read_at_most(path, MAX_HELD_TEXT_BYTES)
                if text is None or max(map(text.count, (b"\n", b"\r"))) > MAX_HELD_SAMPLES:
                    raise InputError(
                        f"{path} is over the limit of {MAX_HELD_TEXT_BYTES:,} bytes or"
                        f" {MAX_HELD_SAMPLES:,} lines of text.",
                        remedy,
                    )
    samples = open_samples(paths, inputs, options)
    most = min(MAX_HELD_BYTES // sum(tensor.nbytes for tensor in inputs), MAX_HELD_SAMPLES)
    if len(samples) > most:
        raise InputError(
            f"There are {len(samples):,} samples, and the limit for this model is {most:,}.", remedy
        )
    return list(samples)


@long_step("Reading the samples")
def open_samples(
    paths: AnyPaths, inputs: Sequence[Tensor], options: InputOptions | None = None
) -> Samples:
    """Takes a file or folder for each input, or one for them all. A lone input takes many."""
    given, options = as_paths(paths), options or InputOptions()
    if not inputs:
        raise InputError("The model has no inputs, so it cannot be given samples.")
    sources: list[list[Source]] = [[] for _ in inputs]
    for path in given:
        free = [number for number, found in enumerate(sources) if not found or len(inputs) == 1]
        if not free:
            raise _miscounted(inputs, f"{len(given)} files")
        with reporting_failure(path):
            for file in _files_in(path) if path.is_dir() else [_rereadable(path)]:
                numbers = free if len(given) == 1 else free[:1]
                for number, source in _sources_in(file, inputs, numbers, free, options).items():
                    sources[number].append(source)
                    _warn_if_misplaced(path, number, inputs)
    if not all(sources):
        raise _miscounted(inputs, f"samples for {sum(map(bool, sources))}")
    if not options.sample_rate:
        _require_one_rate(itertools.chain(*sources))
    for found in sources:
        _require_one_order(found)
    counts = [sum(source.count for source in found) for found in sources]
    if len(set(counts)) > 1:
        raise InputError(
            f"The inputs have different numbers of samples: {', '.join(map(str, counts))}."
        )
    with reporting_failure(given[0]):
        sources = [scaled(*each, options) for each in zip(sources, inputs, strict=True)]
    for note in dict.fromkeys(note for s in itertools.chain(*sources) for note in s.notes):
        _log.warning("%s", note)
    return Samples(given, inputs, sources)


def as_paths(paths: AnyPaths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))


@contextmanager
def reporting_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None


def _miscounted(inputs: Sequence[Tensor], given: str) -> InputError:
    return InputError(f"The model has {len(inputs)} inputs, and got {given}.", expectation(inputs))


def _require_one_rate(sources: Iterable[Source]) -> None:
    examples = {source.rate: source.path for source in sources if source.rate}
    if len(examples) > 1:
        listed = ", ".join(f"{rate:,} Hz in {path}" for rate, path in sorted(examples.items())[:4])
        raise InputError(
            f"The sound files have different sample rates: {listed}.",
            "Give the model's with --sample-rate, and the others are resampled.",
        )


def _require_one_order(sources: Iterable[Source]) -> None:
    firsts: dict[tuple[str, ...], Source] = {}
    for source in sources:
        first = firsts.setdefault(tuple(sorted(source.headings)), source)
        if first.headings != source.headings:
            raise InputError(
                f"{first.path} and {source.path} have the same columns, in different orders.",
                "Put the columns of every file in the model's order.",
            )


def _warn_if_misplaced(path: Path, number: int, inputs: Sequence[Tensor]) -> None:
    named = [i for i, tensor in enumerate(inputs) if path.stem in names_of(tensor, i)]
    if named and number not in named:
        _log.warning("Files go by position, so %s is for %s.", path, inputs[number].label)


def _rereadable(path: Path) -> Path:
    """A pipe can be read only once, so it is copied."""
    if path.is_file():
        return path
    if (data := read_at_most(path, MAX_HELD_BYTES)) is None:
        raise InputError(
            f"{path} is over the limit of {MAX_HELD_BYTES:,} bytes for a pipe.", "Give a file."
        )
    copy = process_folder() / f"{digest(data)}-{path.name}"
    copy.write_bytes(data)
    return copy


def _files_in(folder: Path) -> list[Path]:
    """Its files of the commonest format, at any depth, in order: 2.png comes before 10.png."""
    files = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = filter(_is_visible, folders)
        files += [Path(parent, name) for name in filter(_is_visible, names)]
    formats = Counter(filter(None, map(named_format, files)))
    if not formats:
        raise InputError(
            f"{folder} holds no samples.", "Give a folder of images, WAV, CSV, .npy or .bin files."
        )
    # Text beside images or sound is a list of labels, or notes.
    kept = max(formats, key=lambda name: (name != "text", formats[name]))
    if others := [file for file in files if named_format(file) != kept]:
        _log.warning("Files of other kinds were left out: %d, such as %s.", len(others), others[0])
    return sorted((file for file in files if named_format(file) == kept), key=_by_parts)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _SYSTEM_FILES


def _by_parts(path: Path) -> list[str]:
    return list(map(natural_order, path.parts))


def natural_order(name: str) -> str:
    """A key that sorts 2 before 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def _sources_in(
    path: Path,
    inputs: Sequence[Tensor],
    numbers: Sequence[int],
    free: Sequence[int],
    options: InputOptions,
) -> dict[int, Source]:
    """By input number. The file is for the inputs `numbers`, unless it names other `free` ones."""
    tensors = [inputs[number] for number in numbers]
    match format_of(path, options.values == "stored"):
        case "npz":
            arrays = matched_arrays(path, inputs, options)
            if isinstance(arrays, list):
                if len(arrays) > len(free):
                    raise _miscounted(inputs, f"{len(arrays)} arrays in {path}")
                arrays = dict(zip(free, arrays, strict=False))
            name = ids_in(every := archived_arrays(path))
            ids = partial(as_text, every[name]) if name else None
            return {
                i: replace(array_source(arrays[i], inputs[i], options), ids=ids)
                for i in arrays
                if i in free
            }
        case "npy":
            found = [array_source(Array(path), tensors[0], options)]
        case "text":
            found = text_sources(path, tensors, options)
        case "raw":
            found = raw_sources(path, tensors)
        case "audio":
            from microtune.samples.audio import audio_source  # It loads a native library.

            found = [audio_source(path, tensors[0], options)]
        case "image":
            from microtune.samples.images import image_source

            found = [image_source(path, tensors[0], options)]
    return dict(zip(numbers, found, strict=False))


def _fitted(
    sources: Sequence[Source], read_for: Tensor, tensor: Tensor, may_warn: bool
) -> Iterator[np.ndarray]:
    """Each sample in the tensor's type and shape."""
    is_alike = (read_for.dtype, read_for.quantization) == (tensor.dtype, tensor.quantization)
    clipped = total = 0
    for source in sources:
        with reporting_failure(source.path):
            for values in source.read():
                if values.dtype.kind == "f" or not is_alike:
                    values, outside = quantized(dequantized(values, read_for), tensor)
                    clipped += outside
                total += tensor.size
                yield np.asarray(values.reshape(tensor.shape), order="C")
    if may_warn and clipped > _CLIPPED_SHARE * total:
        _log.warning(
            "%.0f%% of the values were clipped to the range of %s, which is %.4g to %.4g. Are"
            " they scaled as in training?",
            100 * clipped / total,
            described(tensor),
            *real_range(tensor),
        )
