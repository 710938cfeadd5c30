"""The types that each operator's case can be drawn with."""

from microtune.frontend.tflite.operators import CONTRACTS
from microtune.ops.registry import OPERATORS
from tests.support.operator_cases import signal

_TYPES = {
    **dict.fromkeys(["LOGICAL_AND", "LOGICAL_OR", "LOGICAL_NOT"], ("bool",)),
    **dict.fromkeys(["REDUCE_ALL", "REDUCE_ANY"], ("bool",)),
    **dict.fromkeys(["SIGNAL_RFFT", "SIGNAL_IRFFT"], ("int16", "int32", "float32")),
    **dict.fromkeys(signal.OF_UINT32, ("uint32",)),
    "SIGNAL_FILTER_BANK_SQUARE_ROOT": ("uint64",),
    "DEQUANTIZE": ("int8", "int16", "uint8"),
    "QUANTIZE": ("int8", "int16", "uint8", "int32", "float32"),
    "CAST": ("int8", "int16", "int32", "int64", "uint32", "float32"),
}


def types_of(kind):
    return [
        dtype
        for dtype in _TYPES.get(kind, ("int8", "int16", "int32", "int64", "float32"))
        if dtype in OPERATORS[kind].dtypes and dtype not in CONTRACTS[kind].lacks.split()
    ]
