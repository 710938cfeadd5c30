"""Weights that many steps read, as those of a recurrent layer, are copied from flash only once.

The copy is made before the first of those steps, and stays in the arena until the last. Each turn
of a loop counts as a step.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Node, Tensor, constant
from microtune.ops.control import repeats
from microtune.program.call import Call
from microtune.program.control import passing_on
from microtune.program.memory import MemoryPlan
from microtune.program.packing import aligned
from microtune.targets.memory import MemoryCosts
from microtune.tir.kernel import constant_value

_FEWEST_READERS = 4  # A copy takes as long as the waits of two or three.
_ARGUMENT_BYTES = 8  # Of the stack, for a loop that is given the copy.
_READ_ALL_THEIR_CONSTANTS = CONVOLUTION_KINDS | {"LSTM_STEP"}


def with_resident_weights(
    plan: MemoryPlan, memory: MemoryCosts, arena_bytes: float
) -> list[Call] | None:
    """The plan's calls with what fits in an arena of that size made resident, if anything does."""
    if not memory.flash_wait_states:
        return None
    calls, in_use = list(plan.calls), np.array(plan.bytes_in_use())
    for values, steps in _shared_constants(plan.calls):
        span, size = slice(steps[0], steps[-1] + 1), aligned(values.nbytes)
        left = arena_bytes - _ARGUMENT_BYTES * any(calls[step].inner for step in set(steps))
        if size > memory.data_cache_bytes and in_use[span].max() + size <= left:
            in_use[span] += size
            arena_bytes = left
            _make_resident(calls, values, steps)
    return calls if any(call.setup for call in calls) else None


def saved_waits(plan: MemoryPlan, memory: MemoryCosts) -> float:
    """Estimates read each step's weights from flash. Some are resident, or are still cached."""
    copies = {each.node.output for call in plan.calls for each in call.setup}
    size = sum(
        times * each.nbytes
        for call in plan.calls
        for layer, times in _layers_run(call).items()
        for each in layer.kernel.arguments
        if isinstance(each, Tensor) and each in copies
    )
    for values, steps in _shared_constants(plan.calls):
        size += (len(steps) - 1) * values.nbytes * (values.nbytes <= memory.data_cache_bytes)
    return memory.wait_per_byte * (size - sum(copy.nbytes for copy in copies))


def _key(argument: Tensor | np.ndarray) -> tuple[str, bytes] | None:
    values = constant_value(argument)
    return None if values is None else (values.dtype.name, values.tobytes())


def _layers_run(call: Call) -> dict[Call, int]:
    """The call itself, or those in its loop, with how often each runs."""
    times, calls = repeats(call.node), {call: 1}
    if call.node.kind == "WHILE":
        calls = {each.call: times[each.call.node] for each in call.inner}
    return {each: n for each, n in calls.items() if each.node.kind in _READ_ALL_THEIR_CONSTANTS}


def _shared_constants(calls: Sequence[Call]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Each with the steps that read it, from the most read."""
    readers = defaultdict[tuple[str, bytes], list[int]](list)
    for step, call in enumerate(calls):
        for layer, times in _layers_run(call).items():
            for key in dict.fromkeys(filter(None, map(_key, layer.kernel.arguments))):
                readers[key] += [step] * times
    for (dtype, data), steps in sorted(readers.items(), key=lambda item: -len(item[1])):
        if len(steps) >= _FEWEST_READERS:
            yield np.frombuffer(data, dtype), steps


def _make_resident(calls: list[Call], values: np.ndarray, steps: list[int]) -> None:
    key, copy = _key(values), Tensor("resident weights", values.shape, values.dtype.name)

    def reading_copy(call: Call) -> Call:
        arguments = tuple(copy if _key(each) == key else each for each in call.kernel.arguments)
        return replace(call, kernel=replace(call.kernel, arguments=arguments))

    for step in dict.fromkeys(steps):
        call = calls[step]
        calls[step] = passing_on(call, copy, reading_copy) if call.inner else reading_copy(call)
    first = calls[steps[0]]
    copying = Call.of(Node("READ_VARIABLE", (constant("weights", values),), (copy,)))
    calls[steps[0]] = replace(first, setup=(*first.setup, copying))
