"""Counts the operations that a kernel's TIR runs, with the `work` of each routine that it calls.

Compilers turn index arithmetic into stepped pointers, so each access counts as one addition. Both
sides of a condition are taken to run.
"""

from collections import Counter
from collections.abc import Callable

import tvm
from tvm import tirx

from microtune.targets.work import CALL, NOTHING, TURN, Work, flash_reads, ops
from microtune.tir.kernel import Expr, Kernel, constant_value

# The fields in which statements and expressions hold others.
_PARTS = "seq block body condition then_case else_case true_value false_value value args a b"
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
_LOAD, _STORE = ops(load=1, load_run=1, chained=1, alu=0.5), ops(store=1, alu=0.5)
_ALU, _FLOATING, _SMALL_HELPER = ops(alu=1), ops(floating=1), ops(alu=2)
_INTEGER = {"Mul": ops(multiply=1), "Min": ops(alu=2), "Max": ops(alu=2), "Div": ops(divide=1)}
_FLOAT = {"Div": ops(float_divide=1)} | dict.fromkeys(("Min", "Max"), ops(floating=0.4, alu=4))


def work_of(kernel: Kernel, rows: int) -> Work:
    """A stage is counted for all its `rows`, as if they were one band."""
    routines = {routine.name: routine.work + 0.5 * CALL for routine in kernel.routines}

    def amount(value: Expr) -> int:
        """What is known only at run time is taken to be the band's height."""
        return int(value) if isinstance(value, tirx.IntImm) else rows

    def call_work(name: str) -> Work:
        return routines.get(name) or _HELPERS.get(name.removeprefix("mt_"), _SMALL_HELPER)

    work, loads = statement_work(kernel.function.body, call_work, amount)
    for buffer, argument in zip(kernel.function.params, kernel.arguments, strict=True):
        if (values := constant_value(argument)) is not None:
            work += flash_reads(values.nbytes, max(loads[buffer] / max(values.size, 1), 1))
    return work


def statement_work(
    statement: tirx.Stmt, call_work: Callable[[str], Work], amount: Callable[[Expr], int]
) -> tuple[Work, Counter[tirx.Var]]:
    """With the loads from each buffer. `amount` gives a loop's turns, or a helper's length."""
    runs, loads, waiting = Counter[Work](), Counter[tirx.Var](), [(statement, 1)]
    while waiting:
        node, times = waiting.pop()
        match node:
            case tirx.For():
                times *= (turns := amount(node.extent))
                runs[TURN] += times * (turns > 2 and node.kind != tirx.ForKind.UNROLLED)
            case tirx.BufferStore() if not _is_register(node.buffer):
                runs[_STORE] += times
            case tvm.ir.TensorLoad() if not _is_register(node.source):
                runs[_LOAD] += times
                loads[node.source] += times
            case tvm.ir.Call() if node.op.name.endswith("address_of"):
                continue
            case tvm.ir.Call():
                name = node.args[0].value if node.op.name.endswith("extern") else ""
                if each := _LOOPING_HELPERS.get(name.removeprefix("mt_")):
                    runs.update({each: times * amount(node.args[-1]), TURN: 4 * times})
                else:
                    runs[call_work(name)] += times
            case tirx.Cast() if _is_float(node) != _is_float(node.value):
                runs[_FLOATING] += times
            case _ if hasattr(type(node), "b"):  # A binary operator.
                kinds, usual = (_FLOAT, _FLOATING) if _is_float(node.a) else (_INTEGER, _ALU)
                runs[kinds.get(type(node).__name__, usual)] += times
        for part in (getattr(node, name) for name in _PARTS.split() if hasattr(type(node), name)):
            waiting += ((x, times) for x in (part if isinstance(part, tvm.ir.Array) else [part]))

    return sum((times * each for each, times in runs.items()), NOTHING).compiled(), loads


def _is_register(buffer: tirx.Var) -> bool:
    """`ComputeBuilder.reduction` names its sums so."""
    return buffer.name.startswith("total")


def _is_float(value: Expr) -> bool:
    return str(value.ty.dtype) == "float32"
