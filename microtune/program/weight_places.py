"""Which memory holds each of a library's constants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from microtune.boards.profile import ExternalFlash
from microtune.program.call import padded_size

Place = Literal["flash", "ram", "external_flash"]
Key = tuple[str, bytes]  # Constants with the same type and bytes are stored once.


def key_of(values: np.ndarray) -> Key:
    return values.dtype.str, values.tobytes()


def stored_bytes(key: Key) -> int:
    return padded_size(np.frombuffer(key[1], key[0]))


@dataclass(frozen=True)
class WeightPlaces:
    """Those in RAM are initialised data, so they are in flash too."""

    moved: Mapping[Key, Place] = field(default_factory=dict)  # The rest are in flash alone.
    external: ExternalFlash | None = None

    def of(self, *constants: np.ndarray) -> Place:
        """The place of the largest."""
        if not constants or not self.moved:
            return "flash"
        return self.moved.get(key_of(max(constants, key=lambda values: values.nbytes)), "flash")

    @property
    def ram_bytes(self) -> int:
        return self._bytes_in("ram")

    @property
    def external_bytes(self) -> int:
        return self._bytes_in("external_flash")

    def _bytes_in(self, place: Place) -> int:
        return sum(stored_bytes(key) for key, its in self.moved.items() if its == place)


IN_FLASH = WeightPlaces()
