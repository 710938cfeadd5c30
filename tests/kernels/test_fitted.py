"""The lines that stand in for the reference's requantising, on every sum that a layer can have."""

import numpy as np
import pytest

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.thumb2.fitted import GAIN_BITS, SUM_BITS, fitted
from microtune.kernels.thumb2.fitted_signed import fitted_signed
from microtune.model.convolution import Convolution
from tests.support.extremes import filters, layer


def _fit(weights, factors, **options):
    (node,) = layer(weights, factors, activation="RELU", **options).nodes
    return fitted(Epilogue.of(node), Convolution.of(node).weights), Epilogue.of(node)


@pytest.mark.parametrize("seed", range(6))
def test_a_line_gives_the_references_output_for_every_sum(seed):
    rng = np.random.default_rng(seed)
    weights = rng.integers(-127, 128, (6, 12))
    # The last two channels have one step or none.
    factors = 2.0 ** -np.append(rng.uniform(5, 9, 4), [19, 30])
    options = {"bias": rng.integers(-9000, 9000, 6), "zero_point": (-128, -7, 90)[seed % 3]}
    line, epilogue = _fit(weights, factors, **options)
    ends = np.sort([-128 * weights, 127 * weights], axis=0).sum(2)
    sums = np.clip(np.arange(ends.min(), ends.max() + 1)[:, None], *ends)
    start, multiplier, offset = line.table.astype(np.int64).T
    assert np.all((sums + start >= 0) & (sums + start < 2**SUM_BITS))
    high = (((sums + start << GAIN_BITS) * multiplier >> 32) + offset).astype(np.int32)
    outputs = np.clip(high >> line.common_shift - 1, -128, None) + epilogue.output_range[0] + 128
    assert np.array_equal(np.minimum(outputs, 127), epilogue.outputs(sums + epilogue.bias))


def test_there_is_none_where_sums_are_too_far_apart():
    most = (2**SUM_BITS - 1) // 255
    assert _fit(filters(most, 40), 2**-9)[0] and not _fit(filters(most + 1, 40), 2**-9)[0]


def test_there_is_none_where_a_multiplier_would_lose_too_many_bits():
    small = np.sqrt([2, 3, 5, 6, 7]) * 2**-13
    assert _fit(filters(4000, 40), [2**-10, *small])[0]
    assert not _fit(filters(4000, 40), [0.3, *small])[0]


def _fit_signed(weights, factors, **options):
    (node,) = layer(weights, factors, **options).nodes
    return fitted_signed(Epilogue.of(node))


@pytest.mark.parametrize("seed", range(4))
def test_two_lines_give_the_references_output_for_every_sum(seed):
    rng = np.random.default_rng(seed)
    # One channel has ties in rounding, and the last two have one step or none.
    factors = 2.0 ** -np.append(rng.uniform(6, 10, 3), [8, 19, 30])
    options = {"bias": rng.integers(-9000, 9000, 6), "zero_point": (-127, -7, 90, 127)[seed]}
    line = _fit_signed(rng.integers(-127, 128, (6, 12)), factors, **options)
    epilogue, ends = line.epilogue, np.stack([line.epilogue.lowest, line.epilogue.highest])
    sums = np.clip(np.arange(ends.min(), ends.max() + 1)[:, None], *ends)
    start, multiplier, offset = line.table.astype(np.int64).T
    x = ((sums - epilogue.bias) * line.gains + start).astype(np.int32)
    high = ((x * multiplier >> 32) + (offset & ~(x.view(np.uint32) >> 24))).astype(np.int32)
    assert np.array_equal(np.clip(high >> line.common_shift - 1, -128, 127), epilogue.outputs(sums))


@pytest.mark.parametrize("lost_bits", [0, 3])
def test_there_are_none_where_a_sum_would_reach_the_bit_for_its_sign(lost_bits):
    factors, most = 0.71 * 2.0 ** -np.array([7, 7 + lost_bits]), 2 ** (23 - lost_bits)
    weights = filters(127 * 272 >> lost_bits, 272)  # Their sums reach down to zero.
    inside, beyond = (_fit_signed(weights, factors, largest=most + n) for n in (-999, 999))
    assert inside and not beyond


def test_there_are_none_where_scales_are_too_far_apart():
    def fit(right):
        return _fit_signed(filters(127 * 3, 3), 0.71 * 2.0 ** -np.array([6, right]))

    assert fit(13) and not fit(14)


def test_there_are_none_where_the_steps_leave_no_room():
    assert not _fit_signed(filters(127, 1), 0.1003)
