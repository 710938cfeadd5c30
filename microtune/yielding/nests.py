"""Puts payments in a kernel's loop nest, and in the routines that it calls."""

import math
import re
from collections import defaultdict
from dataclasses import replace

import tvm
import tvm_ffi
from tvm import tirx

from microtune.targets.target import Target
from microtune.targets.work import CALL, TURN, Work
from microtune.tir.counting import statement_work
from microtune.tir.edits import callee, in_turn, statement, uses
from microtune.tir.kernel import BAND, Expr, Kernel, Routine, constant_value
from microtune.tir.lowering import lower_with
from microtune.yielding.assembly import paced_assembly
from microtune.yielding.c_source import helper_cycles, paced_c, slowest_helper
from microtune.yielding.loops import SPEND
from microtune.yielding.tracing import APART, FLASH, RAM

_UNKNOWN = 2**24  # A larger bound is only that of a type, for a value that comes from memory.
_BATCH_CYCLES = 512  # Turns that are shorter than this pay for several at a time.
_PAYMENT_CYCLES = 12
_UNPAID_BYTES = 64  # The helpers that copy and fill pay for all but this much themselves.
_SOFT_FLOAT_BYTES = 2048  # Of the compiler's library, which may have to be fetched too.
_CAUTION = 1.5  # Over the mean that the counted operations are priced at.
_Arguments = list[int | None]


class PacedKernel:
    """A kernel whose payments are each at most `piece`, as far as its code can be divided."""

    def __init__(self, kernel: Kernel, target: Target, piece: float) -> None:
        self._kernel, self._target, self._piece = kernel, target, piece
        self._routines = {routine.name: routine for routine in kernel.routines}
        self._on_entry: dict[str, float] = {}
        self._constant_bytes: dict[tirx.Var, int] = {}
        self._code_bytes = kernel.routine_bytes + kernel.lowered.code_bytes
        self._band: tirx.Var | None = None
        self._bounds = tvm.sym.Analyzer()
        self.largest_payment = 0.0
        self.function = lower_with(kernel.function, frozenset(self._routines), self._edit)
        self.routines = tuple(self._routines.values())
        text = "".join(
            [kernel.lowered.body, *(r.source for r in self.routines if r.language == "c")]
        )
        self.largest_payment = max(self.largest_payment, slowest_helper(text, target))

    def _edit(self, function: tirx.PrimFunc) -> tirx.Stmt:
        for buffer, argument in zip(function.params, self._kernel.arguments, strict=True):
            if argument is BAND:
                self._band = buffer
            elif (values := constant_value(argument)) is not None:
                self._constant_bytes[buffer] = values.nbytes
        tvm_ffi.structural_walk(function.body, (tirx.DeclBuffer, self._note_alias))
        calls = defaultdict[str, list[_Arguments]](list)
        self._find_calls(function.body, calls)
        for name, routine in self._routines.items():
            self._routines[name], self._on_entry[name] = self._paced(routine, calls[name])
        memory, entry = self._target.memory, self._target.cycles(2 * CALL)
        size = self._code_bytes - self._kernel.lowered.code_bytes / 2  # That estimate is well over.
        size += _SOFT_FLOAT_BYTES * _has_software_floats(self._kernel, self._target)
        first_fetch = size / memory.instruction_bytes * memory.fetch_cycles
        self.largest_payment = entry + first_fetch + _PAYMENT_CYCLES
        entry += first_fetch * (self._band is None)  # A stage is called again and again.
        return in_turn([self._payment(entry), self._paying(function.body)])

    def _note_alias(self, flat: tirx.DeclBuffer) -> None:
        """Lowering declares a flat buffer over each parameter."""
        for buffer, size in list(self._constant_bytes.items()):
            if uses(flat.data, buffer):
                self._constant_bytes[flat.buffer] = size
        if self._band is not None and uses(flat.data, self._band):
            self._band = flat.buffer

    def _find_calls(self, node: tirx.Stmt, calls: dict[str, list[_Arguments]]) -> None:
        """Notes the largest arguments of each, and the range of every loop on the way."""
        if isinstance(node, tirx.For):
            last = min(self._largest(node.min + node.extent), _UNKNOWN)
            first = self._bounds.const_int_bound(node.min).min_value
            self._bounds.bind(node.loop_var, tvm.ir.Range(first, max(last, first + 1)), True)
        elif isinstance(node, tirx.Evaluate) and callee(node) in self._routines:
            calls[callee(node)].append([self._argument(*x) for x in enumerate(node.value.args[1:])])
        for part in _parts(node):
            self._find_calls(part, calls)

    def _largest(self, value: Expr) -> float:
        bound = self._bounds.const_int_bound(value).max_value
        return bound if bound < _UNKNOWN else math.inf

    def _argument(self, position: int, value: Expr) -> int | None:
        if isinstance(value, tvm.ir.Call) and value.op.name.endswith("address_of"):
            is_constant = value.args[0].source in self._constant_bytes
            return (FLASH if is_constant else RAM) + APART * (1 + position)
        is_known = str(value.ty.dtype) == "int32" and math.isfinite(self._largest(value))
        return int(self._largest(value)) if is_known else None

    def _paced(self, routine: Routine, calls: list[_Arguments]) -> tuple[Routine, float]:
        target, piece = self._target, self._piece - 2 * self._target.cycles(CALL)
        reads_flash = not calls or any(FLASH <= (x or 0) < RAM for each in calls for x in each)
        if routine.language == "c":
            source, cycles = paced_c(routine.source, target, piece, reads_flash)
            return replace(routine, source=source), cycles
        routine, cycles = paced_assembly(routine, calls, target, piece, self._code_bytes)
        if routine.without_fpu:
            twin, _ = paced_c(routine.without_fpu, target.without_fpu, 0, reads_flash)
            routine = replace(routine, without_fpu=twin)
        return routine, cycles

    def _payment(self, cycles: float) -> tirx.Stmt:
        self.largest_payment = max(self.largest_payment, cycles + _PAYMENT_CYCLES)
        return statement(SPEND, math.ceil(cycles + _PAYMENT_CYCLES))

    def _fits(self, cycles: float) -> bool:
        return cycles + _PAYMENT_CYCLES <= self._piece

    def _paying(self, node: tirx.Stmt) -> tirx.Stmt:
        """The statement, with payments for all of its time."""
        if self._fits(cycles := self._cycles(node)) or not _parts(node):
            return in_turn([self._payment(cycles), node])
        match node:
            case tirx.SeqStmt():
                return self._paying_in_groups(list(node.seq))
            case tirx.For():
                body = self._paying_turn(node)
                return tirx.For(node.loop_var, node.min, node.extent, node.kind, body)
            case tirx.IfThenElse():
                first, *other = map(self._paying, _parts(node))
                return tirx.IfThenElse(node.condition, first, next(iter(other), None))
        return tirx.AttrStmt(node.node, node.attr_key, node.value, self._paying(node.body))

    def _paying_in_groups(self, statements: list[tirx.Stmt]) -> tirx.Stmt:
        groups: list[tuple[list[tirx.Stmt], float]] = []
        for each in statements:
            cycles = self._cycles(each)
            if groups and self._fits(groups[-1][1] + cycles):
                groups[-1] = [*groups[-1][0], each], groups[-1][1] + cycles
            else:
                groups.append(([each], cycles))
        return in_turn([self._paying(in_turn(g)) if n else in_turn(g) for g, n in groups])

    def _paying_turn(self, loop: tirx.For) -> tirx.Stmt:
        turn = self._cycles(loop.body) + self._target.cycles(TURN)
        room = min(_BATCH_CYCLES, self._piece - _PAYMENT_CYCLES)
        if 4 * turn > room or not isinstance(loop.extent, tirx.IntImm):
            return self._paying(loop.body)
        batch = 2 ** int(math.log2(room / turn))
        starts = (loop.loop_var - loop.min) & (batch - 1)
        return in_turn([tirx.IfThenElse(starts == 0, self._payment(batch * turn), None), loop.body])

    def _cycles(self, node: tirx.Stmt) -> float:
        """Infinite for a loop over a stage's band, so that it pays for each row that it makes."""
        match node:
            case tirx.For():
                turns = math.inf if self._uses_band(node.extent) else self._largest(node.extent)
                return max(turns, 0) * (self._cycles(node.body) + self._target.cycles(TURN))
            case tirx.IfThenElse():
                if self._uses_band(node.condition) and any(map(_has_loop, _parts(node))):
                    return math.inf
                return self._plain_cycles(node.condition) + max(map(self._cycles, _parts(node)))
            case tirx.Evaluate() if callee(node) in self._on_entry:
                return self._target.cycles(CALL) + self._on_entry[callee(node)]
        return sum(map(self._cycles, _parts(node))) if _parts(node) else self._plain_cycles(node)

    def _uses_band(self, value: Expr) -> bool:
        return self._band is not None and uses(value, self._band)

    def _plain_cycles(self, node: tirx.Stmt | Expr) -> float:
        """Every load from a constant that the cache cannot hold is taken to miss."""
        work, loads = statement_work(node, self._helper_work, self._unpaid_bytes)
        memory = self._target.memory
        misses = sum(
            times * min(self._constant_bytes.get(buffer, 0) / (memory.data_cache_bytes + 1), 1)
            for buffer, times in loads.items()
        )
        slowdown = _CAUTION * (1 + memory.miss_share(self._kernel.lowered.code_bytes))
        return slowdown * self._target.cycles(work) + misses * memory.flash_wait_states

    def _helper_work(self, name: str) -> Work:
        return Work(lambda *_: helper_cycles(name, self._target))

    def _unpaid_bytes(self, size: Expr) -> int:
        return int(min(self._largest(size), _UNPAID_BYTES))


def _has_software_floats(kernel: Kernel, target: Target) -> bool:
    texts = *kernel.lowered.parameters, kernel.lowered.body, *(r.source for r in kernel.routines)
    return "fpu" not in target.features and any(re.search(r"\bfloat\b", text) for text in texts)


def _parts(node: tirx.Stmt) -> list[tirx.Stmt]:
    match node:
        case tirx.SeqStmt():
            return list(node.seq)
        case tirx.IfThenElse():
            return [side for side in (node.then_case, node.else_case) if side is not None]
    return [node.body] if isinstance(node, tirx.For | tirx.AttrStmt) else []


def _has_loop(node: tirx.Stmt) -> bool:
    return isinstance(node, tirx.For) or any(map(_has_loop, _parts(node)))
