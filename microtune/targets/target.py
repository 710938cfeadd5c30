"""All that the code generators know about a chip."""

from dataclasses import dataclass

from microtune.cores.core import Core
from microtune.targets.isa import Feature, Isa
from microtune.targets.memory import MemoryCosts


@dataclass(frozen=True)
class Target:
    name: str  # The CPU's name in profiles and logs.
    isa: Isa
    core: Core
    memory: MemoryCosts

    @property
    def features(self) -> frozenset[Feature]:
        return self.isa.features

    @property
    def is_microcontroller(self) -> bool:
        """Whether it runs from flash, with no operating system and little RAM."""
        return self.isa.system.os == "none"

    @property
    def is_host(self) -> bool:
        """Whether it stands for whichever computer runs the code."""
        return self.name == "host"

    @property
    def is_generic(self) -> bool:
        """Whether it stands for any 32-bit chip. Its `isa` is that of the core that checks it."""
        return self.name == "generic"
