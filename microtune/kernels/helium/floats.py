"""Float functions on vectors, as in `c/exponential.h`. Helium has no division."""

import math
from collections.abc import Sequence

from microtune.kernels.helium.vectors import Value, VectorCode
from microtune.model.quantization import ACTIVATION_BOUNDS

LOG2_E = math.log2(math.e)
_ROUNDER = 1.5 * 2**23  # Its last bit is worth 1.
_GREATEST_POWER = 125.0  # Of two, whose reciprocal is not subnormal.
# Polynomials, from the highest term. (2^r - 1) / r, for r within a half of zero:
_GROWTH = (1.5461447e-4, 1.3390867e-3, 9.6180567e-3, 5.5503571e-2, 0.24022651, 0.69314719)
# 2^r, within 1e-7:
_POWER = (0.00132647423, 0.00967151798, 0.0555073376, 0.24022242, 0.693146978, 1.0)
# The normal distribution is 1 / (1 + 2^(x * p(x * x))).
_NORMAL = (
    -5.22072129e-9, 3.85623455e-7, -1.14639831e-5, 1.59498437e-4, 9.50872984e-5, -0.104837507,
    -2.302208,
)  # fmt: skip
_NORMAL_BY_TANH = (-0.0713548163 * LOG2_E, -1.59576912 * LOG2_E)


def times(code: VectorCode, x: Value, factor: float) -> Value:
    return code.op("vmul.f32", x, code.scalar(float(factor)))


def within(code: VectorCode, x: Value, low: float, high: float) -> Value:
    x = code.op("vmaxnm.f32", x, code.vector(float(low))) if math.isfinite(low) else x
    return code.op("vminnm.f32", x, code.vector(float(high))) if math.isfinite(high) else x


def activated(code: VectorCode, x: Value, activation: str) -> Value:
    return within(code, x, *ACTIVATION_BOUNDS[activation])


def _polynomial(code: VectorCode, x: Value, terms: Sequence[float]) -> Value:
    total = code.op("vadd.f32", times(code, x, terms[0]), code.scalar(terms[1]))
    for term in terms[2:]:
        total = code.op("vfmas.f32", total, x, code.scalar(term))
    return total


def _split(code: VectorCode, t: Value) -> tuple[Value, Value]:
    """The nearest whole number, in the place of a float's exponent, and what is left."""
    rounded = code.op("vadd.f32", t, code.scalar(_ROUNDER))
    rest = code.op("vsub.f32", t, code.op("vsub.f32", rounded, code.scalar(_ROUNDER)))
    return code.op("vshl.s32", rounded, 23), rest


def power_of_two(code: VectorCode, t: Value) -> Value:
    """For t from -127, which gives 0, to 128, which gives infinity."""
    exponent, rest = _split(code, t)
    return code.op("vadd.i32", _polynomial(code, rest, _POWER), exponent)


def reciprocal(code: VectorCode, x: Value) -> Value:
    """For x from 2^-125 to 2^125. A guess from its bits is within 12%, and a step squares that."""
    guess, negated = code.op("vsub.i32", code.vector(0x7EF311C7), x), times(code, x, -1)
    error = code.op("vadd.f32", code.op("vmul.f32", negated, guess), code.scalar(1.0))
    guess = code.op("vfma.f32", guess, guess, error)
    guess = code.op("vfma.f32", guess, guess, code.op("vmul.f32", error, error))
    error = code.op("vfmas.f32", negated, guess, code.scalar(1.0))  # Afresh, to undo roundings.
    return code.op("vfma.f32", guess, guess, error)


def _falling_share(code: VectorCode, t: Value) -> Value:
    """1 / (1 + 2^t)"""
    power = power_of_two(code, within(code, t, -_GREATEST_POWER, _GREATEST_POWER))
    return reciprocal(code, code.op("vadd.f32", power, code.scalar(1.0)))


def logistic(code: VectorCode, x: Value) -> Value:
    return _falling_share(code, times(code, x, -LOG2_E))


def exp(code: VectorCode, x: Value) -> Value:
    return power_of_two(code, within(code, times(code, x, LOG2_E), -127, 128))


def _power_less_one(code: VectorCode, t: Value) -> Value:
    """2^t - 1, arranged so that nothing cancels near zero."""
    exponent, rest = _split(code, within(code, t, 1 - _GREATEST_POWER, _GREATEST_POWER - 1))
    growth = code.op("vmul.f32", _polynomial(code, rest, _GROWTH), rest)
    power = code.op("vadd.i32", exponent, code.scalar(1.0))
    return code.op("vfma.f32", code.op("vsub.f32", power, code.scalar(1.0)), power, growth)


def elu(code: VectorCode, x: Value) -> Value:
    below = _power_less_one(code, times(code, within(code, x, -math.inf, 0), LOG2_E))
    return code.op("vadd.f32", below, within(code, x, 0, math.inf))


def tanh(code: VectorCode, x: Value) -> Value:
    u = _power_less_one(code, times(code, x, 2 * LOG2_E))
    return code.op("vmul.f32", u, reciprocal(code, code.op("vadd.f32", u, code.scalar(2.0))))


def gelu(code: VectorCode, x: Value, is_approximate: bool) -> Value:
    x = within(code, x, -16, math.inf)  # The share never quite reaches 0.
    terms = _NORMAL_BY_TANH if is_approximate else _NORMAL
    t = code.op("vmul.f32", _polynomial(code, code.op("vmul.f32", x, x), terms), x)
    return code.op("vmul.f32", x, _falling_share(code, t))
