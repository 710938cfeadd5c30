"""Counts the operations that a kernel's TIR runs, with the `work` of each routine that it calls.

Compilers turn index arithmetic into stepped pointers, so each access counts as one addition. Both
sides of a condition are taken to run.
"""

from collections import Counter

import tvm
from tvm import tirx

from microtune.targets.work import CALL, NOTHING, TURN, Work, flash_reads, ops
from microtune.tir.kernel import Expr, Kernel, constant_value

_PARTS = "seq block body condition then_case else_case true_value false_value value a b".split()
_RESCALE, _EXPONENTIAL = ops(high_multiply=1, alu=10, chained=7), ops(floating=28, alu=14)
_FLOAT_FUNCTION = _EXPONENTIAL + ops(floating=2, float_divide=1)
# The functions of ops/helpers that are more than a few additions.
_HELPERS = {
    **dict.fromkeys(("rescale", "rescale_wide", "multiply_high"), _RESCALE),
    **dict.fromkeys(("reciprocal", "divide", "divide_by_root", "logarithm"), 8 * _RESCALE),
    **dict.fromkeys(("interpolate", "logistic16", "tanh16"), ops(load=2, multiply=1, alu=14)),
    **dict.fromkeys(("clampf", "round", "floorf", "truncate"), ops(floating=1, alu=7)),
    **dict.fromkeys(("sqrtf", "quotient"), ops(float_divide=1)),
    **dict.fromkeys(("expf", "expm1f", "sinf", "cosf"), _EXPONENTIAL),
    **dict.fromkeys(("logf", "logisticf", "tanhf", "atanf", "erff"), _FLOAT_FUNCTION),
    **dict.fromkeys(("geluf", "gelu_tanhf", "powf"), 1.5 * _FLOAT_FUNCTION),
    "average": ops(divide=1, alu=3),
    "clamp": ops(saturate=1, alu=2),
}
# For each unit of their last argument.
_LOOPING_HELPERS = {
    "copy": ops(copy=1),
    "move_down": ops(move=1),
    **dict.fromkeys(("fill", "fill_with"), ops(copy=0.6)),
    "sum_bytes": ops(load=1, alu=1.5),
    "sum_floats": ops(load=1, floating=0.8),
}


def work_of(kernel: Kernel, rows: int) -> Work:
    """A stage is counted for all its `rows`, as if they were one band."""
    counter = _Counter(kernel, rows)
    counter.visit(kernel.function.body, 1)
    work = sum((times * each for each, times in counter.runs.items()), NOTHING).compiled()
    for buffer, argument in zip(kernel.function.params, kernel.arguments, strict=True):
        if (values := constant_value(argument)) is not None:
            work += flash_reads(values.nbytes, max(counter.loads[buffer] / max(values.size, 1), 1))
    return work


_LOAD, _STORE, _ALU = ops(load=1, load_run=1, chained=1, alu=0.5), ops(store=1, alu=0.5), ops(alu=1)
_INTEGER = {"Mul": ops(multiply=1), "Min": ops(alu=2), "Max": ops(alu=2), "Div": ops(divide=1)}
_FLOAT = {"Div": ops(float_divide=1)} | dict.fromkeys(("Min", "Max"), ops(floating=0.4, alu=4))
_FLOATING, _WIDE = ops(floating=1), ops(alu=2)


class _Counter:
    def __init__(self, kernel: Kernel, rows: int) -> None:
        self._routines = {routine.name: routine.work + 0.5 * CALL for routine in kernel.routines}
        self._rows = rows
        self.runs, self.loads = Counter[Work](), Counter[tirx.Var]()

    def _amount(self, value: Expr) -> int:
        """Only a band's height is not known before the kernel runs."""
        return int(value) if isinstance(value, tirx.IntImm) else self._rows

    def visit(self, node: Expr, times: int) -> None:
        parts = [getattr(node, name) for name in _PARTS if hasattr(type(node), name)]
        match node:
            case tirx.For():
                times *= (turns := self._amount(node.extent))
                self.runs[TURN] += times * (turns > 2 and node.kind != tirx.ForKind.UNROLLED)
            case tirx.BufferStore() if not _is_register(node.buffer):
                self.runs[_STORE] += times
            case tvm.ir.TensorLoad() if not _is_register(node.source):
                self.runs[_LOAD] += times
                self.loads[node.source] += times
            case tvm.ir.Call():
                parts = self._call(node, times)
            case tirx.Cast() if _is_float(node) != _is_float(node.value):
                self.runs[_FLOATING] += times
            case _ if hasattr(type(node), "b"):
                kinds, usual = (_FLOAT, _FLOATING) if _is_float(node.a) else (_INTEGER, _ALU)
                self.runs[kinds.get(type(node).__name__, usual)] += times
        for part in parts:
            for each in part if isinstance(part, tvm.ir.Array | list) else [part]:
                self.visit(each, times)

    def _call(self, call: tvm.ir.Call, times: int) -> list[Expr]:
        """Returns the arguments that take time of their own."""
        if call.op.name.endswith("address_of"):
            return []
        name = call.args[0].value if call.op.name.endswith("extern") else ""
        if each := _LOOPING_HELPERS.get(name.removeprefix("mt_")):
            self.runs[each] += times * self._amount(call.args[-1])
            self.runs[TURN] += 4 * times
        else:
            known = self._routines.get(name) or _HELPERS.get(name.removeprefix("mt_"))
            self.runs[known or _WIDE] += times
        return list(call.args)


def _is_register(buffer: tirx.Var) -> bool:
    """`ComputeBuilder.reduction` names its sums so."""
    return buffer.name.startswith("total")


def _is_float(value: Expr) -> bool:
    return str(value.ty.dtype) == "float32"
