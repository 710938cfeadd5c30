"""The reference's fixed-point arithmetic, on vectors of four int32. The bits are the same."""

import numpy as np

from microtune.kernels.helium.vectors import Stream, Value, VectorCode
from microtune.machine.operands import Address, Shifted
from microtune.model.graph import Tensor
from microtune.model.quantization import activation_range
from microtune.ops.tables import sigmoid_steps

Scaling = tuple[int, int]  # A multiplier and a shift, as `mt_rescale` takes them.


def look_up(code: VectorCode, table: Stream, indices: Value) -> Value:
    mnemonic, bits = ("vldrh.s32", 1) if table.dtype == "int16" else ("vldrw.u32", 2)
    return code.op(mnemonic, Address(table.pointer, index=Shifted(indices, "uxtw", bits)))


def interpolated(code: VectorCode, x: Value, table: Stream) -> Value:
    """`mt_interpolate`."""
    x = code.plus(saturated(code, x, 2, None), 2**15)
    index = code.op("vshr.s32", x, 7)
    between = code.op("vmla.s32", x, index, code.scalar(-128))
    first = look_up(code, table, index)
    rise = code.op("vsub.i32", look_up(code, table, code.plus(index, 1)), first)
    return code.op("vadd.i32", first, code.op("vrshr.s32", code.op("vmul.i32", rise, between), 7))


def _high_product(code: VectorCode, x: Value, scaling: Scaling, is_signed: bool) -> Value:
    """Less one where it is negative, so that the shift which follows rounds away from zero."""
    multiplier, shift = code.scalar(scaling[0]), scaling[1]
    x = code.op("vshl.s32", x, shift) if shift > 0 else x
    if is_signed and shift < 0:
        return code.op("vqrdmlah.s32", code.op("vshr.s32", x, 31), x, multiplier)
    return code.op("vqrdmulh.s32", x, multiplier)


def rescaled(code: VectorCode, x: Value, scaling: Scaling, is_signed: bool = True) -> Value:
    """`mt_rescale`. Unless it `is_signed`, a negative result may be one too high."""
    high = _high_product(code, x, scaling, is_signed)
    return code.op("vrshr.s32", high, -scaling[1]) if scaling[1] < 0 else high


def requantized(
    code: VectorCode,
    x: Value,
    scaling: Scaling,
    output: Tensor,
    activation: str = "NONE",
) -> Value:
    """Rescaled, with the output's zero point and clamp."""
    bounds, right = activation_range(activation, output), -scaling[1]
    is_signed = bounds[0] < output.zero_point
    if 0 < right < 32 - 8 * output.item_bytes:  # Then a sum that saturates is past the clamp.
        rounding = code.scalar((2 * output.zero_point + 1) << right - 1)
        total = code.op("vqadd.s32", _high_product(code, x, scaling, is_signed), rounding)
        return saturated(code, total, output.item_bytes, bounds, right)
    return stored(code, rescaled(code, x, scaling, is_signed), output, activation)


def stored(code: VectorCode, x: Value, output: Tensor, activation: str = "NONE") -> Value:
    x = code.op("vqadd.s32", x, code.scalar(output.zero_point)) if output.zero_point else x
    if output.dtype == "uint8":
        return clamped(code, x, (0, 255), 4)
    return saturated(code, x, output.item_bytes, activation_range(activation, output))


def saturated(
    code: VectorCode, x: Value, item_bytes: int, bounds: tuple[int, int] | None, right: int = 0
) -> Value:
    """`x >> right`, in a narrow type. A saturating shift to the top of the lane clamps it."""
    spare = 32 - 8 * item_bytes
    x = code.op("vqshl.s32", x, spare - right) if spare > right else x
    x = code.op("vshr.s32", x, spare)
    return clamped(code, x, bounds, item_bytes) if bounds else x


def clamped(
    code: VectorCode, x: Value, bounds: tuple[int, int], item_bytes: int, lanes: int = 4
) -> Value:
    """For values that already fit a signed type of that size."""
    (low, high), limit, kind = bounds, 1 << 8 * item_bytes - 1, f"s{128 // lanes}"
    x = code.op(f"vmax.{kind}", x, code.vector(low, lanes)) if low > -limit else x
    return code.op(f"vmin.{kind}", x, code.vector(high, lanes)) if high < limit - 1 else x


def reciprocal(code: VectorCode, x: Value, leading_zeros: Value) -> Value:
    """`mt_reciprocal`."""
    half = code.op("vshr.u32", code.op("vshl.s32", x, leading_zeros), 1)
    guess = code.plus(code.op("vqrdmulh.s32", half, code.scalar(-1010580540)), 1515870810)
    for _ in range(3):
        error = code.op("vsub.i32", code.vector(1 << 29), code.op("vqrdmulh.s32", half, guess))
        step = code.op("vqshl.s32", code.op("vqrdmulh.s32", guess, error), 2)
        guess = code.op("vadd.i32", guess, step)
    return code.op("vqshl.s32", guess, 1)


def sigmoid_table() -> np.ndarray:
    """A word has a step of the function, less a half, above the rise to the next step."""
    steps = sigmoid_steps().astype(np.int32)
    return (steps[:-1] - 32768 << 16) + np.diff(steps)


def _odd_sigmoid(code: VectorCode, x: Value, size: Value, bits: int, table: Stream) -> Value:
    """`mt_odd_sigmoid`. It overwrites `size`."""
    index = code.op("vshr.s32", size, bits)
    between = code.op("vmla.s32", size, index, code.scalar(-1 << bits))
    entry = look_up(code, table, index)
    start = code.op("vshr.s32", entry, 16)
    rise = code.op("vmla.s32", entry, start, code.scalar(-1 << 16))
    upper = code.op("vmla.s32", code.op("vmul.i32", between, rise), start, code.scalar(1 << bits))
    return code.op("veor", upper, code.op("vshr.s32", x, 31))


def logistic_within(code: VectorCode, x: Value, table: Stream) -> Value:
    """`mt_logistic_within`."""
    return _logistic(code, _odd_sigmoid(code, x, code.op("vabs.s32", x), 9, table))


def logistic16(code: VectorCode, x: Value, table: Stream) -> Value:
    """`mt_logistic16`. At the table's end the result would be 0 or 32,768."""
    size = code.op("vmin.s32", code.op("vabs.s32", x), code.vector(255 << 9))
    result = _logistic(code, _odd_sigmoid(code, x, size, 9, table))
    return clamped(code, result, (1, 32767), 4)


def _logistic(code: VectorCode, odd: Value) -> Value:
    return code.op("vshr.s32", code.plus(odd, (1 << 24) + (1 << 9)), 10)


def tanh16(code: VectorCode, x: Value, table: Stream) -> Value:
    """`mt_tanh16`."""
    size = code.op("vmin.s32", code.op("vabs.s32", x), code.vector(255 << 8))
    return code.op("vrshr.s32", _odd_sigmoid(code, x, size, 8, table), 8)
