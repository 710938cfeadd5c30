"""The small cores' short requantiser, on every sum near its stairs."""

import numpy as np
import pytest

from microtune.kernels.epilogue import Epilogue
from microtune.kernels.thumb1_rv32.staircase import fit_staircase
from microtune.model.quantization import quantize_multiplier
from tests.support.extremes import tensor

_WORD = 2**32


def _run(stairs, sums):
    """What `Staircase.apply` emits, in unsigned words."""
    least, *parts = (int(each) % _WORD for each in stairs.table[0])
    pieces, (offset, *lift) = parts[: stairs.pieces], parts[stairs.pieces :]
    value = (int(stairs.starts[0]) - sums) % _WORD + least
    value = np.where(value < _WORD, value, (value >> 31 & 1) * least).astype(np.uint32)
    line = np.zeros_like(value)
    for piece in pieces:
        line = (line >> stairs.bits) + value * np.uint32(piece)
    line = line.astype(np.int64) + offset
    line += (line >= _WORD) * sum(lift)
    return ((line >> 24) + stairs.origin).astype(np.int8)


@pytest.mark.parametrize("activation", ["NONE", "RELU"])
def test_every_sum_gives_the_reference_output(activation):
    rng, signed = np.random.default_rng(0), 0
    for _ in range(150):
        factor, zero_point = 2 ** rng.uniform(-8, -0.01), int(rng.choice([-128, -127, 0, 9, 127]))
        reach = round(300 / factor)
        ends = np.sort(rng.integers(-reach, reach, 2)) if rng.random() < 0.5 else (-reach, reach)
        ends = (ends[0], ends[0]) if rng.random() < 0.05 else ends
        columns = np.array([0, *quantize_multiplier(factor), *ends], np.int64)[:, None]
        epilogue = Epilogue(tensor((1, 1), 1, zero_point), activation, *columns)
        stairs, sums = fit_staircase(epilogue), np.arange(ends[0], ends[1] + 1)
        np.testing.assert_array_equal(_run(stairs, sums), epilogue.outputs(sums[:, None])[:, 0])
        signed += stairs.is_signed
    assert (signed > 40) if activation == "NONE" else not signed
