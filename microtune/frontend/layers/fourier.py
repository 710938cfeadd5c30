"""Fourier transforms, in the real FFT that TFLite Micro has.

A tensor here ends in two axes: its samples or bins, and then 1 part for real numbers or 2 for
complex ones. A length that has no FFT, or is too short to gain from one, takes a matrix.
"""

import math

import numpy as np

from microtune.frontend.graph_builder import GraphBuilder
from microtune.frontend.layers import arithmetic, movement
from microtune.frontend.layers.movement import positions, sliced, take
from microtune.model.graph import Tensor, constant
from microtune.ops.signal.fourier import is_fast_length

_SHORTEST_FFT = 16
_FLOAT_CODE = 0  # The signal library's option T.


def framed(graph: GraphBuilder, signals: Tensor, size: int, step: int) -> Tensor:
    """From (batch, samples, parts) to (batch, frames, size, parts).

    Samples are gathered in the longest blocks that will do, which keeps the indices few.
    """
    batch, length, parts = signals.shape
    count = (length - size) // step + 1
    block = math.gcd(size, step) if count > 1 else size
    signals = sliced(graph, signals, {1: slice(length - length % block)})
    blocks = graph.reshape(signals, (batch, length // block, block * parts))
    frame, place = np.divmod(positions(count * size // block), size // block)
    frames = take(graph, blocks, frame * step // block + place, 1)
    return graph.reshape(frames, (batch, count, size, parts))


def windowed(graph: GraphBuilder, frames: Tensor, window: Tensor) -> Tensor:
    if frames.shape[-1] == 2:
        return graph.elementwise("MUL", frames, graph.reshape(window, (window.size, 1)))
    return graph.reshape(graph.elementwise("MUL", _real(graph, frames), window), frames.shape)


def transform(
    graph: GraphBuilder, data: Tensor, length: int, is_half: bool, is_inverse: bool = False
) -> Tensor:
    """The data is cut to the length, or padded with zeros.

    With `is_half`, the spectrum has only the bins up to the middle, and an inverse is real.
    """
    if length < _SHORTEST_FFT or not is_fast_length(length):
        return _by_matrix(graph, data, length, is_half, is_inverse)
    if is_inverse and is_half:
        return _real_inverse(graph, data, length)
    axis = len(data.shape) - 2
    data, bins = sliced(graph, data, {axis: slice(length)}), positions(length)
    bins = -bins % length if is_inverse else bins[: length // 2 + 1] if is_half else bins
    parts = (sliced(graph, data, {axis + 1: slice(i, i + 1)}) for i in range(data.shape[-1]))
    result, *imaginary = (_of_reals(graph, _real(graph, part), length, bins) for part in parts)
    if imaginary:  # F(a + ib) = F(a) + i F(b)
        swapped = take(graph, imaginary[0], np.array([1, 0]), axis + 1)
        result = graph.elementwise("ADD", result, _times(graph, swapped, np.array([-1, 1])))
    return graph.elementwise("MUL", result, 1 / length) if is_inverse else result


def magnitude(graph: GraphBuilder, data: Tensor) -> Tensor:
    squares = graph.elementwise("SQUARE", data)
    power = arithmetic.reduce(graph, "SUM", squares, [len(data.shape) - 1], keeps_axes=False)
    return graph.elementwise("SQRT", power)


def _real(graph: GraphBuilder, data: Tensor) -> Tensor:
    return graph.reshape(data, data.shape[:-1])


def _times(graph: GraphBuilder, data: Tensor, factors: np.ndarray) -> Tensor:
    return graph.elementwise("MUL", data, constant("signs", factors.astype(np.float32)))


def _of_reals(graph: GraphBuilder, samples: Tensor, length: int, bins: np.ndarray) -> Tensor:
    """A bin past the middle is the conjugate of its mirror image."""
    rows = samples.shape[:-1]
    half = graph.add(
        "SIGNAL_RFFT", [samples], (*rows, length + 2), T=_FLOAT_CODE, fft_length=length
    )
    half = graph.reshape(half, (*rows, length // 2 + 1, 2))
    spectrum = take(graph, half, np.minimum(bins, length - bins), len(rows))
    signs = np.where(2 * bins[:, None] > length, [1, -1], 1)
    return _times(graph, spectrum, signs) if signs.min() < 0 else spectrum


def _real_inverse(graph: GraphBuilder, data: Tensor, length: int) -> Tensor:
    *rows, bins, parts = data.shape
    widths = np.array([*[(0, 0)] * len(rows), (0, length // 2 + 1 - bins), (0, 2 - parts)])
    half = movement.pad(graph, data, widths) if widths.any() else data
    half = graph.reshape(half, (*rows, length + 2))
    samples = graph.add("SIGNAL_IRFFT", [half], (*rows, length), T=_FLOAT_CODE, fft_length=length)
    return graph.reshape(samples, (*rows, length, 1))


def _by_matrix(
    graph: GraphBuilder, data: Tensor, length: int, is_half: bool, is_inverse: bool
) -> Tensor:
    *rows, size, parts = data.shape
    is_real = is_inverse and is_half
    outputs = length // 2 + 1 if is_half and not is_inverse else length
    frequency, time = np.divmod(positions(outputs * size).reshape(outputs, size), size)
    waves = np.exp(-2j * np.pi * (frequency * time % length) / length)
    waves = waves.conj() / length if is_inverse else waves
    # How often each input counts. In half a spectrum, most stand for their mirror images too.
    place = np.arange(size)
    waves *= (2 * place <= length) * (1 + (2 * place % length > 0)) if is_real else place < length
    products = np.stack([waves, 1j * waves][:parts], -1)
    matrix = np.stack([products.real, products.imag][: 1 if is_real else 2], 1)
    weights = constant("waves", matrix.reshape(-1, size * parts).astype(np.float32))
    result = arithmetic.dense(graph, graph.reshape(data, (*rows, size * parts)), weights)
    return graph.reshape(result, (*rows, *matrix.shape[:2]))
