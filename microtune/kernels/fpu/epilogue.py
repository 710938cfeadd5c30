"""A float `Epilogue`'s clamp, and the stores. Its bias is what the sums start from."""

from dataclasses import dataclass

import numpy as np

from microtune.c_text import literal
from microtune.kernels.epilogue import Epilogue
from microtune.machine.cursor import Cursor
from microtune.machine.isa.fpu import PRODUCTS, FloatAssembler
from microtune.machine.operands import Register, asr
from microtune.targets.work import Work, ops


@dataclass(frozen=True)
class Clamp:
    epilogue: Epilogue

    @property
    def work(self) -> Work:
        """To apply it to one output, and store that."""
        clamping = {"NONE": 0, "RELU": 1, "RELU6": 5}.get(self.epilogue.activation, 8)
        return ops(list=1, word=1, alu=clamping)

    @property
    def code_bytes(self) -> int:
        return {"NONE": 4, "RELU": 12, "RELU6": 28}.get(self.epilogue.activation, 36)

    @property
    def limits(self) -> str:
        """As `mt_clampf` takes them."""
        return ", ".join(map(literal, self.epilogue.bounds))

    def store(self, asm: FloatAssembler, cursor: Cursor, outputs: dict[int, Register]) -> None:
        """The outputs are by their index from the cursor."""
        low, high = self.epilogue.bounds
        with asm.borrow("bits") as (bits,):
            for limit, condition in ((low, "mi"), (high, "gt")):
                if limit and np.isfinite(limit):
                    asm.float_constant(PRODUCTS[0], limit, bits)
                    for value in outputs.values():
                        asm.f32("cmp", value, PRODUCTS[0])
                        asm.vmrs("APSR_nzcv", "fpscr")
                        asm.emit("vmov.f32", value, PRODUCTS[0], condition=condition)
            for index, value in outputs.items():
                address = cursor.reach(4 * index, "float32")
                if low:
                    asm.vstr(value, address)
                else:  # Clearing a negative float by its sign bit needs no comparison.
                    asm.vmov(bits, value)
                    asm.bic(bits, bits, asr(bits, 31))
                    asm.str(bits, address)
