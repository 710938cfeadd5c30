"""Measuring each float tensor on the samples."""

from dataclasses import dataclass

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Graph, Tensor
from microtune.quantizer.batches import Batches
from microtune.quantizer.extents import Extent, Extents
from microtune.quantizer.simulation import Simulator


@dataclass(frozen=True)
class Calibration:
    whole: Extents
    fitted: Extents  # Without the samples that are held out.


def calibrated(graph: Graph, batches: Batches, simulator: Simulator) -> Calibration:
    used = (tensor for node in graph.nodes for tensor in (*node.inputs, *node.outputs))
    tensors = [
        tensor
        for tensor in dict.fromkeys([*graph.inputs, *used])
        if tensor.dtype == "float32" and not tensor.is_constant
    ]
    edges = {*graph.inputs, *graph.outputs}
    fitted = {t: Extent.of(np.asarray(t.data)[None]) for t in tensors if t.is_state}
    held_out: dict[Tensor, Extent] = {}
    for batch, found in simulator.run(graph, batches, tensors):
        for tensor, values in zip(tensors, found, strict=True):
            if tensor in edges and not np.isfinite(values).all():
                row = np.isfinite(values).reshape(len(values), -1).all(1).argmin()
                raise InputError(
                    f"With sample {batch.numbers[row]}, {tensor.label} has NaN or infinite values.",
                    "Give samples that are prepared as in training.",
                )
            for extents, rows in ((fitted, ~batch.is_held_out), (held_out, batch.is_held_out)):
                if rows.any():
                    extents[tensor] = Extent.of(values[rows]).joined(extents.get(tensor))
    return Calibration({t: fitted[t].joined(held_out.get(t)) for t in tensors}, fitted)
