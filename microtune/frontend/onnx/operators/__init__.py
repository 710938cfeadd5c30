"""The ONNX operators that are read, by name. Those of another domain have it as a prefix."""

from microtune.frontend.onnx import classical
from microtune.frontend.onnx.operators import (
    control,
    elementwise,
    fourier,
    indexing,
    layers,
    movement,
    quantized,
    recurrent,
    resize,
    sampling,
    windows,
)

_MODULES = (
    *(elementwise, movement, indexing, layers, windows, resize, sampling, fourier, recurrent),
    *(control, quantized, classical),
)

CONVERTERS = {name: each for module in _MODULES for name, each in module.CONVERTERS.items()}

# These are converted as the functions that the standard defines them to be.
BY_DEFINITION = frozenset(
    """Attention Celu CenterCropPad DynamicQuantizeLinear
    Mish RMSNormalization RotaryEmbedding Shrink Softsign Swish ThresholdedRelu""".split()
)

QUANTIZING = frozenset(name.rpartition(".")[2] for name in quantized.QUANTIZED)
