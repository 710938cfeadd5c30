"""--state: an output that is an input's next value becomes a variable inside the model.

h -> model -> h_next        ->        read(state) -> h -> model -> h_next -> assign(state)
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from microtune.errors import InputError
from microtune.frontend.names import position_of
from microtune.model.graph import Graph, Node, Tensor

StatePairs = Mapping[str, str]  # The input's name, by the output's.


def with_state(graph: Graph, pairs: StatePairs) -> Graph:
    """If every output is state, as in a bare recurrent cell, the caller still gets them."""
    fed: dict[Tensor, int] = {}  # The position of each input's output.
    for output_name, input_name in pairs.items():
        position = position_of(output_name, graph.named_outputs, "output")
        tensor = graph.inputs[position_of(input_name, graph.inputs, "input")]
        if tensor in fed:
            raise InputError(f"--state gives input {tensor.label} two next values.", "Keep one.")
        _check_pair(graph.named_output(position), tensor)
        fed[tensor] = position

    # Every read comes before any assignment, so that states may depend on each other.
    states = {tensor: zeroed_state(tensor) for tensor in fed}
    reads = [Node("READ_VARIABLE", (state,), (tensor,)) for tensor, state in states.items()]
    writes = [node for t in fed for node in _assignment(graph.outputs[fed[t]], states[t])]
    positions = range(len(graph.outputs))
    kept = [position for position in positions if position not in fed.values()] or positions
    return replace(
        graph.wrapped(reads, writes),
        inputs=tuple(tensor for tensor in graph.inputs if tensor not in fed),
        outputs=tuple(graph.outputs[position] for position in kept),
        output_names=tuple(graph.named_output(position).signature_name for position in kept),
    )


def zeroed_state(like: Tensor) -> Tensor:
    """A variable that starts as real zeros."""
    zeros = np.broadcast_to(np.asarray(like.zero_point, like.dtype), like.shape)
    return replace(like, data=zeros, is_state=True, signature_name=None)


def _check_pair(output: Tensor, tensor: Tensor) -> None:
    def long_axes(each: Tensor) -> list[int]:
        return [size for size in each.shape if size != 1]

    are_reals = output.holds_reals and tensor.holds_reals
    if long_axes(output) != long_axes(tensor) or not (are_reals or output.dtype == tensor.dtype):
        raise InputError(
            f"Output {output.label} is {output.dtype} {list(output.shape)}, so it cannot be the"
            f" next value of input {tensor.label}, which is {tensor.dtype} {list(tensor.shape)}.",
            "Check the pairs given to --state. `microtune inspect` lists the inputs and outputs.",
        )


def _assignment(value: Tensor, state: Tensor) -> Iterator[Node]:
    """A converter may give the two ends different scales. It is the real value that is fed back."""
    wanted = replace(state, name=f"{state.name} (next)", data=None, is_state=False)
    is_scaled_alike = (value.dtype, value.quantization) == (state.dtype, state.quantization)
    if value.holds_reals and state.holds_reals and not is_scaled_alike:
        converted = replace(wanted, shape=value.shape)
        yield Node("QUANTIZE" if state.quantization else "DEQUANTIZE", (value,), (converted,))
        value = converted
    if value.shape != state.shape:
        yield Node("RESHAPE", (value,), (wanted,))
        value = wanted
    yield Node("ASSIGN_VARIABLE", (value,), (state,))
