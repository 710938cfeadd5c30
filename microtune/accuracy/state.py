"""Samples that stand in for a model's state, where the model should have been fed its own."""

import numpy as np

from microtune.errors import InputError
from microtune.model.graph import Graph
from microtune.samples.reader import Samples
from microtune.samples.source import long_axes


def check_state_is_named(graph: Graph, samples: Samples) -> None:
    """Refuses an input that never varies, if an output has its shape."""
    outputs = graph.named_outputs
    alike = {
        position: found
        for position, tensor in enumerate(graph.inputs)
        if (found := [t for t in outputs if long_axes(t.shape) == long_axes(tensor.shape)])
    }
    if len(graph.inputs) < 2 or len(samples) < 2 or not alike:
        return
    remaining = samples.for_inputs(graph.inputs)
    first = next(remaining)
    for sample in remaining:
        alike = {i: found for i, found in alike.items() if np.array_equal(sample[i], first[i])}
        if not alike:
            return
    pairs: dict[str, str] = {}
    for position, found in reversed(alike.items()):  # State is usually last on both sides.
        names = [t.signature_name or t.name for t in found]
        name = next((each for each in reversed(names) if each not in pairs.values()), names[-1])
        pairs[graph.inputs[position].signature_name or graph.inputs[position].name] = name
    position = next(iter(alike))
    options = " ".join(f"--state {output}={name}" for name, output in reversed(pairs.items()))
    raise InputError(
        f"The input {graph.inputs[position].label} is the same in every sample, and an output has"
        " its shape. If it is the model's state, these samples say nothing of how it behaves.",
        f"Name each output that is fed back, as in {options}, and give samples of the other"
        " inputs, in order. If it is not state, give samples in which it varies.",
    )
