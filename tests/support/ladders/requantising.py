"""Ladders for the bounds on requantising a layer's sums."""

from functools import partial

import numpy as np

from microtune.model.quantization import quantize_multiplier, rescale
from tests.support.extremes import filters, layer

depthwise = partial(layer, kind="DEPTHWISE_CONV_2D", window=(3, 3))
wide = partial(layer, dtype="int16", bias_dtype="int64")
# Enough that sums near 2**31 still give more than two outputs.
DEEP = filters(127 * 1280, 1280)
FULL_WINDOW = filters(127 * 9, 9)


def shifting(right):
    """Factors with these right shifts, and nearly the largest multiplier."""
    return 0.99 * 2.0 ** -np.array(right)


def signed_sums():
    return [layer(DEEP, largest=n, pixels=(1, 3)) for n in (2**30 - 1, 2**30, 2**31 - 1)]


def rectified_sums():
    rectified = partial(layer, DEEP, pixels=(1, 3), activation="RELU", zero_point=-128)
    return [rectified(largest=n) for n in (2**30 - 1, 2**31 - 1)]


def zero_points():
    """The short forms add the zero point before they shift."""
    shifted = partial(layer, DEEP, pixels=(1, 3), input_zero_point=-128, zero_point=127)
    return [shifted(shifting(right)) for right in (23, 24)]


def large_factors():
    """Up to one whose left shift wraps, so that the lowest and the highest sums give one output."""
    ones = filters(1, 1)
    return [
        *(layer(ones, factor, pixels=(1, 12)) for factor in (0.499, 0.99, 1.5)),
        layer(ones, 1.5 * 2**23, bias=-64, pixels=(1, 12)),
    ]


def few_outputs():
    """A channel with two outputs is a comparison. One with three, or whose sum wraps, is not."""
    weights = filters(127 * 4, 4)
    return [
        layer(weights, largest=2**31 - 1, factors=127.5 / (2**31 - 2**15)),
        layer(weights, factors=2**-16),
        layer(weights, largest=2**31 + 2**15, factors=2**-25),
    ]


def compact(make, taps):
    """With one pixel, a bias shares a word with its shift. The last two meet ties in rounding."""
    weights, biases = filters(127 * taps, taps)[:4], (2**23 - 1, 2**23)
    ties = partial(make, np.ones((64, taps)), [0.25, 0.125, 0.3], bias=np.arange(-32, 32))
    return [
        *(make(weights, 1.1e-5 * np.arange(4, 0, -1), bias=[n, -n, -n, n]) for n in biases),
        ties(zero_point=3),
        ties(zero_point=-20, activation="RELU"),
    ]


def compact_biases():
    return compact(partial(layer, pixels=(1, 1)), 2)


def compact_windows():
    """Of 19 taps, some are looped over, some are a pair, and one is alone."""
    makers = {taps: partial(depthwise, window=(1, taps), pixels=(1, 1)) for taps in (1, 19)}
    return [each for taps, make in makers.items() for each in compact(make, taps)]


def far_steps():
    """Channels with one step, at one end of sums that span nearly 2**30, or over 2**31."""

    def stepped(depth):
        highest = 127 * depth * 2**15 + 2**20
        weights = filters(127 * depth, depth)
        return layer(weights, 0.5 / (highest - 2**19), largest=highest, dtype="int16")

    return [stepped(129), stepped(400)]


def wide_sums():
    """The reference sums int16 in 64 bits, and the fast kernels in 32."""
    return [wide(FULL_WINDOW, largest=n) for n in (2**31 - 1, 2**31)]


def wide_halves():
    """Without a long multiply, the upper half of a sum has to be under 2**15."""
    factor = (1 - 2**-20) * 2**-16
    return [wide(FULL_WINDOW, factor, largest=n) for n in (2**31 - 2**15 - 1, 2**31 - 1)]


def wide_factors():
    """A multiplier that rounds up to 2**15, then too long a shift, and too short a one."""
    rectified = partial(wide, FULL_WINDOW, largest=2**31 - 1, activation="RELU")
    return [
        rectified((1 - 2**-20) * 2**-16),
        rectified(shifting(18)),
        wide(filters(1, 1), 0.499),
    ]


def gains():
    """Sums are scaled to share one shift, by gains from 4 to the 256 that int16 weights hold."""
    weights = np.vstack([np.full((2, 9), [[127], [-128]]), filters(200, 9)])
    sliding = partial(depthwise, weights, pixels=(20, 20))
    return [sliding(shifting([1, 1, *[right] * 6])) for right in (7, 8)]


def gained_sums():
    """With a gain of 2**8."""
    rectified = partial(layer, filters(127 * 264, 264), shifting(8), activation="RELU")
    return [rectified(largest=n) for n in (2**23 - 1, 2**23)]


def gained_zero_points():
    rectified = partial(layer, filters(126 * 1024, 1024), activation="RELU", input_zero_point=-128)
    return [rectified(shifting(right)) for right in (20, 23)]


def fitted_signs():
    """With no ReLU, 256 times the sum has to keep its sign."""
    signed = partial(layer, filters(127 * 272, 272), shifting(13))
    return [signed(largest=n) for n in (2**23 - 5000, 2**23 + 5000)]


def fitted_stairs():
    """Every step, in channels that have many others, and with two different shifts."""
    return stairs(bits=(7.3, 10.01), row=(1, 0, 127), at_zero=2**-7.4)


def stair_sums():
    """Up to sums that wrap."""
    weights, halves = filters(127 * 4, 4), np.arange(60, 66) + 0.5
    return [layer(weights, halves / (n - 2**15), largest=n) for n in (2**30 - 1, 2**30, 2**31 + 99)]


def halved_sums():
    """The upper half of a sum has to be under 2**15, with the largest halves of a multiplier."""
    factor = (2**31 - 2**15) * 2.0**-55
    return [layer(FULL_WINDOW, factor, largest=n) for n in (2**31 - 2**15 - 1, 2**31 - 1)]


def amplified_sums():
    """A layer with no right shift doubles its result, after any left shift."""
    ones = partial(layer, filters(1, 1), 1.999)
    return [ones(largest=n) for n in (2**29 - 1, 2**29, 2**30 - 1)]


def stairs(bits=(8.01, 12.01, 15.01, 22.01), row=(1,), at_zero=None, zero_point=0):
    """A channel for each step of the output, whose sums lie on both sides of that step."""

    def every_step(factor):
        scaling = quantize_multiplier(float(np.float32(factor)))
        levels = np.arange(-126, 128) - zero_point
        step, above = np.full(len(levels), -(2**30)), np.full(len(levels), 2**30)
        for _ in range(31):
            middle = (step + above) // 2
            reached = rescale(middle, *scaling) >= levels
            step, above = np.where(reached, step, middle + 1), np.where(reached, middle, above)
        weights = np.tile(row, (len(levels), 1))
        factors = np.where(levels == 0, at_zero or factor, factor)
        ends = {"input_zero_point": -128, "zero_point": zero_point}
        return layer(weights, factors, bias=step - 1, pixels=(1, 8), **ends)

    return [every_step(2.0**-each) for each in bits]


def moved_stairs():
    """Negative outputs end at the zero point, wherever that is."""
    ends = (1.3, -100), (6.6, 127), (5.2, 40)
    return [each for bits, zero in ends for each in stairs([bits], zero_point=zero)]
