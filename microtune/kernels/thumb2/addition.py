"""int8 ADD and SUB of equal shapes.

Both operands are scaled to a common unit. For the one with the larger scale that is an exact
shift, and the other's 256 results are a table.
"""

import numpy as np

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.schedule import EITHER, Bands, Description, Domains, Facts, Knobs, Schedule
from microtune.kernels.thumb2.epilogue import Requantizer, Scaling
from microtune.kernels.weights.storage import Dense, Storage
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, lsl, post
from microtune.model.graph import Node
from microtune.model.quantization import quantize_multiplier, rescale
from microtune.ops.binary import addition_factors
from microtune.ops.operator import in_place
from microtune.ops.tables import centred_int8
from microtune.targets.target import Target
from microtune.targets.work import flash_lookups, flash_reads, ops
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder, moved

_AT_ONCE = 3
_TABLE_BYTES = 1024
_FORMAT = Dense(Thumb2Assembler)


class TableAddition(Schedule):
    """Knobs: `unroll` groups of three elements for each turn, and whether the table is `staged`."""

    name = "dsp_addition"
    can_reorder = True

    def __init__(self, node: Node, target: Target, bands: Bands | None = None) -> None:
        super().__init__(node, target, bands)
        self._shift, *factors, last = addition_factors(node)
        self._larger = factors.index(0.5)
        signs = 1, -1 if node.kind == "SUB" else 1
        self._subtracts = signs[self._larger] < 0
        terms = [
            sign * rescale(centred_int8(tensor) << self._shift, *quantize_multiplier(factor))
            for sign, tensor, factor in zip(signs, node.inputs, factors, strict=True)
        ]
        ends = (sum(end(term) for term in terms) for end in (np.min, np.max))
        self._requantizer = Requantizer(Epilogue.scaling_by(node, last, *ends))
        # The other operand is shifted as it is stored, so the table has its zero point too.
        self._table = terms[1 - self._larger] + terms[self._larger][128]

    @classmethod
    def applies(cls, node: Node) -> bool:
        is_addition = node.kind in ("ADD", "SUB") and node.output.dtype == "int8"
        return is_addition and all(t.size == node.output.size >= 32 for t in node.inputs)

    def facts(self) -> Facts:
        return {"subtracts_shifted": self._subtracts, **self._requantizer.facts}

    def domains(self) -> Domains:
        return {"unroll": (1, 2, 4), "staged": EITHER}

    def describe(self, knobs: Knobs) -> Description:
        size, each = self.node.output.size, ops(load=3, alu=1.4 + 1 / knobs["unroll"], store=1)
        staging = _FORMAT.work(_TABLE_BYTES) + flash_reads(_TABLE_BYTES)
        tables = staging if knobs["staged"] else flash_lookups(_TABLE_BYTES, size)
        return Description(
            size * (each + self._requantizer.work) + tables,
            _TABLE_BYTES * knobs["staged"],
            _TABLE_BYTES + 400 + 260 * knobs["unroll"],
            0,
        )

    def build(self, knobs: Knobs) -> Kernel:
        code, (start, *scaling) = LoopBuilder(), self._requantizer.table[0].tolist()
        operands = self.node.inputs[self._larger], self.node.inputs[1 - self._larger]
        pointers = [code.tensor(tensor).at() for tensor in (*operands, self.node.output)]
        storage = Storage(_TABLE_BYTES, _FORMAT, int(knobs["staged"]))
        fetch = storage.place(code, (self._table + start).astype(np.int32))
        code.call(self._routine(knobs["unroll"], scaling), *pointers, moved(fetch(0, 1), 128))
        return code.finish(in_place(self.node))

    def _routine(self, unroll: int, constants: list[int]) -> Routine:
        inputs = "const int8_t *shifted", "const int8_t *looked_up"
        asm = Thumb2Assembler("add_tensors", *inputs, "int8_t *output", "const int32_t *table")
        shifted, looked_up, output, table = asm.arguments
        totals, values = asm.registers(*["total"] * _AT_ONCE), asm.registers(*["value"] * _AT_ONCE)
        scaling, count = Scaling(*asm.registers(*Scaling._fields)), asm.register("count")
        for register, constant in zip(scaling, constants, strict=True):
            asm.constant(register, constant)

        def elements(number: int) -> None:
            for start in range(0, number, _AT_ONCE):
                pairs = list(zip(totals, values, strict=True))[: number - start]
                for total, value in pairs:
                    asm.ldrsb(total, post(looked_up, 1))
                    asm.ldrsb(value, post(shifted, 1))
                for total, _ in pairs:
                    asm.ldr(total, Address(table, index=lsl(total, 2)))
                for total, value in pairs:
                    term = lsl(value, self._shift - 1)
                    asm.emit("sub" if self._subtracts else "add", total, total, term)
                    self._requantizer.finish(asm, total, scaling, post(output, 1))

        rounds, rest = divmod(self.node.output.size, _AT_ONCE * unroll)
        with asm.count_down(count, rounds):
            elements(_AT_ONCE * unroll)
        elements(rest)
        return asm.finish()
