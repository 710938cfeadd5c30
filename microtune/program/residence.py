"""Weights that many steps read, as those of a recurrent layer, are copied from flash only once.

The copy is made before the first of those steps, and stays in the arena until the last. Each turn
of a loop counts as a step. Where a loop's parts take turns, and their weights do not fit together,
each part copies its own for each block.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from microtune.model.convolution import CONVOLUTION_KINDS
from microtune.model.graph import Node, Tensor, constant
from microtune.ops.control import repeats
from microtune.program.call import Call, Inner
from microtune.program.memory import MemoryPlan
from microtune.program.packing import aligned
from microtune.program.weight_places import Key, key_of
from microtune.targets.memory import MemoryCosts
from microtune.tir.kernel import constant_value

_FEWEST_READERS = 4  # A copy costs the flash waits of two or three readers.
_ARGUMENT_BYTES = 8  # Of the stack, for a loop that is given the copy.
_READ_ALL_THEIR_CONSTANTS = CONVOLUTION_KINDS | {"LSTM_STEP"}


def with_resident_weights(
    plan: MemoryPlan, memory: MemoryCosts, arena_bytes: float
) -> list[Call] | None:
    """The plan's calls with what fits in an arena of that size made resident, if anything does."""
    if not memory.flash_wait_states:
        return None
    calls, in_use = list(plan.calls), np.array(plan.bytes_in_use())
    for step, call in enumerate(calls):
        calls[step] = _with_parts_sharing(call, memory, arena_bytes - in_use[step])
        in_use[step] += calls[step].function.scratch_bytes - call.function.scratch_bytes
    for values, steps in _shared_constants(calls):
        span, size = slice(steps[0], steps[-1] + 1), aligned(values.nbytes)
        left = arena_bytes - _ARGUMENT_BYTES * any(calls[step].inner for step in set(steps))
        if size > memory.data_cache_bytes and in_use[span].max() + size <= left:
            in_use[span] += size
            arena_bytes = left
            _make_resident(calls, values, steps)
    return calls if calls != list(plan.calls) else None


def saved_waits(plan: MemoryPlan, memory: MemoryCosts) -> float:
    """Estimates read each step's weights from flash. Some are resident, or are still cached."""
    copies = {each.node.output for call in plan.calls for part in call.parts for each in part.setup}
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


def _key(argument: Tensor | np.ndarray) -> Key | None:
    values = constant_value(argument)
    return None if values is None else key_of(values)


def _layers_run(call: Call) -> dict[Call, int]:
    """The call itself, or those in its loop, with how often each runs."""
    times, calls = repeats(call.node), {call: 1}
    if call.node.kind == "WHILE":
        calls = {each.call: times[each.call.node] for each in call.inner}
    return {each: n for each, n in calls.items() if each.node.kind in _READ_ALL_THEIR_CONSTANTS}


def _shared_constants(calls: Sequence[Call]) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Each with the steps that read it, from the most read."""
    readers = defaultdict[Key, list[int]](list)
    for step, call in enumerate(calls):
        for layer, times in _layers_run(call).items():
            for key in dict.fromkeys(filter(None, map(_key, layer.kernel.arguments))):
                readers[key] += [step] * times
    for (dtype, data), steps in sorted(readers.items(), key=lambda item: -len(item[1])):
        if len(steps) >= _FEWEST_READERS:
            yield np.frombuffer(data, dtype), steps


def _copying(values: np.ndarray) -> Call:
    copy = Tensor("resident weights", values.shape, values.dtype.name)
    return Call.of(Node("READ_VARIABLE", (constant("weights", values),), (copy,)))


def _reading(call: Call, copying: Call) -> Call:
    """The call, with that copy in place of the constant."""
    key, copy = _key(copying.node.inputs[0]), copying.node.output
    arguments = tuple(copy if _key(each) == key else each for each in call.kernel.arguments)
    return replace(call, kernel=replace(call.kernel, arguments=arguments))


def _changed(inner: Inner, call: Call, copy: Tensor, address: str) -> Inner:
    scratch = {call: inner.addresses[inner.call]} if inner.call in inner.addresses else {}
    return Inner(call, inner.addresses | {copy: address} | scratch, inner.label)


def _passing_on(loop: Call, copying: Call) -> Call:
    """The loop, with the copy as one more argument."""
    name, copy, function = f"copy{len(loop.kernel.arguments)}", copying.node.output, loop.function
    return replace(
        loop,
        kernel=replace(loop.kernel, arguments=(copy, *loop.kernel.arguments)),
        function=replace(function, parameters=(f"uint8_t *{name}", *function.parameters)),
        inner=tuple(_changed(x, _reading(x.call, copying), copy, name) for x in loop.inner),
    )


def _make_resident(calls: list[Call], values: np.ndarray, steps: list[int]) -> None:
    copying = _copying(values)
    for step in dict.fromkeys(steps):
        calls[step] = (_passing_on if calls[step].inner else _reading)(calls[step], copying)
    calls[steps[0]] = replace(calls[steps[0]], setup=(*calls[steps[0]].setup, copying))


def _with_parts_sharing(loop: Call, memory: MemoryCosts, spare_bytes: float) -> Call:
    """The parts of a loop in blocks copy their weights to one place, at the end of its scratch."""
    blocks = loop.node.options.get("blocks")
    if not blocks or blocks.rows < _FEWEST_READERS:
        return loop
    parts = [part for part in loop.node.bodies if not blocks.runs_once(part)]
    wanted = [
        (number, position, values)
        for number, part in enumerate(parts)
        for position, (call, _, _) in enumerate(loop.inner)
        if call.node in part.nodes and call.node.kind in _READ_ALL_THEIR_CONSTANTS
        for values in call.kernel.constants
        if values.nbytes > memory.data_cache_bytes
    ]
    total = sum(aligned(values.nbytes) for _, _, values in wanted)
    if total <= spare_bytes or len({number for number, _, _ in wanted}) < 2:
        return loop
    inner, start, used = list(loop.inner), loop.function.scratch_bytes, [0] * len(parts)
    for number, position, values in wanted:
        if used[number] + aligned(values.nbytes) <= spare_bytes:
            copying, old = _copying(values), inner[position]
            new = replace(_reading(old.call, copying), setup=(*old.call.setup, copying))
            address = f"(scratch + {start + used[number]})"
            inner[position] = _changed(old, new, copying.node.output, address)
            used[number] += aligned(values.nbytes)
    if not any(used):
        return loop
    function = replace(loop.function, scratch_bytes=start + max(used))
    return replace(loop, function=function, inner=tuple(inner))
