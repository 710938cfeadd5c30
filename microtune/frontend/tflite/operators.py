"""The contract of each operator that a .tflite file may hold. Any other is refused."""

from dataclasses import replace

from microtune.frontend.tflite import custom_operators, demands, flaws, shapes
from microtune.frontend.tflite.contract import Contract, Operand
from microtune.ops.operator import ACTIVATION_TYPES, ALL_TYPES

_INPUT, _OUTPUT = Operand("input"), Operand("output")
_FLAGS = Operand("output", ("bool",))
# Weights may be moved about on their way to a layer, with a scale for each channel.
_MOVED_IN = Operand("input", has_any_scales=True)
_MOVED_OUT = Operand("output", has_any_scales=True)
_BIAS = Operand("bias", ("float32", "int32", "int64"), has_any_scales=True).optional
_ACTIVATION = "fused_activation_function"
_WINDOW = f"{_ACTIVATION} padding stride_h stride_w"
_CONVOLUTION = f"{_WINDOW} dilation_h_factor dilation_w_factor"


def _indices(role: str, rank: int | None = None) -> Operand:
    return Operand(role, ("int32", "int64"), rank=rank)


def _int32(role: str, rank: int | None = None) -> Operand:
    return Operand(role, ("int32",), rank=rank)


def _weights(channel_axis: int | None = None) -> Operand:
    return Operand("weights", ("int8", "float32"), channel_axis)


def _each(kinds: str, contract: Contract) -> dict[str, Contract]:
    return dict.fromkeys(kinds.split(), contract)


_LITERT_KEEPS_SCALE = demands.for_types(demands.keeps_scale, "uint8", "int16")  # Only it has these.

_UNARY = Contract([_INPUT], [_OUTPUT], shapes.same)
_SYMMETRIC = replace(_UNARY, checks=[demands.symmetric_int16])
_BINARY = Contract([_INPUT, _INPUT], [_OUTPUT], shapes.broadcast)
_ARITHMETIC = replace(_BINARY, options=_ACTIVATION, checks=[demands.plain_int32])
_COMPARISON = replace(_BINARY, outputs=[_FLAGS], checks=[demands.small_scales])
_REDUCTION = Contract([_INPUT, _int32("axes")], [_OUTPUT], shapes.reduced, "keep_dims")
_RESIZE = Contract(
    [_INPUT, _int32("size", 1)], [_OUTPUT], shapes.resized, "align_corners half_pixel_centers"
)

_LAYERS = {
    "CONV_2D": Contract(
        [_INPUT, _weights(0), _BIAS],
        [_OUTPUT],
        shapes.convolution,
        f"{_CONVOLUTION} quantized_bias_type",
        checks=[demands.symmetric_int16],
        cautions=[demands.symmetric_weights],
    ),
    "DEPTHWISE_CONV_2D": Contract(
        [_INPUT, _weights(3), _BIAS],
        [_OUTPUT],
        shapes.convolution,
        f"{_CONVOLUTION} depth_multiplier",
        checks=[demands.symmetric_int16, demands.depthwise_filters],
        cautions=[demands.symmetric_weights],
        micro_flaw=flaws.depthwise,
    ),
    "FULLY_CONNECTED": Contract(
        [_INPUT, _weights(0), _BIAS],
        [_OUTPUT],
        shapes.dense,
        f"{_ACTIVATION} keep_num_dims quantized_bias_type",
        checks=[demands.bias_has_the_sums_scale],
        cautions=[demands.symmetric_weights],
    ),
    "TRANSPOSE_CONV": Contract(
        [_int32("shape"), _weights(0), _INPUT, _BIAS],
        [_OUTPUT],
        shapes.given_first,
        f"{_WINDOW} quantized_bias_type",
        checks=[demands.symmetric_int16],
        cautions=[demands.symmetric_weights],
        micro_flaw=flaws.wide_bias,
    ),
    "BATCH_MATMUL": Contract(
        [_INPUT, Operand("second input", ACTIVATION_TYPES)],
        [_OUTPUT],
        shapes.matrix_product,
        "adj_x adj_y",
        checks=[demands.symmetric_int16],
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Contract(
        [
            _INPUT,
            *[_weights().optional] * 11,
            *[_BIAS] * 4,
            _weights().optional,
            _BIAS,
            *[Operand("state", ACTIVATION_TYPES)] * 2,
            *[Operand("layer normalisation", ACTIVATION_TYPES).optional] * 4,
        ],
        [_OUTPUT],
        shapes.lstm,
        f"{_ACTIVATION} cell_clip proj_clip time_major",
        litert_steps=None,
    ),
    "SVDF": Contract(
        [
            _INPUT,
            _weights(),
            Operand("time weights", ACTIVATION_TYPES),
            _BIAS,
            Operand("state", ACTIVATION_TYPES),
        ],
        [_OUTPUT],
        shapes.svdf,
        f"{_ACTIVATION} rank",
        litert_steps=None,
    ),
    **_each(
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
        Contract(
            [_INPUT],
            [_OUTPUT],
            shapes.pool,
            f"{_WINDOW} filter_height filter_width",
            checks=[demands.pool_keeps_scale],
        ),
    ),
}

_ELEMENTWISE = {
    "ADD": replace(_ARITHMETIC, micro_flaw=flaws.addition),
    "SUB": _ARITHMETIC,
    "MUL": replace(_ARITHMETIC, checks=[demands.plain_int32, demands.symmetric_int16]),
    "DIV": replace(_ARITHMETIC, lacks="int64", micro_flaw=flaws.division),
    "SQUARED_DIFFERENCE": replace(_BINARY, checks=[demands.symmetric_int16]),
    **_each("FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR", _BINARY),
    "PRELU": replace(_BINARY, inputs=[_INPUT, Operand("slopes", ("int8", "float32"))]),
    "ADD_N": Contract(
        [_INPUT, _INPUT.repeated], [_OUTPUT], shapes.same, checks=[demands.inputs_share_scale]
    ),
    **_each("EQUAL NOT_EQUAL GREATER_EQUAL LESS LESS_EQUAL", _COMPARISON),
    "GREATER": replace(_COMPARISON, micro_flaw=flaws.greater),
    **_each("NEG SQUARE SQRT SIN COS FLOOR CEIL ROUND LOGICAL_NOT", _UNARY),
    **_each("ELU HARD_SWISH", _UNARY),
    **_each("ABS RELU", _SYMMETRIC),
    **_each("EXP LOG", replace(_SYMMETRIC, litert_steps=0)),
    "RSQRT": replace(_SYMMETRIC, litert_steps=None),
    "LEAKY_RELU": replace(_UNARY, options="alpha"),
    "LOGISTIC": replace(
        _UNARY,
        checks=[demands.symmetric_int16, demands.logistic_output],
        cautions=[demands.fixed_output(int8=(2**-8, -128))],
    ),
    "TANH": replace(
        _UNARY,
        checks=[demands.symmetric_int16, demands.fixed_output(int16=(2**-15, 0))],
        cautions=[demands.fixed_output(int8=(2**-7, 0))],
    ),
    "QUANTIZE": replace(_UNARY, outputs=[Operand("output", ("int8", "uint8", "int16", "int32"))]),
    # A constant is folded, in any type and with any scales. `ops` checks what is left.
    "DEQUANTIZE": Contract(
        [Operand("input", ("int8", "uint8", "int16", "float16"), has_any_scales=True)],
        [Operand("output", ("float32",))],
        shapes.same,
    ),
    "CAST": Contract(
        [Operand("input", (*ALL_TYPES, "float16"), has_any_scales=True)],
        [Operand("output", ALL_TYPES)],
        shapes.same,
    ),
}

_ALONG_AXES = {
    "SOFTMAX": Contract(
        [_INPUT],
        [Operand("output", ACTIVATION_TYPES)],
        shapes.same,
        "beta",
        checks=[demands.softmax_output],
    ),
    "LOG_SOFTMAX": replace(_UNARY, checks=[demands.fixed_output(int8=(2**-4, 127))]),
    "L2_NORMALIZATION": replace(_UNARY, cautions=[demands.fixed_output(int8=(2**-7, 0))]),
    **_each("MEAN SUM REDUCE_ALL", _REDUCTION),
    **_each("REDUCE_MAX REDUCE_MIN", replace(_REDUCTION, checks=[demands.keeps_scale])),
    **_each(
        "ARG_MAX ARG_MIN",
        Contract(
            [_INPUT, _indices("axis")],
            [_indices("output")],
            shapes.reduced,
            lacks="int16",
        ),
    ),
    "CUMSUM": Contract([_INPUT, _int32("axis")], [_OUTPUT], shapes.same, "exclusive reverse"),
}

# These copy or pick stored values. Both runtimes let the scale change under most of them.
_MOVEMENT = {
    **_each("MINIMUM MAXIMUM", _BINARY),
    "RELU6": _UNARY,
    "SELECT_V2": replace(_BINARY, inputs=[Operand("condition", ("bool",)), _INPUT, _INPUT]),
    "RESIZE_NEAREST_NEIGHBOR": _RESIZE,
    "RESIZE_BILINEAR": replace(_RESIZE, checks=[demands.one_way_of_aligning]),
    "RESHAPE": Contract(
        [_MOVED_IN, _indices("shape").optional], [_MOVED_OUT], shapes.reshaped, "new_shape"
    ),
    "DENSIFY": Contract([_MOVED_IN], [_MOVED_OUT], shapes.same),
    "SQUEEZE": Contract([_MOVED_IN], [_MOVED_OUT], shapes.squeezed, "squeeze_dims"),
    "EXPAND_DIMS": Contract([_MOVED_IN, _indices("axis")], [_MOVED_OUT], shapes.expanded),
    "TRANSPOSE": Contract([_MOVED_IN, _int32("permutation", 1)], [_MOVED_OUT], shapes.transposed),
    "SLICE": Contract([_MOVED_IN, *[_indices("bounds", 1)] * 2], [_MOVED_OUT], shapes.sliced),
    "STRIDED_SLICE": Contract(
        [_MOVED_IN, *[_int32("bounds")] * 3],
        [_MOVED_OUT],
        shapes.sliced,
        "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset",
        micro_flaw=flaws.strided_slice,
    ),
    "CONCATENATION": Contract(
        [_INPUT.repeated],
        [_OUTPUT],
        shapes.concatenated,
        "axis",
        counts_axes=True,
        checks=[demands.for_types(demands.keeps_scale, "int8", "uint8"), demands.symmetric_int16],
    ),
    "PACK": Contract(
        [_INPUT.repeated],
        [_OUTPUT],
        shapes.packed,
        "axis values_count",
        lacks="bool",
        counts_axes=True,
    ),
    "UNPACK": Contract(
        [_INPUT], [_OUTPUT.repeated], shapes.unpacked, "axis num", lacks="int64 uint32"
    ),
    "SPLIT": Contract(
        [_int32("axis"), _INPUT],
        [_OUTPUT.repeated],
        shapes.split,
        "num_splits",
        lacks="uint32 bool",
        counts_axes=True,
    ),
    "SPLIT_V": Contract(
        [_INPUT, _indices("sizes"), _int32("axis")],
        [_OUTPUT.repeated],
        shapes.split,
        "num_splits",
        lacks="uint32 bool",
        counts_axes=True,
    ),
    **_each(
        "PAD PADV2",
        Contract(
            [_INPUT, _indices("padding"), Operand("padding value").optional],
            [_OUTPUT],
            shapes.padded,
            lacks="uint32",
            checks=[demands.one_padding_value],
            micro_flaw=flaws.padding,
        ),
    ),
    "MIRROR_PAD": Contract(
        [_INPUT, _indices("padding", 2)],
        [_OUTPUT],
        shapes.padded,
        "mode",
        checks=[_LITERT_KEEPS_SCALE],
    ),
    "BROADCAST_TO": Contract([_INPUT, _indices("shape", 1)], [_OUTPUT], shapes.given_second),
    "REVERSE_V2": Contract([_INPUT, _int32("axes", 1)], [_OUTPUT], shapes.same, lacks="uint32"),
    "SPACE_TO_BATCH_ND": Contract(
        [_INPUT, _int32("block shape", 1), _int32("padding", 2)],
        [_OUTPUT],
        shapes.space_to_batch,
        checks=[_LITERT_KEEPS_SCALE],
        micro_flaw=flaws.space_to_batch,
    ),
    "BATCH_TO_SPACE_ND": Contract(
        [_INPUT, _int32("block shape", 1), _int32("crops", 2)],
        [_OUTPUT],
        shapes.batch_to_space,
        checks=[_LITERT_KEEPS_SCALE],
    ),
    **_each(
        "SPACE_TO_DEPTH DEPTH_TO_SPACE",
        Contract(
            [_INPUT], [_OUTPUT], shapes.depth_exchanged, "block_size", lacks="int16 uint32 bool"
        ),
    ),
    "GATHER": Contract(
        [_MOVED_IN, _indices("indices")],
        [_MOVED_OUT],
        shapes.gathered,
        "axis batch_dims",
        lacks="uint32",
    ),
    "GATHER_ND": Contract(
        [_INPUT, _indices("indices")], [_OUTPUT], shapes.gathered_nd, lacks="uint32"
    ),
    "EMBEDDING_LOOKUP": Contract(
        [_int32("indices"), _INPUT], [Operand("output", ALL_TYPES)], shapes.looked_up
    ),
    "DYNAMIC_UPDATE_SLICE": Contract(
        [_INPUT, Operand("update"), _indices("start", 1)], [_OUTPUT], shapes.same
    ),
    "FILL": Contract(
        [_indices("shape", 1), Operand("value", rank=0)],
        [_OUTPUT],
        shapes.given_first,
        checks=[_LITERT_KEEPS_SCALE],
    ),
}

_VOLUME = f"{_CONVOLUTION} stride_d dilation_d_factor"
_EXACT_UNARY = replace(_SYMMETRIC, litert_steps=0)

# What only LiteRT has.
_BEYOND_MICRO = {
    **_each("SIGN RELU_N1_TO_1 RELU_0_TO_1", _EXACT_UNARY),
    **_each(
        "REDUCE_ANY REDUCE_PROD",
        replace(_REDUCTION, checks=[demands.symmetric_int16], litert_steps=0),
    ),
    "GELU": replace(_EXACT_UNARY, options="approximate"),
    "POW": _BINARY,
    "SELECT": Contract(
        [Operand("condition", ("bool",)), _INPUT, _INPUT], [_OUTPUT], shapes.selected
    ),
    "TILE": Contract([_INPUT, _indices("counts", 1)], [_OUTPUT], shapes.tiled, lacks="uint32"),
    "RANGE": Contract([Operand("bound", rank=0)] * 3, [_OUTPUT], shapes.counted),
    "TOPK_V2": Contract([_INPUT, _int32("k")], [_OUTPUT, _int32("indices")], shapes.top),
    "BUCKETIZE": Contract([_INPUT], [_int32("output")], shapes.same, "boundaries"),
    "ONE_HOT": Contract(
        [_indices("indices"), _int32("depth"), *[Operand("value")] * 2],
        [_OUTPUT],
        shapes.one_hot,
        "axis",
        lacks="int16 uint32",
        counts_axes=True,
    ),
    "CONV_3D": Contract(
        [_INPUT, Operand("weights"), Operand("bias").optional], [_OUTPUT], shapes.volume, _VOLUME
    ),
    "CONV_3D_TRANSPOSE": Contract(
        [_int32("shape"), Operand("weights"), _INPUT, Operand("bias").optional],
        [_OUTPUT],
        shapes.given_first,
        _VOLUME,
    ),
}

_OTHERS = {
    "ZEROS_LIKE": replace(_UNARY, lacks="uint8 int16 uint32 bool"),
    "SHAPE": Contract([_MOVED_IN], [_indices("output")], shapes.of_shape),
    "BROADCAST_ARGS": Contract([_INPUT, _INPUT], [_OUTPUT], shapes.longest),
    # As `variables.py` leaves them: from the state to a value, and from a value to the state.
    **_each("READ_VARIABLE ASSIGN_VARIABLE", Contract([_INPUT], [_OUTPUT], shapes.stored)),
}

CONTRACTS: dict[str, Contract] = (
    _LAYERS
    | _ELEMENTWISE
    | _ALONG_AXES
    | _BEYOND_MICRO
    | _OTHERS
    | custom_operators.CONTRACTS
    | {
        kind: replace(contract, cautions=[demands.keeps_scale])
        for kind, contract in _MOVEMENT.items()
    }
)
