"""Matching the ids in a list of labels to samples, however the two spell them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from microtune.samples.formats import named_format

BY_NUMBER, BY_ENDING = 0, 1  # The two least close kinds of match.
_Parts = tuple[str, ...]


def _exact(name: str) -> _Parts:
    parts = re.split(r"[\\/]+", unicodedata.normalize("NFC", name))
    return tuple(part for part in parts if part not in ("", ".")) or ("",)


def _loose(name: str) -> _Parts:
    """Without case, a file's suffix, leading zeros, or the .0 of a spreadsheet."""
    *folders, last = _exact(name.casefold())
    if named_format(Path(last)):
        last = Path(last).stem
    return (*folders, re.sub(r"(?<![\d.])0+(?=\d)|(?<=\d)\.0+$", "", last))


def number_in(name: str) -> int | None:
    """The 7 of img_007.png, if the name has just one number."""
    numbers = re.findall(r"[0-9]+", _loose(name)[-1])
    return int(numbers[0]) if len(numbers) == 1 and len(numbers[0]) < 30 else None


def is_number(name: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.0+)?", name))


class Matcher:
    """Finds the samples that an id stands for. A sample's name is its path or its own id."""

    def __init__(self, names: Sequence[str]) -> None:
        self._endings = {spelling: _endings(names, spelling) for spelling in (_exact, _loose)}
        self._by_number = defaultdict[int | None, list[int]](list)
        for position, name in enumerate(names):
            self._by_number[number_in(name)].append(position)
        self._by_number.pop(None, None)
        self._are_numbers = all(is_number(_loose(name)[-1]) for name in names)

    def find(self, given: str) -> tuple[int, list[int]]:
        """How close the match is, where more is closer, and the positions of the samples."""
        for spelling, endings in self._endings.items():
            parts = spelling(given)
            if parts in endings:
                return 2 * len(parts) + (spelling is _exact), endings[parts]
        # A path from another computer. One folder must agree, or train/1.png would be test/1.png.
        for start in range(1, len(parts) - 1):
            if parts[start:] in endings:
                return BY_ENDING, endings[parts[start:]]
        if is_number(given) or (self._are_numbers and len(parts) == 1):
            return BY_NUMBER, self._by_number.get(number_in(given), [])
        return BY_NUMBER, []


def _endings(names: Sequence[str], spelling: Callable[[str], _Parts]) -> dict[_Parts, list[int]]:
    endings = defaultdict[_Parts, list[int]](list)
    for position, parts in enumerate(map(spelling, names)):
        for start in range(len(parts)):
            endings[parts[start:]].append(position)
    return endings
