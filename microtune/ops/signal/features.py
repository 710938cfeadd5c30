"""From a frame of sound to a compressed filter bank. All of it is in integers."""

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.ops.operator import Operator, known, require
from microtune.ops.routines import routine_kernel
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Kernel

_GAIN_TABLE_SIZE = 125


def _require_shifts(node: Node, *names: str) -> None:
    for name in names:
        require(0 <= node.options[name] < 32, f"its {name} must be from 0 to 31")


def _limits(weights: Tensor) -> tuple[int, int]:
    values = np.asarray(weights.data) if weights.is_constant else np.array([-32768, 32767])
    return int(values.min()), int(values.max())


def _window(node: Node, code: ComputeBuilder) -> Kernel:
    source, window = node.inputs
    _require_shifts(node, "shift")
    require(source.size % window.size == 0, "its window does not fit its input")
    limits = _limits(window)
    can_saturate = limits[0] < 0 or limits[1] > 1 << node.options["shift"]
    rows = source.size // window.size
    return routine_kernel(
        node, "apply_window", can_saturate=can_saturate, rows=rows, size=window.size
    )


def _auto_scale(node: Node, code: ComputeBuilder) -> Kernel:
    return routine_kernel(node, "auto_scale", size=node.output.size)


def _energy(node: Node, code: ComputeBuilder) -> Kernel:
    """TFLite Micro leaves the bins outside the range unwritten. Here they are 0."""
    start, end, size = node.options["start_index"], node.options["end_index"], node.output.size
    require(
        0 <= start <= end <= min(size, node.inputs[0].size // 2), "its range is outside its input"
    )
    return routine_kernel(node, "energy", size=size)


def _filter_bank(node: Node, code: ComputeBuilder) -> Kernel:
    (source, rising, falling), count = node.inputs[:3], node.options["num_channels"] + 1
    bins, starts, widths = (known(t, "channels")[:count].astype(int) for t in node.inputs[3:])
    require(len(bins) == len(starts) == len(widths) == count, "its tables are too short")
    for first, size in ((bins, source.size), (starts, min(rising.size, falling.size))):
        is_inside = (widths <= 0) | ((first >= 0) & (first + widths <= size))
        require(is_inside.all(), "a channel reaches outside its input or its weights")
    is_positive = all(_limits(weights)[0] >= 0 for weights in (rising, falling))
    return routine_kernel(node, "filter_bank", is_positive=is_positive)


def _square_root(node: Node, code: ComputeBuilder) -> Kernel:
    return routine_kernel(node, "square_root", size=node.output.size)


def noise_state(node: Node) -> list[Tensor]:
    source = node.inputs[0]
    return [
        Tensor(
            "noise", source.shape, "uint32", data=np.zeros(source.shape, "uint32"), is_state=True
        )
    ]


def _subtract_noise(node: Node, code: ComputeBuilder) -> Kernel:
    require(node.options["num_channels"] == node.output.size, "its channels do not fit its input")
    _require_shifts(node, "smoothing_bits", "spectral_subtraction_bits")
    factors = (
        value for name, value in node.options.items() if "smoothing" in name or "signal" in name
    )
    require(all(0 <= factor < 2**31 for factor in factors), "a factor is out of range")
    return routine_kernel(node, "subtract_noise")


def _control_gain(node: Node, code: ComputeBuilder) -> Kernel:
    source, noise, table = node.inputs
    require(noise.size == source.size, "its noise estimate does not fit its input")
    require(table.size >= _GAIN_TABLE_SIZE, f"its table has under {_GAIN_TABLE_SIZE} entries")
    _require_shifts(node, "snr_shift")
    return routine_kernel(node, "control_gain", size=source.size)


def _logarithm(node: Node, code: ComputeBuilder) -> Kernel:
    _require_shifts(node, "input_correction_bits")
    require(0 < node.options["output_scale"] < 2**31, "its output_scale is out of range")
    fractions = np.arange(129) / 128
    excess = np.rint(65536 * (np.log2(1 + fractions) - fractions)).astype(np.uint16)
    return routine_kernel(node, "logarithm", {"excess": excess}, size=node.output.size)


OPERATORS = (
    Operator("SIGNAL_WINDOW", ("int16",), _window),
    Operator("SIGNAL_FFT_AUTO_SCALE", ("int16",), _auto_scale),
    Operator("SIGNAL_ENERGY", ("int16",), _energy),
    Operator("SIGNAL_FILTER_BANK", ("uint32",), _filter_bank),
    Operator(
        "SIGNAL_FILTER_BANK_SQUARE_ROOT",
        ("uint64",),
        _square_root,
        is_defined=lambda node, bits: bool(0 <= bits < 32),
        domain_operands=(1,),
    ),
    Operator("SIGNAL_FILTER_BANK_SPECTRAL_SUBTRACTION", ("uint32",), _subtract_noise),
    Operator("SIGNAL_PCAN", ("uint32",), _control_gain),
    Operator("SIGNAL_FILTER_BANK_LOG", ("uint32",), _logarithm),
)
