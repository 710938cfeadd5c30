"""Everything that is chosen in quantising a graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from microtune.model.graph import Graph, Node, Quantization, Tensor
from microtune.quantizer.extents import Extents
from microtune.quantizer.precision import Precision, Types
from microtune.quantizer.ranges import choose_scales
from microtune.quantizer.scales import Range

_WIDENED_HEADROOM = 2  # One bit of int16, which has eight more than the rest of the model.


@dataclass(frozen=True, eq=False)
class Recipe:
    graph: Graph  # In float, and portable.
    base: str  # The type of the activations, where nothing else is wished or pinned.
    extents: Extents
    known_ranges: Mapping[Tensor, Range] = field(default_factory=dict)  # Such as a byte's.
    full_scales: Mapping[Tensor, float] = field(default_factory=dict)  # Of the inputs of sound.
    pins: Types = field(default_factory=dict)
    wishes: Types = field(default_factory=dict)
    biases: Mapping[Node, Tensor] = field(default_factory=dict)  # For layers in integers.
    nibbles: Mapping[Node, Tensor] = field(default_factory=dict)  # As `Nibbles` has its weights.
    headroom: float = 1.0  # How far each range reaches, beside the samples.

    @cached_property
    def types(self) -> Types:
        return Precision(self.graph, self.base).types(self.wishes, self.pins)

    def scales(self, dtype: str) -> dict[Tensor, Quantization]:
        headroom = self.headroom * (
            _WIDENED_HEADROOM if (self.base, dtype) == ("int8", "int16") else 1
        )
        return choose_scales(
            self.graph,
            self.types,
            dtype,
            self.extents,
            self.known_ranges,
            self.full_scales,
            headroom,
        )
