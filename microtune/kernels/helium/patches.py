"""Patches for Helium, whose products take the input as it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from tvm import tirx

from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.nests.patches import Gather, Patches
from microtune.targets.work import NOTHING, Work
from microtune.tir.kernel import Expr
from microtune.tir.loops import Array, LoopBuilder

_STEPS = {"int8": 16, "int16": 8, "float32": 1}  # Elements that a product reads at once.


class VectorPatches(Patches):
    """A pointwise layer's input is its own buffer, unless a product would read past its end."""

    @cached_property
    def _is_copied(self) -> bool:
        conv, image = self.conv, self.image
        axes = image.rows, image.columns
        is_pointwise = all(a.taps == a.stride == 1 and not a.is_padded for a in axes)
        is_in_order = conv.groups == 1 and image.input_steps[1] == conv.in_channels
        return not (is_pointwise and is_in_order) or conv.in_channels % _STEPS[conv.input.dtype] > 0

    @property
    def buffer_size(self) -> int:
        """A run's last vector may reach past it."""
        return super().buffer_size + VECTOR_BYTES if self._is_copied else 0

    def buffer(self, code: LoopBuilder, data: Array, gather: Gather) -> Array:
        return super().buffer(code, data, gather) if self._is_copied else data

    def strip_start(self, first_output: Expr) -> Expr:
        if self._is_copied:
            return 0
        return tirx.truncdiv(first_output, self.conv.out_channels) * self.conv.in_channels

    def filling_work(self, gather: Gather) -> Work:
        return super().filling_work(gather) if self._is_copied else NOTHING

    @contextmanager
    def fill(
        self, code: LoopBuilder, data: Array, buffer: Array, gather: Gather, group: Expr
    ) -> Iterator[Expr]:
        if self._is_copied:
            with super().fill(code, data, buffer, gather, group) as first_output:
                yield first_output
            return
        with (
            code.loop(self.image.batch, "n") as n,
            self._each_block(code) as block,
            self._each_strip(code, n, block) as (_, first_output),
        ):
            yield first_output

    @cached_property
    def overlap_gap(self) -> int | None:
        """With no copy, a strip's outputs have to stay below its own inputs."""
        if self._is_copied or self.image.bands:
            return super().overlap_gap
        reads, written = self._reaches()
        return int((written - reads).max())
