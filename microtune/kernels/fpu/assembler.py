"""What the float routines share: sums of products, far addresses, and the activation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from microtune.c_text import literal, render
from microtune.machine.isa.thumb.assembler import FLOATS, Assembler
from microtune.machine.operands import Address, Register, asr, at, post
from microtune.model.quantization import ACTIVATION_BOUNDS
from microtune.tir.kernel import Routine

Floats = Sequence[Register]
PRODUCTS, FREE = FLOATS[:2], FLOATS[2:]  # The first two hold products until they are added.
_REACH = 1020  # Of VLDR and VSTR.


class FloatAssembler(Assembler):
    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__(name, *parameters)
        self._waiting: tuple[Register, Register] | None = None

    def load(self, registers: Floats, pointer: Register, moves: bool = True) -> None:
        """Consecutive floats into consecutive registers, in a cycle each and one more."""
        self.vldmia(tuple(registers), post(pointer, 4 * len(registers) * moves))

    def float_constant(self, register: Register, value: float, spare: Register) -> None:
        self.constant(spare, int(np.float32(value).view(np.uint32)))
        self.vmov(register, spare)

    def compute(self, operation: str, *operands: Register) -> None:
        self.emit(f"v{operation}.f32", *operands)

    def multiply_add(self, total: Register, left: Register, right: Register) -> None:
        """Two cycles, where VFMA takes three. The addition waits until the next product is under
        way, since a result that is used at once costs another. `settle` makes the last one."""
        product = PRODUCTS[bool(self._waiting and self._waiting[1] == PRODUCTS[0])]
        self.compute("mul", product, left, right)
        self.settle()
        self._waiting = total, product

    def settle(self) -> None:
        if self._waiting:
            self.compute("add", self._waiting[0], *self._waiting)
        self._waiting = None

    @contextmanager
    def times(self, count: int) -> Iterator[None]:
        """Run the body at least once, counting in a register."""
        if count == 1:
            yield
            return
        with self.borrow("count") as (counter,):
            self.constant(counter, count)
            with self.count_down(counter):
                yield

    def with_twin(self, template: str, **values: Any) -> Routine:
        """The finished routine, with the body of its `without_fpu` from a template."""
        routine = self.finish()
        body = render(__package__, f"{template}.c", **values)
        return replace(routine, without_fpu=f"static {routine.prototype[:-1]} {{\n{body}}}\n")


class Cursor:
    """A pointer that is moved only when a float is out of its reach."""

    def __init__(self, asm: Assembler, pointer: Register) -> None:
        self._asm, self._pointer, self._position = asm, pointer, 0

    def at(self, index: int) -> Address:
        if not 0 <= 4 * (index - self._position) <= _REACH:
            self._move(index)
        return at(self._pointer, 4 * (index - self._position))

    def leave(self, index: int) -> None:
        """Move to a float, from which indices then count."""
        self._move(index)
        self._position = 0

    def _move(self, index: int) -> None:
        self._asm.add_constant(self._pointer, self._pointer, 4 * (index - self._position))
        self._position = index


@dataclass(frozen=True)
class Activation:
    name: str

    @property
    def cycles(self) -> int:
        """To apply it to one output, and store that."""
        return {"NONE": 2, "RELU": 3, "RELU6": 7}.get(self.name, 10)

    @property
    def code_bytes(self) -> int:
        return {"NONE": 4, "RELU": 12, "RELU6": 28}.get(self.name, 36)

    @property
    def limits(self) -> str:
        """As `mt_clampf` takes them."""
        return ", ".join(map(literal, ACTIVATION_BOUNDS[self.name]))

    def store(self, asm: FloatAssembler, cursor: Cursor, outputs: dict[int, Register]) -> None:
        """The outputs are by their index from the cursor."""
        low, high = ACTIVATION_BOUNDS[self.name]
        with asm.borrow("bits") as (bits,):
            for limit, condition in ((low, "mi"), (high, "gt")):
                if limit and np.isfinite(limit):
                    asm.float_constant(PRODUCTS[0], limit, bits)
                    for value in outputs.values():
                        asm.compute("cmp", value, PRODUCTS[0])
                        asm.vmrs("APSR_nzcv", "fpscr")
                        asm.emit("vmov.f32", value, PRODUCTS[0], condition=condition)
            for index, value in outputs.items():
                address = cursor.at(index)
                if low:
                    asm.vstr(value, address)
                else:  # Clearing a negative float by its sign bit needs no comparison.
                    asm.vmov(bits, value)
                    asm.bic(bits, bits, asr(bits, 31))
                    asm.str(bits, address)
