"""Thumb-2 with the FPU's single-precision instructions."""

from collections.abc import Sequence

import numpy as np

from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Register, post

Floats = Sequence[Register]
# These are not allocated, since a list of them has to be consecutive.
FLOATS = tuple(Register(number, bank="s") for number in range(32))
PRODUCTS, FREE = FLOATS[:2], FLOATS[2:]  # The first two hold products until they are added.


class FloatAssembler(Thumb2Assembler):
    _waiting: tuple[Register, Register] | None = None  # A total, and a product to add to it.

    def load_floats(self, registers: Floats, pointer: Register, moves: bool = True) -> None:
        """Consecutive floats into consecutive registers, in a cycle each and one more."""
        self.vldmia(tuple(registers), post(pointer, 4 * len(registers) * moves))

    def float_constant(self, register: Register, value: float, spare: Register) -> None:
        self.constant(spare, int(np.float32(value).view(np.uint32)))
        self.vmov(register, spare)

    def f32(self, operation: str, *operands: Register) -> None:
        self.emit(f"v{operation}.f32", *operands)

    def multiply_add(self, total: Register, left: Register, right: Register) -> None:
        """Two cycles, where VFMA takes three. The addition waits until the next product is under
        way, since a result that is used at once costs another. `settle` makes the last one."""
        product = PRODUCTS[bool(self._waiting and self._waiting[1] == PRODUCTS[0])]
        self.f32("mul", product, left, right)
        self.settle()
        self._waiting = total, product

    def settle(self) -> None:
        if self._waiting:
            self.f32("add", self._waiting[0], *self._waiting)
        self._waiting = None
