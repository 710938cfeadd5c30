"""Sizes, frequencies and times, read as people write them."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated

from pydantic import BeforeValidator

from microtune.errors import InputError

_QUANTITY = re.compile(r"(0x[0-9a-f]+|[0-9]+(?:\.[0-9]+)?(?:e[0-9]{1,2})?)\s*([a-z]*)")

# Data sheets and linker scripts mean 1,024 bytes by K, KB and KiB alike.
_SIZE_UNITS = {"": 1, "b": 1, "bytes": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "b", "ib")
}
_FREQUENCY_UNITS = {"": 1, "hz": 1} | {
    prefix + suffix: 1000**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix in ("", "hz")
}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}


def parse_size(value: object) -> int:
    """Bytes, from `655360`, `640K`, `640 KiB` or `0xA0000`."""
    return _parse(value, _SIZE_UNITS, "a size, such as 640K, 2 MiB or 0xA0000")


def parse_frequency(value: object) -> int:
    """Hertz, from `120000000`, `120M` or `120 MHz`."""
    return _parse(value, _FREQUENCY_UNITS, "a frequency, such as 120 MHz")


def parse_seconds(value: str) -> float:
    """From `30ms`, `500 us` or `1.5s`. A bare number would be a guess, so it is refused."""
    return (
        _parse(value.replace("\u00b5", "u"), _NANOSECONDS, "a time with its unit, such as 30ms")
        / 1e9
    )


def _parse(value: object, units: Mapping[str, int], expected: str) -> int:
    text = re.sub(r"_|,(?=[0-9]{3}(?![0-9]))", "", str(value).strip().lower())
    match = _QUANTITY.fullmatch(text)
    if match and match[2] in units:
        number = Fraction(int(match[1], 16) if match[1].startswith("0x") else match[1])
        amount = number * units[match[2]]
        if amount > 0 and amount.denominator == 1:
            return int(amount)
    raise InputError(f"{value!r} is not {expected}")


Size = Annotated[int, BeforeValidator(parse_size)]
Frequency = Annotated[int, BeforeValidator(parse_frequency)]
