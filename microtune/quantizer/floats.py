"""The float tensors that no scale can serve, which therefore stay as they are."""

from collections.abc import Iterable, Set

import numpy as np

from microtune.model.graph import Graph, Tensor
from microtune.quantizer import rules

_LEAST_MASK = 1e4  # What BERT adds. Others take 1e9, the largest float, or infinity.
_CARRYING_MASKS = rules.KEEP_SCALE | {"ADD", "MUL", "SUB"}
_CARRYING_VARIANCES = {"ADD", "MAXIMUM", "MEAN", "MUL", "RESHAPE", "SUM"}


def kept_in_float(graph: Graph) -> set[Tensor]:
    kinds = _whole_numbers, _masked_scores, _variances, _normalised, _signals
    return {tensor for kind in kinds for tensor in kind(graph)}


def _signals(graph: Graph) -> set[Tensor]:
    """Samples on their way to an FFT. Rounding them would drown the quiet bins."""
    samples = (node.inputs[0] for node in graph.nodes if node.kind == "SIGNAL_RFFT")
    return _with_sources(graph, samples, rules.KEEP_SCALE | {"ADD", "MUL", "SUB"})


def _whole_numbers(graph: Graph) -> set[Tensor]:
    """Tokens and classes that travel as floats. An error of one step would turn each into
    another."""
    cast = (n.inputs[0] for n in graph.nodes if n.kind == "CAST" and n.output.dtype != "float32")
    detected = (t for n in graph.nodes if n.kind == "DETECTION_POSTPROCESS" for t in n.outputs)
    return _with_sources(graph, cast, rules.KEEP_SCALE) | set(detected)


def _masked_scores(graph: Graph) -> set[Tensor]:
    """Attention hides a score from its softmax with a number that dwarfs all the others."""
    masked = set[Tensor]()
    for node in graph.nodes:
        masked.update(filter(_is_mask, node.inputs))
        if node.kind in _CARRYING_MASKS and not masked.isdisjoint(node.inputs):
            masked.update(node.outputs)
    scores = (node.inputs[0] for node in graph.nodes if node.kind in ("SOFTMAX", "LOG_SOFTMAX"))
    return masked & _with_sources(graph, scores, _CARRYING_MASKS)


def _variances(graph: Graph) -> set[Tensor]:
    """Squares and their means, on the way to a root or a logarithm, and that result.

    Equal steps are far too coarse for their small values, which then count the most.
    """
    found = set[Tensor]()
    for node in reversed(graph.nodes):
        variables = [tensor for tensor in node.inputs if not tensor.is_constant]
        if node.kind in ("LOG", "RSQRT", "SQRT"):
            found.update((*variables, node.output))
        elif node.output in found and node.kind in _CARRYING_VARIANCES and len(variables) == 1:
            found.update(variables)
    return found


def _normalised(graph: Graph) -> set[Tensor]:
    """Products with an inverse. One silent row makes that so large that the rest are lost."""
    factors, products = set[Tensor](), set[Tensor]()
    for node in graph.nodes:
        variables = {tensor for tensor in node.inputs if not tensor.is_constant}
        is_inverse = node.kind == "RSQRT" or (node.kind == "DIV" and node.inputs[0].is_constant)
        if is_inverse or (node.kind in ("MUL", "RESHAPE") and variables <= factors):
            factors.add(node.output)
        elif node.kind == "MUL" and variables & factors:
            products.add(node.output)
    return products


def _is_mask(tensor: Tensor) -> bool:
    is_float = tensor.is_constant and tensor.dtype == "float32"
    return is_float and bool(np.any(np.abs(np.asarray(tensor.data)) >= _LEAST_MASK))


def _with_sources(graph: Graph, tensors: Iterable[Tensor], kinds: Set[str]) -> set[Tensor]:
    """These floats, and those that reach them through operators of these kinds."""
    found = set(tensors)
    for node in reversed(graph.nodes):
        if node.kind in kinds and not found.isdisjoint(node.outputs):
            found.update(node.inputs)
    return {tensor for tensor in found if tensor.dtype == "float32"}
