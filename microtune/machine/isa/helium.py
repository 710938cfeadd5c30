"""Helium, the vectors of the Cortex-M55 and M85: its instructions, and its rules for registers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

from microtune.machine.allocation import Banks
from microtune.machine.instructions import alike
from microtune.machine.isa.thumb2 import REGISTERS, Thumb2Assembler
from microtune.machine.isa.thumb2_encoding import COUNTED
from microtune.machine.isa.thumb_opcodes import OPCODES
from microtune.machine.operands import Register, at, post

_LOAD = {"unit": "load", "holds": 2}
_STORE = {"unit": "store", "outputs": 0, "holds": 2}
_INTEGER = {"unit": "vector", "holds": 2}
_PRODUCT = {"unit": "vector multiply", "holds": 2}
_OPCODES = {
    **alike("vldrb.u8 vldrb.s16 vldrb.s32 vldrb.u32", **_LOAD),
    **alike("vldrh.s16 vldrh.s32 vldrw.u32", **_LOAD),
    **alike("vstrb.8 vstrb.16 vstrb.32 vstrh.16 vstrh.32 vstrw.32", **_STORE),
    # Between them, these store four vectors with their bytes interleaved.
    **alike("vst40.8 vst41.8 vst42.8 vst43.8", **_STORE),
    **alike("vadd.i32 vqadd.s32 vsub.i32 vabs.s32 vand veor vclz.i32 vdup.32", **_INTEGER),
    **alike("vmin.s8 vmin.s16 vmin.s32 vmin.u32 vmax.s8 vmax.s16 vmax.s32", **_INTEGER),
    **alike("vshl.s32 vshr.s32 vshr.u32", **_INTEGER),
    **alike("vqshl.s32 vrshl.s32 vrshr.s32", unit="vector shift", holds=2),
    **alike("vmladav.s8 vmladav.s16 vmul.i32 vmulh.s32 vqrdmulh.s32", **_PRODUCT),
    **alike("vadd.f32 vsub.f32 vmul.f32 vmaxnm.f32 vminnm.f32", **_PRODUCT),
    **alike("vcvt.f32.s32 vcvta.s32.f32", **_PRODUCT),
    **alike("vfma.f32 vfmas.f32 vmla.s32 vmlas.s32 vqrdmlah.s32", **_PRODUCT, accumulates=True),
    **alike("vmladava.s8 vmladava.s16", **_PRODUCT, accumulates=True),
    # Two general registers into lanes 0 and 2, or into 1 and 3.
    **alike("vmov.even vmov.odd", unit="vector multiply", accumulates=True),
}
_MOST_STEPS = 127  # In elements of memory, for an offset or a write-back.


def can_step(mnemonic: str, step: int) -> bool:
    """Whether a vector's load or store can add so many bytes to its base."""
    size = {"b": 1, "h": 2, "w": 4}[mnemonic[4]]
    return abs(step) <= _MOST_STEPS * size and step % size == 0


class HeliumAssembler(Thumb2Assembler):
    """Sums across a vector go in `even` registers. A load that widens, or a store that narrows,
    needs a `low` base, and the `odd` bank hands out its four low registers first."""

    opcodes = OPCODES | _OPCODES
    banks: ClassVar[Banks] = {
        **Thumb2Assembler.banks,
        "low": REGISTERS[:8],
        "even": [Register(number) for number in range(0, 16, 2)],
        "odd": [Register(number) for number in range(1, 13, 2)],
        "lr": [Register(14)],
        "q": [Register(number, bank="q") for number in range(8)],
    }

    def walk(self, mnemonic: str, vector: Register, pointer: Register, step: int) -> None:
        """Load or store at a pointer, and then move that by so many bytes."""
        if can_step(mnemonic, step):
            self.emit(mnemonic, vector, post(pointer, step))
        else:
            self.emit(mnemonic, vector, at(pointer))
            self.add_constant(pointer, pointer, step)

    @contextmanager
    def counted(self, times: Register) -> Iterator[None]:
        """Run a body of under 4 KB at least once. The loop's branch takes no cycles."""
        with self.borrow("count", bank="lr") as (count,):
            self.mov(count, times)
            with self.loop(COUNTED):
                yield
