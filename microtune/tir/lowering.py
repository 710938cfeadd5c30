"""Lower a kernel's TIR to a plain C function. This relies on TVM's pass names and IR classes."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import tvm
import tvm_ffi
from tvm import s_tir, tirx

from microtune.tir.edits import STRIDED, edit_loops, in_turn, mention_unused

_FUNCTION_NAME = "kernel"
_LARGEST_LOCAL_BYTES = 256  # Accumulators stay local, so that they can become registers.
_TARGET = tvm.target.Target("c")
_LARGE_HELPERS = "cosf divide expf floored log logistic reciprocal rescale sinf sqrtf tanh".split()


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
    """A C function of pointers, with a last `uint8_t *` if it has scratch.

    Its body is a `string.Template`, with a placeholder for each function that the library names.
    """

    parameters: tuple[str, ...]
    body: str
    scratch_bytes: int
    local_bytes: int  # Arrays on the stack.

    @property
    def code_bytes(self) -> int:
        """An estimate that is meant to be a little over."""
        return 96 + c_code_bytes(self.body)


def c_code_bytes(text: str) -> int:
    """From the number of operations in the text, and of helpers that may be inlined."""
    operations = sum(map(text.count, ("[", ";", ",", " * ", " + ", " < ", "?")))
    return (
        4 * operations
        + 48 * (text.count("mt_") - text.count("mt_keep_order"))
        + 200 * sum(f"mt_{name}" in text for name in _LARGE_HELPERS)
    )


def lower(function: tirx.PrimFunc, routines: frozenset[str]) -> LoweredFunction:
    """Many kernels have the very same TIR, such as the steps of an unrolled layer."""
    return _lower_saved(tvm.ir.save_json(function), routines)


@lru_cache(maxsize=512)
def _lower_saved(saved: str, routines: frozenset[str]) -> LoweredFunction:
    return lower_with(tvm.ir.load_json(saved), routines, lambda function: function.body)


def lower_with(
    function: tirx.PrimFunc, routines: frozenset[str], edit: Callable[[tirx.PrimFunc], tirx.Stmt]
) -> LoweredFunction:
    """`edit` gives the function a new body, once that is plain loops over flat buffers."""
    has_blocks = isinstance(function.body, s_tir.SBlockRealize)
    function = function.with_attr("global_symbol", _FUNCTION_NAME).with_attr("target", _TARGET)
    module = tvm.IRModule({_FUNCTION_NAME: function})
    for make_pass in _BLOCK_PASSES if has_blocks else _LOOP_PASSES:
        module = make_pass()(module)
    function = module[_FUNCTION_NAME]

    scratch = _Scratch(_LARGEST_LOCAL_BYTES if has_blocks else 0)
    body = tvm_ffi.structural_map(
        edit(function), [(tirx.AllocBuffer, scratch.place), (tirx.FloatImm, _mark_float)]
    )
    pointers = [_pointer(buffer.name, str(buffer.dtype)) for buffer in function.params]
    declarations = [
        tirx.DeclBuffer(buffer, data=pointer)
        for buffer, pointer in zip(function.params, pointers, strict=True)
    ]
    body = in_turn([*declarations, edit_loops(body, routines)])
    parameters = pointers + [scratch.pointer] * bool(scratch.used)
    plain = tirx.PrimFunc(parameters, body, tvm.ir.TupleType([]), function.attrs)

    module = tirx.transform.LowerIntrin()(tvm.IRModule({_FUNCTION_NAME: plain}))
    # That pass also drops branches that are never taken, and with them a parameter's last use.
    module[_FUNCTION_NAME] = mention_unused(module[_FUNCTION_NAME])
    source = tvm.get_global_func("target.build.c")(module, _TARGET).inspect_source()
    return _parse(source, scratch)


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


def _mark_float(constant: tirx.FloatImm) -> tvm.ir.Call:
    """TVM would print only seven digits of it."""
    bits = int(np.float32(constant.value).view(np.int32))
    return tirx.call_pure_extern("float32", "mt_from_bits", bits)


def _float_literal(marker: re.Match[str]) -> str:
    value = np.int32(marker[1]).view(np.float32)
    return f"({value!s}f)" if np.isfinite(value) else marker[0]


def _parse(source: str, scratch: _Scratch) -> LoweredFunction:
    """Take the function out from among TVM's headers and prototypes."""
    definition = source[source.rindex(f"void {_FUNCTION_NAME}(") : source.rindex("\n}") + 1]
    heading, body = definition.split(") {\n", 1)
    parameters = tuple(heading.split("(", 1)[1].split(", "))
    # No TIR prints as a float of nine digits, or as an array's initialiser.
    body = re.sub(r"mt_from_bits\((-?\d+)\)", _float_literal, body)
    # A reduction starts on its first turn, which gcc cannot always see, and would warn of.
    body = re.sub(r"(?m)^( +\w+ \w+\[\d+\]);$", r"\1 = {0};", body)
    # The mark is a pragma, so nothing may come between it and its loop.
    return LoweredFunction(
        parameters, body.replace(f"{STRIDED}();", STRIDED), scratch.used, scratch.local
    )
