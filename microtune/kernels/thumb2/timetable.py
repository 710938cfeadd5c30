"""Places the loads and stores of straight-line code, given a number of registers.

A load takes two cycles, or one straight after another, and a store straight after a load takes
none. So words stay in registers where there is room, loads are brought forward to join a group,
and each result waits for the end of the next group:

    ldr     x4, [inputs, #8]
    ldr     x5, [inputs, #108]
    strb    total0, [output]
    smlad   total2, x4, w0, total2

Time is counted in slots. Slot 2 n is that of the loads before step n, and 2 n + 1 is the step's.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from microtune.kernels.thumb2.loads import Word
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import Address, Register

_SHORT_WAIT = 4  # Steps between two uses of a word.


class Step(NamedTuple):
    """Work on one result. A result's first step may write over the last word that it reads."""

    result: int
    action: str
    reads: tuple[Word, ...]
    spares: int = 0  # Registers that it needs beside those.


@dataclass(frozen=True)
class Timetable:
    steps: Sequence[Step]
    loads: dict[int, list[Word]]  # By the step that they come before.
    stores: dict[int, list[int]]  # The results that waited, by the step that they come before.
    stored_at_once: set[int]  # The steps whose results cannot wait.
    kept: set[tuple[int, Word]]  # The words that each step leaves in registers.
    looks_up: bool

    @property
    def load_count(self) -> int:
        return sum(map(len, self.loads.values()))

    @property
    def stalls(self) -> int:
        """One for each run of loads, and one for each store that cannot be put after a load. A
        table's load waits once more for an index that has only just been made."""
        waited = sum(len(results) - (step in self.loads) for step, results in self.stores.items())
        at_once = sum(1 + self.looks_up + (step + 1 in self.loads) for step in self.stored_at_once)
        return len(self.loads) + waited + at_once

    def emit(
        self,
        asm: Thumb2Assembler,
        address: Callable[[Word], Address],
        work: Callable[[Step, Register, list[Register]], None],
        store: Callable[[dict[int, Register]], None],
    ) -> dict[Word, Register]:
        """`work` is given a step, its result's register, and those of its words and spares.

        Returns the words that the last step keeps.
        """
        places: dict[Word, Register] = {}
        results: dict[int, Register] = {}

        def finish(*finished: int) -> None:
            store({result: results[result] for result in finished})
            asm.release(*map(results.pop, finished))

        for number, step in enumerate(self.steps):
            # Changing between flash and RAM costs a cycle, so each pointer's loads stay together.
            for word in sorted(self.loads.get(number, ()), reverse=True):
                places[word] = asm.register(word.pointer)
                asm.ldr(places[word], address(word))
            if number in self.stores:
                finish(*self.stores[number])
            operands = [places[word] for word in step.reads]
            done = [places.pop(word) for word in step.reads if (number, word) not in self.kept]
            if step.result not in results:
                results[step.result] = (
                    done.pop() if set(operands[-1:]) & set(done) else asm.register("total")
                )
            with asm.borrow(*["spare"] * step.spares) as spares:
                work(step, results[step.result], operands + spares)
            asm.release(*done)
            if number in self.stored_at_once:
                finish(step.result)
        return places


def plan(steps: Sequence[Step], registers: int, reserve: int, looks_up: bool) -> Timetable | None:
    """None if the registers are too few. A word with a distant next use is kept only if that leaves
    a `reserve` of them free, for bringing loads forward. Where it `looks_up` each result in a
    table, that is done as it is stored."""
    firsts = {step.result: number for number, step in reversed(list(enumerate(steps)))}
    lasts = {step.result: number for number, step in enumerate(steps)}
    changes = [0] * (2 * len(steps) + 1)
    for number, step in enumerate(steps):
        changes[2 * number] += len(step.reads)
        changes[2 * number + 1] += step.spares
        changes[2 * number + 2] -= len(step.reads) + step.spares
    for result, first in firsts.items():
        changes[2 * first + 2] += 1
        changes[2 * lasts[result] + 2] -= 1
    busy = list(accumulate(changes))
    if max(busy) > registers:
        return None

    def claim(start: int, end: int, most: int = registers) -> bool:
        """Take a register for these slots, if one is free in each."""
        is_free = max(busy[start:end], default=0) < most
        if is_free:
            busy[start:end] = [count + 1 for count in busy[start:end]]
        return is_free

    # Keeping words in the order in which they are wanted again gives the fewest loads.
    kept, last_use, needed = set(), dict[Word, int](), []
    for number, step in enumerate(steps):
        for word in step.reads:
            before = last_use.get(word, -1)
            last_use[word] = number
            gives_way = (
                firsts[steps[before].result] == before and (word,) == steps[before].reads[-1:]
            )
            most = registers - reserve * (number - before > _SHORT_WAIT)
            if before >= 0 and claim(2 * before + 2 - gives_way, 2 * number, most):
                kept.add((before, word))
            else:
                needed.append((number, word, before))

    loads, stores, group = defaultdict[int, list[Word]](list), dict[int, list[int]](), -1
    at_once = set(lasts.values())
    for number, word, before in needed:
        if not (before < group and claim(2 * group, 2 * number)):
            group = number
            last = max((step for step in at_once if step < group), default=None)
            if last is not None and claim(2 * last + 2, 2 * group + 1):
                stores[group] = [steps[last].result]
                at_once.remove(last)
        loads[group].append(word)
    for last in sorted(at_once, reverse=True) if looks_up else ():
        place = last + 1 if last + 1 in loads else last + 2  # Its index is ready by then.
        if place < len(steps) and claim(2 * last + 2, 2 * place + (place in loads)):
            stores.setdefault(place, []).insert(0, steps[last].result)
            at_once.remove(last)
    return Timetable(steps, dict(loads), stores, at_once, kept, looks_up)
