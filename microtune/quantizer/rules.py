"""What TFLite Micro can do in integers, and what it demands of the scales."""

from microtune.model.graph import Quantization


def _kinds(names: str) -> frozenset[str]:
    return frozenset(names.split())


# The position of the data, and the axis of the weights that counts the output's channels.
LAYERS = {
    "CONV_2D": (0, 0),
    "DEPTHWISE_CONV_2D": (0, 3),
    "FULLY_CONNECTED": (0, 0),
    "TRANSPOSE_CONV": (2, 0),
}
LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
RECURRENT = frozenset({LSTM, "SVDF"})
WEIGHTED = RECURRENT.union(LAYERS)
VARIABLES = _kinds("ASSIGN_VARIABLE READ_VARIABLE")
LOOP_MARKS = LOOP_VARIABLE, LOOP_END = "LOOP_VARIABLE", "LOOP_END"

# These copy, pick or average stored values, so all their tensors have one scale.
KEEP_SCALE = _kinds(
    """ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE
    DYNAMIC_UPDATE_SLICE GATHER GATHER_ND MAXIMUM MAX_POOL_2D MINIMUM MIRROR_PAD PACK PAD PADV2
    READ_VARIABLE REDUCE_MAX REDUCE_MIN RELU6 RESHAPE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    REVERSE_V2 SELECT_V2 SLICE SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V STRIDED_SLICE
    TRANSPOSE UNPACK"""
) | {LOOP_VARIABLE}
# Those of them that make no new values, and so round nothing.
MOVING = (
    KEEP_SCALE - _kinds("AVERAGE_POOL_2D MAXIMUM MINIMUM RELU6 RESIZE_BILINEAR") - {LOOP_VARIABLE}
)
_RESCALE = _kinds(
    """ABS ADD ARG_MAX ARG_MIN BATCH_MATMUL ELU HARD_SWISH L2_NORMALIZATION LEAKY_RELU LOGISTIC
    LOG_SOFTMAX MEAN MUL PRELU RELU RSQRT SOFTMAX SQUARED_DIFFERENCE SUB SUM SVDF TANH"""
)
_ONLY_INT8 = _kinds(
    """ARG_MAX ARG_MIN BATCH_TO_SPACE_ND DEPTH_TO_SPACE ELU GATHER GATHER_ND HARD_SWISH
    L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SVDF"""
)
_ALL = KEEP_SCALE | _RESCALE | {*LAYERS, LSTM}
IN_INTEGERS = {"int8": _ALL, "int16": _ALL - _ONLY_INT8}

_UNIT_16 = Quantization((2**-15,), (0,))
FIXED_OUTPUTS = {
    "int8": {
        "L2_NORMALIZATION": Quantization((2**-7,), (0,)),
        "LOGISTIC": Quantization((2**-8,), (-128,)),
        "LOG_SOFTMAX": Quantization((2**-4,), (127,)),
        "SOFTMAX": Quantization((2**-8,), (-128,)),
        "TANH": Quantization((2**-7,), (0,)),
    },
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), _UNIT_16),
}

# Beyond these inputs the result does not change, even in int16, so no steps are spent there.
SATURATING_RANGES = {
    "LOGISTIC": (-10.4, 10.4),
    "RELU": (0.0, float("inf")),
    "RELU6": (0.0, 6.0),
    "TANH": (-5.6, 5.6),
}
