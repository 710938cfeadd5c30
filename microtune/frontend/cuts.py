"""--cut: ending a model at tensors inside it. Each format edits its own file, so that the outside
runtimes can still run what is left."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from microtune.errors import InputError

_MOST_SUGGESTED = 8  # Tensors.


class Operation(NamedTuple):
    reads: Sequence[str]
    writes: Sequence[str]
    reads_only_shapes: bool = False


@dataclass(frozen=True)
class Dataflow:
    """A file's operators in running order, with each tensor under a name of its own."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    operations: Sequence[Operation]

    def needed_for(self, ends: Sequence[str]) -> tuple[list[int], list[str]]:
        """The positions of the operators, and the inputs, on which these tensors depend."""
        writers = defaultdict[str, list[int]](list)
        for position, operation in enumerate(self.operations):
            for name in operation.writes:
                writers[name].append(position)
        for name in ends:
            if name not in writers:
                raise _no_such_tensor(name, writers)
        kept, seen, waiting = set[int](), set(ends), list(ends)
        while waiting:
            for position in writers.get(waiting.pop(), ()):
                kept.add(position)
                unseen = set(self.operations[position].reads) - seen
                seen |= unseen
                waiting += unseen
        return sorted(kept), [name for name in self.inputs if name in seen]

    def cut_before(self, avoided: Collection[int]) -> list[str]:
        """The ends that avoid these operators. There are none unless most of the model is left."""
        varying, lost, ends = set(self.inputs), set[str](), list[str]()
        balance = 0  # Operators that are kept, less those that are lost.
        for position, operation in enumerate(self.operations):
            if position in avoided or not lost.isdisjoint(operation.reads):
                ends += operation.reads
                lost.update(operation.writes)
                balance -= 1
            elif not varying.isdisjoint(operation.reads) and not operation.reads_only_shapes:
                varying.update(operation.writes)
                balance += 1
        computed = varying.difference(self.inputs)
        ends = [name for name in dict.fromkeys([*self.outputs, *ends]) if name in computed]
        return ends if balance >= 0 and len(ends) <= _MOST_SUGGESTED else []


def _no_such_tensor(name: str, names: Collection[str]) -> InputError:
    near = [each for each in names if name in each] or difflib.get_close_matches(name, names)
    return InputError(
        f"--cut names {name!r}, which no operator of the model writes.",
        f"Did you mean {' or '.join(map(repr, near[:3]))}?"
        if near
        else "A model viewer, such as Netron, shows the tensors' names.",
    )
