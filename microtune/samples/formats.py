"""Telling which kind of data a file holds, by its first bytes and then by its name."""

import re
from pathlib import Path
from typing import Literal

from microtune.errors import InputError
from microtune.files import decode_text

Format = Literal["npy", "npz", "audio", "image", "text", "raw"]

_HEAD_BYTES = 4096
_MARKS: dict[Format, bytes] = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "audio": rb"(RIFF|RF64)....WAVE|fLaC|OggS|FORM....AIF",
    "image": rb"\x89PNG|\xff\xd8\xff[\xdb\xe0-\xef]|GIF8[79]a|RIFF....WEBP",
}
_OTHER_MARKS = rb"\x1f\x8b\x08|\x89HDF|MATLAB|PAR1|%PDF|....TFL3|\x80[\x04\x05]\x95"
_SUFFIXES: dict[Format, str] = {
    "npy": "npy",
    "npz": "npz",
    "audio": "wav|flac|ogg|mp3|aiff?",
    "image": "png|jpe?g|bmp|gif|tiff?|webp|p[bgpnf]m",
    "text": "csv|tsv|tab|txt",
}
_RAW_SUFFIXES = r"bin|raw|pcm|(u?int|float|[iusf])(8|16|32|64)"
_VAGUE_SUFFIXES = r"|\d+|dat|data|in|input|out|output|log"
_NUMBERS = re.compile(r"\d[,;\t \r\n]")


def named_format(path: Path) -> Format | None:
    """What the file's name says."""
    suffix = path.suffix[1:].lower()
    known: dict[Format, str] = {**_SUFFIXES, "raw": _RAW_SUFFIXES}
    return next((name for name in known if re.fullmatch(known[name], suffix)), None)


def format_of(path: Path, is_stored: bool = False) -> Format:
    """`is_stored` lets a raw file look like text."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not head:
        raise InputError(f"{path} is empty.", "Save or copy the data again.")
    for name, mark in _MARKS.items():
        if re.match(mark, head, re.S):
            return name
    named = named_format(path)
    if not re.match(_OTHER_MARKS, head, re.S):
        text = decode_text(head)
        is_text = bool(_NUMBERS.search(text)) and "".join(text.split()).isprintable()
        is_text &= 10 * text.count("\ufffd") < len(text)
        if named == "raw" and is_text and not is_stored:
            raise InputError(
                f"{path} is named as raw bytes, but looks like text.",
                "Rename it to .csv, or give --input-values stored to take its bytes.",
            )
        if named:
            return named
        if re.fullmatch(_VAGUE_SUFFIXES, path.suffix[1:].lower()):
            return "text" if is_text else "raw"
    raise InputError(
        f"{path} is not in a format that microtune reads samples from.",
        "Give .npy, .npz, CSV, WAV or images. If it holds raw bytes, rename it to .bin.",
    )
