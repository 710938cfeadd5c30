"""Convolutions in three dimensions, which only LiteRT has. Their tensors are NDHWC."""

from tvm import te, tirx

from microtune.model.graph import Node
from microtune.model.window import Axis
from microtune.ops.convolution import epilogue
from microtune.ops.expressions import real
from microtune.ops.operator import Operator, require
from microtune.tir.compute import ComputeBuilder
from microtune.tir.kernel import Expr


def volume_axes(node: Node, sizes: tuple[int, ...]) -> list[Axis]:
    """Of a window that slides over a volume of these sizes."""
    axes = []
    for letter, size, taps in zip("dhw", sizes, node.inputs[1].shape, strict=False):
        steps = node.options[f"stride_{letter}"], node.options[f"dilation_{letter}_factor"]
        require(min(steps) > 0 and max(steps) * taps < 2**24, "its window is invalid")
        lost = (taps - 1) * steps[1] if node.options["padding"] == "VALID" else 0
        unpadded = Axis(size, max(-(-(size - lost) // steps[0]), 0), taps, *steps)
        axes.append(Axis(size, unpadded.output, taps, *steps, unpadded.after // 2))
    return axes


def _convolution(node: Node, code: ComputeBuilder) -> te.Tensor:
    """The weights are DHW, then the input's channels and the output's, or the reverse."""
    is_transposed = node.kind == "CONV_3D_TRANSPOSE"
    source, output, bias = (
        node.inputs[2 * is_transposed],
        node.output,
        node.optional(2 + is_transposed),
    )
    large, small = (output, source) if is_transposed else (source, output)
    axes = volume_axes(node, large.shape[1:4])
    fits = (large.shape[0], *(axis.output for axis in axes)) == small.shape[:4]
    fits &= node.inputs[1].shape[3:] == (large.shape[4], small.shape[4])
    require(
        fits and (not bias or bias.size == output.shape[4]), "its weights do not fit its shapes"
    )
    data, filters = code.read(source), code.read(node.inputs[1])
    finish = epilogue(node, code, bias, None)

    def total(n: Expr, *index: Expr) -> Expr:
        taps = [te.reduce_axis((0, axis.taps), "tap") for axis in axes]
        k, positions, conditions = te.reduce_axis((0, source.shape[4]), "k"), [], []
        for axis, i, tap, size in zip(axes, index, taps, source.shape[1:], strict=False):
            if is_transposed:
                offset = i + axis.before - tap * axis.dilation
                positions.append(offset // axis.stride)
                conditions.append(offset % axis.stride == 0)
            else:
                positions.append(i * axis.stride + tap * axis.dilation - axis.before)
            conditions += [positions[-1] >= 0, positions[-1] < size]
        weight = filters(*taps, *((index[3], k) if is_transposed else (k, index[3])))
        product = data(n, *positions, k) * weight
        return te.sum(tirx.if_then_else(tirx.all(*conditions), product, real(0)), axis=[*taps, k])

    totals = code.reduction(output.shape, total)
    return code.compute(output.shape, lambda *index: finish(totals(*index), index[4]))


def _macs(node: Node) -> int:
    small = node.output if node.kind == "CONV_3D" else node.inputs[2]
    return node.inputs[1].size * small.size // small.shape[4]


OPERATORS = (
    Operator("CONV_3D", ("float32",), _convolution, macs=_macs),
    Operator("CONV_3D_TRANSPOSE", ("float32",), _convolution, macs=_macs, data_operand=2),
)
