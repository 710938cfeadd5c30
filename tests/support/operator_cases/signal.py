"""Cases for TFLite Micro's signal library."""

import numpy as np

from microtune.model.graph import Tensor
from tests.support.layers import constant, single
from tests.support.operator_cases.drawing import case, pick

OF_UINT32 = (
    "SIGNAL_FILTER_BANK",
    "SIGNAL_FILTER_BANK_LOG",
    "SIGNAL_FILTER_BANK_SPECTRAL_SUBTRACTION",
    "SIGNAL_PCAN",
)
_TYPE_CODES = {"float32": 0, "int32": 2, "int16": 7}


def _array(dtype, *shape):
    return Tensor("array", shape, dtype)


@case("SIGNAL_RFFT", "SIGNAL_IRFFT")
def _fourier(rng, kind, dtype):
    length, rows = pick(rng, 4, 8, 32, 64, 512, 24, 60), pick(rng, 1, 2)
    spectrum, options = _array(dtype, rows, length + 2), {"T": _TYPE_CODES[dtype]}
    if kind == "SIGNAL_IRFFT":
        return single(kind, (spectrum,), _array(dtype, rows, length), fft_length=length, **options)
    samples = _array(dtype, rows, length - pick(rng, 0, 1))
    return single(kind, (samples,), spectrum, fft_length=length, **options)


@case("SIGNAL_WINDOW")
def _window(rng, kind, dtype):
    window = rng.integers(0, 4096, 30)
    window[::2] = pick(
        rng, 4096, 4097, -4096
    )  # With a shift of 12, only the first cannot saturate.
    operands = _array(dtype, 2, 30), constant(window, dtype)
    return single(kind, operands, _array(dtype, 2, 30), shift=pick(rng, 10, 12))


@case("SIGNAL_FFT_AUTO_SCALE")
def _auto_scale(rng, kind, dtype):
    size = pick(rng, 1, 1, 2, 9)
    return single(kind, (_array(dtype, size),), (_array(dtype, size), _array("int32")))


@case("SIGNAL_ENERGY")
def _energy(rng, kind, dtype):
    bounds = {"start_index": pick(rng, 0, 3), "end_index": pick(rng, 17, 20)}
    return single(kind, (_array(dtype, 40),), _array("uint32", 20), **bounds)


@case("SIGNAL_FILTER_BANK")
def _filter_bank(rng, kind, dtype):
    weights = [rng.integers(pick(rng, 0, 0, -99), 4096, 40) for _ in range(2)]
    channels = [rng.integers(0, high, 7) for high in (20, 30, 10)]
    tables = (constant(values, "int16") for values in (*weights, *channels))
    return single(kind, (_array(dtype, 30), *tables), _array("uint64", 6), num_channels=6)


@case("SIGNAL_FILTER_BANK_SQUARE_ROOT")
def _square_root(rng, kind, dtype):
    shifted = rng.integers(0, 2**63, 200, dtype) >> rng.integers(0, 60, 200, dtype)
    # The ends of the range, and both sides of squares and of the points where roots round up.
    roots = [
        1,
        2,
        46341,
        2**16 - 1,
        2**16,
        2**31,
        3037000500,
        2**32 - 1,
        *rng.integers(2**32, size=20).tolist(),
    ]
    edges = [root**2 + step for root in roots for step in (-1, 0, root, root + 1, 2 * root)]
    shifted[: len(edges)] = np.array(edges, dtype)
    data = pick(rng, _array(dtype, 200), constant(shifted, dtype))
    return single(kind, (data, constant(pick(rng, 0, 3))), _array("uint32", 200))


def _of_every_size(rng):
    return constant(rng.integers(0, 2**32, 200) >> rng.integers(0, 32, 200), "uint32")


@case("SIGNAL_FILTER_BANK_SPECTRAL_SUBTRACTION")
def _subtraction(rng, kind, dtype):
    return single(
        kind,
        (pick(rng, _array(dtype, 200), _of_every_size(rng)),),
        (_array(dtype, 200), _array(dtype, 200)),
        num_channels=200,
        smoothing=409,
        one_minus_smoothing=2**14 - 409,
        alternate_smoothing=983,
        alternate_one_minus_smoothing=2**14 - 983,
        smoothing_bits=pick(rng, 0, 10),
        min_signal_remaining=819,
        clamping=bool(rng.integers(2)),
        spectral_subtraction_bits=14,
    )


@case("SIGNAL_PCAN")
def _gain(rng, kind, dtype):
    data, table = _array(dtype, 200), constant(rng.integers(0, 3000, 125), "int16")
    operands = pick(rng, data, _of_every_size(rng)), _of_every_size(rng), table
    return single(kind, operands, _array(dtype, 200), snr_shift=pick(rng, 6, 20))


@case("SIGNAL_FILTER_BANK_LOG")
def _logarithm(rng, kind, dtype):
    data = pick(rng, _array(dtype, 200), _of_every_size(rng))
    options = {"input_correction_bits": pick(rng, 0, 3), "output_scale": pick(rng, 64, 1600)}
    return single(kind, (data,), _array("int16", 200), **options)


@case("SIGNAL_DELAY")
def _delay(rng, kind, dtype):
    length = pick(rng, 0, 3, 5, 12)
    return single(kind, (_array(dtype, 2, 5),), _array(dtype, 2, 5), delay_length=length)


@case("SIGNAL_FRAMER")
def _framer(rng, kind, dtype):
    size, frames = pick(rng, 3, 6, 7), pick(rng, 1, 2)
    outputs = _array(dtype, 2, frames, size), _array("bool")
    options = {"frame_size": size, "frame_step": 3, "prefill": bool(rng.integers(2))}
    return single(kind, (_array(dtype, 2, 3 * frames),), outputs, **options)


@case("SIGNAL_OVERLAP_ADD")
def _overlap(rng, kind, dtype):
    step, data = pick(rng, 2, 3, 7), _array(dtype, 2, 3, 7)
    return single(kind, (data,), _array(dtype, 2, 3 * step), T=_TYPE_CODES[dtype], frame_step=step)


@case("SIGNAL_STACKER")
def _stacker(rng, kind, dtype):
    left, right = pick(rng, (1, 0), (0, 2), (2, 1))
    return single(
        kind,
        (_array(dtype, 5),),
        (_array(dtype, 5 * (left + 1 + right)), _array("bool")),
        num_channels=5,
        stacker_left_context=left,
        stacker_right_context=right,
        stacker_step=pick(rng, 1, 2),
    )
