"""All that the code generators know about a chip."""

from dataclasses import dataclass, replace
from functools import cached_property

from microtune.cores.core import Core, Prices
from microtune.targets.isa import Feature, Isa
from microtune.targets.memory import MemoryCosts
from microtune.targets.work import Work


@dataclass(frozen=True)
class Target:
    name: str  # The CPU's name in profiles and logs.
    isa: Isa
    core: Core
    memory: MemoryCosts

    def cycles(self, work: Work) -> float:
        """How long some code takes on this core, with these memories."""
        return work.cycles(self.prices, self.memory)

    @cached_property
    def prices(self) -> Prices:
        """The core's, with what a compiler does in place of each instruction that it lacks."""
        own, features, memory = self.core.pricing(self.core.costs), self.features, self.memory
        own = own._replace(
            flash_run=own.flash_run * bool(memory.flash_wait_states),
            branch=own.branch + memory.jump_cycles,
        )
        copy = own.of(load=4, load_run=1, store=4, alu=3, branch=1) / 16
        changes = {"copy": copy, "move": copy}
        if self.is_microcontroller and "thumb2" not in features:
            move = own.of(load=1, store=1, alu=1.5, branch=1)
            changes = {"copy": move / 3.5, "move": move, "saturate": own.of(alu=3, branch=1.5)}
            changes["high_multiply"] = own.of(multiply=2, alu=3)
            if self.is_thumb1:
                changes["high_multiply"] = own.of(multiply=4, alu=20)
                changes["divide"] = own.of(alu=40, branch=8)
        if "fpu" not in features:
            each = own.of(alu=30, branch=2) if "thumb2" in features else own.of(alu=80, branch=4)
            changes |= {"floating": each, "float_divide": 4 * each}
        return own._replace(**changes)

    @property
    def without_fpu(self) -> "Target":
        """As firmware that is compiled for software floats uses it."""
        return replace(self, isa=replace(self.isa, features=self.features - {"fpu"}))

    @property
    def with_avx512(self) -> "Target | None":
        """What an x86-64 may turn out to be. Its first guess does not count on that."""
        features = frozenset[Feature]([*self.features, "dotprod"])
        widest = replace(self.isa, features=features, vector_bytes=64, vector_registers=32)
        return replace(self, isa=widest) if self.isa.system.architecture == "x86_64" else None

    @property
    def features(self) -> frozenset[Feature]:
        return self.isa.features

    @property
    def is_microcontroller(self) -> bool:
        """Whether it runs from flash, with no operating system and little RAM."""
        return self.isa.system.os == "none"

    @property
    def is_thumb1(self) -> bool:
        """Whether compiled code has only eight registers, and no long multiply."""
        return "thumb" in self.features and "thumb2" not in self.features

    @property
    def is_host(self) -> bool:
        """Whether it stands for whichever computer runs the code."""
        return self.name == "host"

    @property
    def is_generic(self) -> bool:
        """Whether it stands for any 32-bit chip. Its `isa` is that of the core that checks it."""
        return self.name == "generic"
