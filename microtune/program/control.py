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

import numpy as np

from microtune.c_text import render
from microtune.model.graph import Graph, Node, Tensor
from microtune.model.limits import MAX_TURNS
from microtune.ops.control import OVERRAN, Blocks, is_filler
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
        node = self._node
        if blocks := node.options.get("blocks"):
            return self._start(len(node.outputs)) + self._loop_in_blocks(blocks)
        count = len(node.bodies[0].outputs)
        inputs = self._named((*node.outputs[:count], *node.inputs[count:]))
        turn = self._turn(0, inputs, count, [])
        flag = self._spare(1) if len(self._plans) > 1 else None
        return self._start(count) + render(
            __package__,
            "loop.c",
            turns=node.options.get("turns", MAX_TURNS),
            turn=turn,
            test=self._statements(1, inputs, [flag]) if flag else [],
            flag=flag,
            overran=self._names.get(OVERRAN),
        )

    def _loop_in_blocks(self, blocks: Blocks) -> str:
        node, parts = self._node, []
        operands = self._named((*node.outputs, *node.inputs[len(node.outputs) :]))
        places = dict(zip(blocks.inputs, operands, strict=True))
        for row, whole in blocks.buffers.items():
            places[whole] = self._spare(whole.nbytes)
            places[row] = f"({places[whole]} + row * {whole.nbytes // blocks.rows})"
        for number, part in enumerate(node.bodies):
            given = [places[tensor] for tensor in part.outputs if tensor in places]
            inputs, count = [places[t] for t in part.inputs], len(part.outputs) - len(given)
            first, statements = len(self._inner), self._turn(number, inputs, count, given)
            setups = "".join(f"${{setup{position}}}" for position in range(first, len(self._inner)))
            parts.append((statements, setups, blocks.runs_once(part)))
        turns = node.options["turns"]
        return render(__package__, "blocks.c", turns=turns, rows=blocks.rows, parts=parts)

    def _start(self, count: int) -> str:
        """Gives each variable its initial value."""
        lines = []
        for initial, final in zip(self._node.inputs[:count], self._node.outputs, strict=False):
            function, source = "mt_copy", self._names[initial]
            if is_filler(initial):
                function, source = "mt_fill_with", _word_of(initial)
            lines.append(f"  {function}({self._names[final]}, {source}, {final.nbytes});\n")
        return "".join(lines)

    def _turn(self, number: int, inputs: list[str], count: int, others: list[str]) -> list[str]:
        """A body that updates its first `count` inputs. Its other outputs go to `others`."""
        results, copies = inputs[:count], []
        for position, tensor in enumerate(self._node.bodies[number].outputs[:count]):
            if not _can_replace(self._plans[number], position):
                results[position] = spare = self._spare(tensor.nbytes)
                copies.append(f"mt_copy({inputs[position]}, {spare}, {tensor.nbytes});")
        return self._statements(number, inputs, results + others) + copies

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


def _word_of(element: Tensor) -> str:
    word = np.tile(np.ravel(np.asarray(element.data)), 4 // element.item_bytes).view(np.uint32)
    return f"(int32_t){word.item():#x}u"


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
