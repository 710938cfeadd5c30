"""--stream: the model gets a window that slides, and its caller gives only the newest elements.

This form runs the whole model on every hop. It is the reference for `rewrites/hops.py`.
"""

from dataclasses import replace

from microtune.errors import InputError
from microtune.frontend.checking import checked
from microtune.frontend.state import zeroed_state
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.stream import Stream
from microtune.streaming.timelines import Timelines

_LITTLE = 0.1  # Of the work.


def with_window(
    graph: Graph, hop: int, axis: int | None, hop_seconds: float | None = None
) -> Graph:
    """The largest input slides, and so does any other that is as long on that axis."""
    if hop < 1 or not graph.inputs:
        raise InputError("--stream takes a hop of at least 1, for a model that has an input.")
    signal = max(graph.inputs, key=lambda tensor: tensor.size)
    axis = _time_axis(graph, signal, hop) if axis is None else axis
    if axis not in range(len(signal.shape)):
        raise InputError(f"{_described(signal)}, so it has no axis {axis}.", "Axes count from 0.")
    if hop > signal.shape[axis]:
        raise InputError(
            f"{_described(signal)}, so a hop of {hop} is longer than its window on axis {axis}.",
            "Give another --stream-axis, or leave out --stream and pass whole windows.",
        )
    nodes, inputs = list[Node](), list(graph.inputs)
    for position, window in enumerate(graph.inputs):
        if window.shape[axis : axis + 1] == signal.shape[axis : axis + 1]:
            shape = (*window.shape[:axis], hop, *window.shape[axis + 1 :])
            new, history = replace(window, shape=shape), zeroed_state(window)
            nodes.append(Node("CIRCULAR_PUSH", (new, history), (history,), {"time_axis": axis}))
            nodes.append(Node("READ_VARIABLE", (history,), (window,)))
            inputs[position] = new
    stream = Stream(hop, signal.shape[axis], axis, hop_seconds)
    return replace(graph.wrapped(nodes), inputs=tuple(inputs), stream=stream)


def _time_axis(graph: Graph, signal: Tensor, hop: int) -> int:
    """Where layers slide along two axes, the first is taken only if the other would gain little."""
    axes = [axis for axis, size in enumerate(signal.shape) if size > 1]
    if len(axes) > 1:
        savings = {axis: 1 - Timelines(checked(with_window(graph, 1, axis))).work for axis in axes}
        useful = [axis for axis in axes if savings[axis] > 0]
        is_first = bool(useful) and savings[useful[0]] > _LITTLE
        axes = (
            useful[:1]
            if is_first and all(savings[a] < _LITTLE for a in useful[1:])
            else useful or axes
        )
    # The hop is looked at last. Otherwise one that is too long would pick the features' axis.
    axes = [axis for axis in axes if signal.shape[axis] >= hop] or axes[:1]
    if len(axes) != 1:
        choices = f"It may be {' or '.join(map(str, axes))}." if axes else "None has two elements."
        raise InputError(
            f"{_described(signal)}, and it is not clear which axis is time. {choices}",
            "Give it with --stream-axis, counted from 0.",
        )
    return axes[0]


def _described(tensor: Tensor) -> str:
    return f"Input {tensor.label} has the shape {list(tensor.shape)}"
