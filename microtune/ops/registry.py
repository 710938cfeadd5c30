"""The supported operators, by kind."""

from microtune.ops import (
    binary,
    circular,
    control,
    convolution,
    decoding,
    detection,
    indexing,
    logic,
    movement,
    normalization,
    pooling,
    ranking,
    recurrent,
    resize,
    rings,
    running,
    special,
    support_vectors,
    trees,
    unary,
    volumes,
)
from microtune.ops.operator import Operator
from microtune.ops.signal import features, fourier, streams

_MODULES = (
    convolution,
    binary,
    unary,
    logic,
    normalization,
    pooling,
    movement,
    indexing,
    resize,
    recurrent,
    running,
    special,
    circular,
    rings,
    control,
    decoding,
    detection,
    features,
    fourier,
    streams,
    ranking,
    volumes,
    support_vectors,
    trees,
)

OPERATORS: dict[str, Operator] = {
    operator.kind: operator for module in _MODULES for operator in module.OPERATORS
}
