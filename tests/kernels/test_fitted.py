"""The lines that stand in for the reference's requantising, on every sum that a layer can have."""

import numpy as np
import pytest

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.thumb2.fitted import GAIN_BITS, SUM_BITS, fitted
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
