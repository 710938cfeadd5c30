"""IF and WHILE as one C function each, which calls the kernels of their bodies.

Each body's memory is planned alone, and its arena is the function's scratch. A loop's variables
live in its outputs:

    mt_copy(output, initial);
    for (turn = 0; turn < 20; turn++) {
      the body's kernels: from the outputs, to spare memory in the scratch;
      mt_copy(output, spare);     // Unless the body could write over the variable itself.
    }
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from microtune.c_text import render
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.limits import MAX_TURNS
from microtune.ops.control import OVERRAN
from microtune.program.call import Call, Inner
from microtune.program.memory import MemoryPlan, Place, plan_memory
from microtune.program.packing import aligned
from microtune.tir.kernel import SAME_ADDRESS
from microtune.tir.loops import LoopBuilder


def untuned_calls(graph: Graph) -> list[Call]:
    return calls_of(graph, {node: Call.of(node) for node in graph.all_nodes if not node.bodies})


def calls_of(graph: Graph, given: Mapping[Node, Call]) -> list[Call]:
    """In running order. `given` has those of the nodes without bodies, however deep they lie."""
    return [
        _Control(node, given).call() if node.bodies else given[node]
        for node in graph.nodes
        if node.bodies or node in given
    ]


class _Control:
    def __init__(self, node: Node, given: Mapping[Node, Call]) -> None:
        self._node = node
        self._plans = [plan_memory(b, calls_of(b, given), math.inf, False) for b in node.bodies]
        self._tensors = list(dict.fromkeys((*node.inputs, *node.outputs)))
        self._names = {tensor: f"tensor{i}" for i, tensor in enumerate(self._tensors)}
        self._scratch_bytes = max(plan.arena_bytes for plan in self._plans)
        self._inner: list[Inner] = []

    def call(self) -> Call:
        body = self._branch() if self._node.kind == "IF" else self._loop()
        code = LoopBuilder()
        for tensor in self._tensors:
            code.tensor(tensor)
        kernel = code.finish()
        parameters = [f"uint8_t *{name}" for name in self._names.values()]
        parameters += ["uint8_t *scratch"] * bool(self._scratch_bytes)
        function = replace(
            kernel.lowered,
            parameters=tuple(parameters),
            body="".join(f"  (void){name};\n" for name in self._names.values()) + body,
            scratch_bytes=self._scratch_bytes,
        )
        return Call(self._node, kernel, function, inner=tuple(self._inner))

    def _branch(self) -> str:
        flag, *shared = self._named(self._node.inputs)
        outputs = self._named(self._node.outputs)
        sides = [self._statements(number, shared, outputs) for number in range(len(self._plans))]
        return render(__package__, "branch.c", flag=flag, sides=sides)

    def _loop(self) -> str:
        node, turn = self._node, self._node.bodies[0]
        count = len(turn.outputs)
        initial, variables = self._named(node.inputs[:count]), self._named(node.outputs[:count])
        inputs = variables + self._named(node.inputs[count:])
        sizes = [tensor.nbytes for tensor in turn.outputs]
        results = [
            name if _can_replace(self._plans[0], position) else self._spare(sizes[position])
            for position, name in enumerate(variables)
        ]
        flag = self._spare(1) if len(self._plans) > 1 else None
        return render(
            __package__,
            "loop.c",
            variables=list(zip(initial, variables, results, sizes, strict=True)),
            turns=node.options.get("turns", MAX_TURNS),
            turn=self._statements(0, inputs, results),
            test=self._statements(1, inputs, [flag]) if flag else [],
            flag=flag,
            overran=self._names.get(OVERRAN),
        )

    def _named(self, tensors: Sequence[Tensor]) -> list[str]:
        return [self._names[tensor] for tensor in tensors]

    def _spare(self, nbytes: int) -> str:
        """Scratch that no body's arena reaches."""
        offset, self._scratch_bytes = self._scratch_bytes, self._scratch_bytes + aligned(nbytes)
        return f"(scratch + {offset})"

    def _statements(self, number: int, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """The calls of a body, whose inputs and outputs are at these addresses."""
        plan, first = self._plans[number], len(self._inner)
        state = self._named(self._node.bodies[number].state)
        areas = {"input": inputs, "output": outputs, "state": state}
        places: dict[Any, Place] = {**plan.places, **plan.scratch}
        addresses = {
            key: f"(scratch + {place.position})"
            if place.area == "arena"
            else areas[place.area][place.position]
            for key, place in places.items()
        }
        self._inner += [Inner(call, addresses, call.node.label) for call in plan.calls]
        return [f"$call{position}" for position in range(first, len(self._inner))]


def _can_replace(plan: MemoryPlan, position: int) -> bool:
    """Whether a turn is done with a variable by the time that it writes the next value."""
    old, new, is_written = Place("input", position), Place("output", position), False
    for call in plan.calls:
        reads = [tensor for tensor in call.node.inputs if plan.places.get(tensor) == old]
        if reads and is_written:
            return False
        if new in map(plan.places.get, call.node.outputs):
            is_written, is_first = True, plan.places.get(call.node.output) == new
            if not all(
                is_first and call.kernel.overlaps.get(t) in (0, SAME_ADDRESS) for t in reads
            ):
                return False
    return True
