"""Lower a kernel's TIR to a plain C function. This relies on TVM's pass names and IR classes."""

import math
import re
from dataclasses import dataclass

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

FUNCTION_NAME = "kernel"
_LARGEST_LOCAL_BYTES = 256  # Accumulators stay local, so that they can become registers.
_TARGET = tvm.target.Target("c")

_BLOCK_PASSES = (
    s_tir.transform.CanonicalizeLoop,
    s_tir.transform.LowerInitBlock,
    s_tir.transform.PlanAndUpdateBufferAllocationLocation,
    s_tir.transform.ConvertBlocksToOpaque,
    s_tir.transform.CompactBufferAllocation,
    s_tir.transform.LowerMatchBuffer,
    tirx.transform.StmtSimplify,
    s_tir.transform.LowerOpaqueBlock,
    tirx.transform.FlattenBuffer,
    lambda: tirx.transform.NarrowDataType(32),
    s_tir.transform.LoopPartition,
    lambda: tirx.transform.VectorizeLoop(False),  # The C back end's vector types are not C.
    s_tir.transform.HoistIfThenElse,
    tirx.transform.UnrollLoop,
    s_tir.transform.RenormalizeSplitPattern,
    tirx.transform.StmtSimplify,
    tirx.transform.RemoveNoOp,
    s_tir.transform.RewriteUnsafeSelect,
)
# Micro-kernels reach memory that TVM cannot see, so nothing may move or shrink their buffers.
_LOOP_PASSES = (tirx.transform.FlattenBuffer, tirx.transform.StmtSimplify)


@dataclass(frozen=True)
class LoweredFunction:
    """`void kernel(T0 *, T1 *, ...)`, with a last `uint8_t *` if it has scratch."""

    source: str
    scratch_bytes: int
    local_bytes: int  # Arrays on the stack.


def lower(function: tirx.PrimFunc) -> LoweredFunction:
    has_blocks = isinstance(function.body, s_tir.SBlockRealize)
    function = function.with_attr("global_symbol", FUNCTION_NAME).with_attr("target", _TARGET)
    module = tvm.IRModule({FUNCTION_NAME: function})
    for make_pass in _BLOCK_PASSES if has_blocks else _LOOP_PASSES:
        module = make_pass()(module)
    function = module[FUNCTION_NAME]

    scratch = _Scratch(_LARGEST_LOCAL_BYTES if has_blocks else 0)
    body = tvm_ffi.structural_map(function.body, [(tirx.AllocBuffer, scratch.place)])
    pointers = [_pointer(buffer.name, str(buffer.dtype)) for buffer in function.params]
    statements = [
        tirx.DeclBuffer(buffer, data=pointer)
        for buffer, pointer in zip(function.params, pointers, strict=True)
    ]
    statements += list(body.seq) if isinstance(body, tirx.SeqStmt) else [body]
    if scratch.used:
        pointers.append(scratch.pointer)
    plain = tirx.PrimFunc(pointers, tirx.SeqStmt(statements), tvm.ir.TupleType([]), function.attrs)

    module = tirx.transform.LowerIntrin()(tvm.IRModule({FUNCTION_NAME: plain}))
    source = tvm.get_global_func("target.build.c")(module, _TARGET).inspect_source()
    return LoweredFunction(_tidy(source), scratch.used, scratch.local)


class _Scratch:
    """Moves a function's large temporaries off the stack, into memory that its caller gives."""

    def __init__(self, largest_local_bytes: int) -> None:
        self.pointer = _pointer("workspace", "uint8")
        self.used = self.local = 0
        self._largest_local_bytes = largest_local_bytes

    def place(self, allocation: tirx.AllocBuffer) -> tirx.Stmt:
        buffer = allocation.buffer
        size = math.prod(map(int, buffer.shape)) * np.dtype(str(buffer.dtype)).itemsize
        if size <= self._largest_local_bytes:
            self.local += size
            return allocation
        offset = self.used
        self.used += -(-size // 8) * 8
        return tirx.DeclBuffer(buffer, data=tirx.handle_add_byte_offset(self.pointer, offset))


def _pointer(name: str, dtype: str) -> tirx.Var:
    return tirx.Var(name, tvm.ir.PointerType(tvm.ir.PrimType(dtype), "global"))


def _tidy(source: str) -> str:
    return source
