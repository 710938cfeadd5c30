"""Why a layer is slower than it could be, and what its author can change."""

from collections.abc import Iterator, Sequence

from microtune.kernels.c.plain import PlainLoops
from microtune.kernels.registry import schedules_for
from microtune.kernels.weights.formats import DENSE, format_in, formats_of
from microtune.model.convolution import CONVOLUTION_KINDS, Convolution
from microtune.model.graph import Node
from microtune.planning.problem import Build
from microtune.program.library import Library
from microtune.report.cliffs import CLIFF, elements, macs, slowness

_MOVES = {"TRANSPOSE", "CONCATENATION", "PAD", "PADV2", "SLICE", "STRIDED_SLICE", "SPLIT", "PACK"}
_ONLY_FLOAT = {"TREES", "SQUARED_DISTANCES", "COUPLE_PAIRS"}  # `quantize` refuses these.
# It has no figure of its own, so that layers with the same cause are listed together.
_CLIFF = f"It takes at least {CLIFF} times as long as ordinary int8 layers with as much work"
_FEWEST_PRODUCTS = 16  # For each output. With fewer, finishing the outputs takes most of the time.


def advice_for(
    nodes: Sequence[Node], build: Build, cycles: int | None, is_external: bool
) -> str | None:
    """The first reason that holds for one of a row's nodes. The untuned build gets none.

    A row whose measured `cycles` show a cliff always gets one. `is_external` is whether any of its
    weights are in external flash.
    """
    if not (chosen := [node for node in nodes if node in build.configs]):
        return None
    is_cliff = False
    if cycles and not any(node.bodies for node in nodes):  # A branch's or a loop's work varies.
        is_cliff = slowness(nodes, cycles, build.library.target) >= CLIFF
    if is_cliff and is_external:
        return f"{_CLIFF}, and its weights are in external flash. Fewer weights may fit inside."
    reasons = (reason for node in chosen for reason in _reasons(node, build, is_cliff))
    return next(reasons, _cliff_reason(chosen, build) if is_cliff else None)


def _cliff_reason(nodes: Sequence[Node], build: Build) -> str:
    node = max(nodes, key=lambda node: (macs(node), elements(node)))
    if node.inputs[0].dtype == "int16" and node.inputs[0].quantization:
        return f"{_CLIFF}, and its activations are int16. Try int8."
    return (
        f"{_CLIFF}. No kernel that fits the memory limits beat `{build.configs[node].schedule}`"
        f" for this {node.kind}. Loosen any limits, or make the layer smaller."
    )


def _reasons(node: Node, build: Build, is_cliff: bool) -> Iterator[str]:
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
        can_quantize = all(each.kind not in _ONLY_FLOAT for each in build.library.graph.nodes)
        if can_quantize:
            yield f"It works in {how}. `microtune quantize` makes an int8 model, which is faster."
        elif node.kind == "TREES":
            yield "Its time goes with the number of trees and their depth."
    # For a layer that is far too slow, saving flash is not the first thing to say.
    if target.is_microcontroller and not is_cliff and format_in(build.configs[node].knobs) == DENSE:
        for name, size in sorted(formats_of(node).items(), key=lambda item: item[1])[:1]:
            yield (
                f"In the {name} format, its weights would shrink from {node.inputs[1].nbytes:,}"
                f" bytes to about {size:,}, but take more time or RAM. --max-flash allows that."
            )
    if node.kind in CONVOLUTION_KINDS:
        yield from _convolution_reasons(Convolution.of(node), build.library)
    if family == PlainLoops.name:
        tiers = schedules_for(node, target)
        yield (
            "It runs as plain loops, since no faster kernel fits the memory limits or beat them."
            if tiers
            else f"It runs as plain loops: {target.name} has no fast kernel for {node.kind} with"
            f" these {dtype} operands and options."
        )


def _convolution_reasons(conv: Convolution, library: Library) -> Iterator[str]:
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
    waits = library.target.memory.flash_wait_states
    if conv.macs == conv.weights.size and waits and not _is_in_ram(conv.node, library):
        yield (
            "Each weight is used once, so it waits for flash. Fewer weights, or a --max-ram with"
            " room for them, would save time."
        )


def _is_in_ram(node: Node, library: Library) -> bool:
    parts = (part for call in library.plan.calls for part in call.parts if part.is_layer)
    own = (part.kernel.constants for part in parts if part.node.indices == node.indices)
    return any(library.places.of(*constants) == "ram" for constants in own)
