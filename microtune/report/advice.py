"""Why a layer is slower than it could be, and what its author can change."""

from collections.abc import Iterator, Sequence

from microtune.kernels.c.plain import PlainLoops
from microtune.kernels.registry import schedules_for
from microtune.kernels.weights.formats import DENSE, format_in, formats_of
from microtune.model.convolution import CONVOLUTION_KINDS, Convolution
from microtune.model.graph import Node
from microtune.planning.problem import Build
from microtune.targets.target import Target

_MOVES = {"TRANSPOSE", "CONCATENATION", "PAD", "PADV2", "SLICE", "STRIDED_SLICE", "SPLIT", "PACK"}
_FEWEST_PRODUCTS = 16  # For each output. With fewer, finishing the outputs takes most of the time.


def advice_for(nodes: Sequence[Node], build: Build) -> str | None:
    """The first reason that holds for one of a row's nodes. The untuned build gets none."""
    reasons = (
        reason for node in nodes if node in build.configs for reason in _reasons(node, build)
    )
    return next(reasons, None)


def _reasons(node: Node, build: Build) -> Iterator[str]:
    target, family = build.library.target, build.configs[node].schedule
    dtype = node.inputs[0].dtype
    if node.kind in ("QUANTIZE", "DEQUANTIZE") and "float32" in (dtype, node.output.dtype):
        graph = build.library.graph
        if node.inputs[0] in graph.inputs or node.output in graph.outputs:
            yield "It converts floats at the model's edge. Export with int8 inputs and outputs."
        else:
            yield "It converts to or from floats, around an operator that was left unquantised."
    if node.kind in _MOVES:
        yield "It only moves data. The model may be able to keep one layout throughout."
    if dtype == "float32" and target.is_microcontroller:
        how = "floats" if "fpu" in target.features else "software floats, as this core has no FPU"
        yield f"It works in {how}. `microtune quantize` makes an int8 model, which is faster."
    if target.is_microcontroller and format_in(build.configs[node].knobs) == DENSE:
        for name, size in sorted(formats_of(node).items(), key=lambda item: item[1])[:1]:
            yield (
                f"In the {name} format, its weights would shrink from {node.inputs[1].nbytes:,}"
                f" bytes to about {size:,}, but take more time or RAM. --max-flash allows that."
            )
    if node.kind in CONVOLUTION_KINDS:
        yield from _convolution_reasons(Convolution.of(node), target)
    if family == PlainLoops.name:
        tiers = schedules_for(node, target)
        yield (
            "It runs as plain loops, since no faster kernel fits the memory limits or beat them."
            if tiers
            else f"It runs as plain loops: {target.name} has no fast kernel for {node.kind} with"
            f" these {dtype} operands and options."
        )


def _convolution_reasons(conv: Convolution, target: Target) -> Iterator[str]:
    if not conv.has_plain_weights:
        yield (
            "Its weights are computed, or have zero points, so they cannot be packed for a fast"
            " kernel. Use constant weights that are quantised symmetrically."
        )
    if conv.input.dtype == "int16":
        yield "Its activations are int16, which halves the values in a register. Try int8."
    products = conv.macs // conv.output.size
    if not conv.is_depthwise and products < _FEWEST_PRODUCTS:
        yield (
            f"Each output has only {products} products, so rescaling the outputs takes much of the"
            " time. Fewer outputs, by a stride or fewer filters, would save the most."
        )
    if conv.macs == conv.weights.size and target.memory.flash_wait_states:
        yield (
            "Each weight is used once, so it waits for flash. Fewer weights, or faster memory"
            " through --weights-section, would save time."
        )
