"""Changes to a lowered function's TIR, so that the C which TVM prints from it needs none."""

from collections.abc import Collection, Sequence

import tvm
import tvm_ffi
from tvm import tirx

STRIDED = "MT_STRIDED"  # kernels.c.j2 defines it.


def statement(name: str, *arguments: tirx.Expr | int) -> tirx.Stmt:
    return tirx.Evaluate(tirx.call_extern("int32", name, *arguments))


def in_turn(statements: Sequence[tirx.Stmt]) -> tirx.Stmt:
    """TVM allows neither a sequence of one nor a sequence within another."""
    flat = [each for body in statements for each in _statements_of(body)]
    return tirx.SeqStmt(flat) if len(flat) > 1 else flat[0] if flat else tirx.Evaluate(0)


def edit_loops(body: tirx.Stmt, routines: Collection[str]) -> tirx.Stmt:
    """Drop the loops of one turn, mark those that are strided, and put `${name}` for each routine,
    since its final name is the library's to choose."""

    def edit_call(call: tirx.Evaluate) -> tirx.Stmt:
        name = callee(call)
        return statement(f"${{{name}}}", *call.value.args[1:]) if name in routines else call

    def edit_loop(loop: tirx.For) -> tirx.Stmt:
        is_single = isinstance(loop.extent, tirx.IntImm) and loop.extent.value == 1
        if is_single and not uses(loop.body, loop.loop_var):
            return loop.body
        return in_turn([statement(STRIDED), loop]) if _is_strided(loop) else loop

    edits = [
        (tirx.Evaluate, edit_call),
        (tirx.For, edit_loop),
        (tirx.SeqStmt, lambda s: in_turn(s.seq)),
    ]
    return tvm_ffi.structural_map(body, edits)


def mention_unused(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Cast to void the parameters that only unused buffers are declared over."""
    kept: list[tirx.Stmt] = []
    for each in reversed(_statements_of(function.body)):
        if not isinstance(each, tirx.DeclBuffer) or uses(kept, each.buffer):
            kept.insert(0, each)
    mentions = [statement("(void)", each) for each in function.params if not uses(kept, each)]
    return function.with_body(in_turn(mentions + kept))


def _statements_of(body: tirx.Stmt) -> list[tirx.Stmt]:
    return list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]


def callee(call: tirx.Evaluate) -> str:
    value = call.value
    is_extern = isinstance(value, tvm.ir.Call) and value.op.name.endswith("call_extern")
    return str(value.args[0].value) if is_extern else ""


def uses(node: object, variable: tirx.Var) -> bool:
    def stop_at(found: tirx.Var) -> object:
        return tvm_ffi.VisitInterrupt() if found.same_as(variable) else None

    return tvm_ffi.structural_walk(node, (tirx.Var, stop_at)) is not None


def _is_strided(loop: tirx.For) -> bool:
    """Whether its counter does more than step through arrays an element at a time.

    To vectorise such a loop, Helium needs a gather or a scatter, and clang 22 can then lose the
    exit of the loop around it. Routines are not inlined, so their arguments do not count.
    """
    counter = loop.loop_var

    def without_counter(index: tirx.Expr) -> tirx.Expr:
        if isinstance(index, tirx.Add):
            return tirx.Add(without_counter(index.a), without_counter(index.b))
        return tirx.IntImm(index.ty.dtype, 0) if index.same_as(counter) else index

    def load(access: tvm.ir.TensorLoad) -> tirx.Expr:
        return access.source[without_counter(access.indices[0])]

    def store(access: tirx.BufferStore) -> tirx.Stmt:
        return tirx.BufferStore(access.buffer, access.value, [without_counter(access.indices[0])])

    def call(each: tirx.Evaluate) -> tirx.Stmt:
        return tirx.Evaluate(0) if callee(each).startswith("$") else each

    edits = [(tvm.ir.TensorLoad, load), (tirx.BufferStore, store), (tirx.Evaluate, call)]
    return uses(tvm_ffi.structural_map(loop.body, edits), counter)
