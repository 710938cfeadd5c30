"""The pass that reorders instructions within each stretch of straight-line code."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from microtune.cores.core import Order, Unit
from microtune.machine.instructions import Block, Instruction, Remark
from microtune.machine.operands import Register


def reorder(block: Block, core: Order) -> Block:
    """In an order that suits a core's latencies and issue width. The block must be allocated."""
    reordered = list(block)
    for stretch in stretches(block):
        code = list(stretch.values())
        for slot, position in zip(stretch, _list_schedule(code, core), strict=True):
            reordered[slot] = code[position]
    return reordered


def dependences(
    code: list[Instruction],
    memory: Callable[[Instruction], tuple[str, bool]] = lambda each: ("memory", True),
) -> list[set[int]]:
    """For each instruction, the positions of those that must stay before it.

    `memory` says which part an access is in, and whether a load there may read what was stored.
    """
    needs: list[set[int]] = [set() for _ in code]
    writer: dict[Register | str, int] = {}
    readers: dict[Register | str, list[int]] = {}
    for position, (each, flags) in enumerate(zip(code, _flag_uses(code), strict=True)):
        reads: set[Register | str] = {*each.reads}
        writes: set[Register | str] = {*each.writes}
        part, sees_stores = memory(each)
        for shared, use in ((part, each.opcode.unit), ("flags", flags)):
            if use in ("load", "clobber"):  # These may pass each other, but not the other uses.
                reads.add(shared)
            elif use in ("store", "live"):
                writes.add(shared)
        awaited = writes | (reads if sees_stores else reads - {part})
        needs[position] = {writer[resource] for resource in awaited if resource in writer}
        for resource in writes:
            needs[position].update(readers.pop(resource, ()))
            writer[resource] = position
        for resource in reads - writes:
            readers.setdefault(resource, []).append(position)
    return needs


def _flag_uses(code: list[Instruction]) -> list[str]:
    """`live` where an instruction reads flags or sets ones that are read, else `clobber` or ""."""
    uses, are_wanted = [], True  # What follows the stretch may read them.
    has_reader = False  # Setting all of N, Z, C and V does not hide the other flags from it.
    for each in reversed(code):
        writes = each.opcode.writes_flags
        has_reader |= each.reads_flags
        is_read = are_wanted or (writes == "other" and has_reader)
        is_live = each.reads_flags or (writes != "none" and is_read)
        uses.append("live" if is_live else "clobber" if writes != "none" else "")
        are_wanted = each.reads_flags or (are_wanted and writes != "all")
    return uses[::-1]


def stretches(block: Block) -> Iterator[dict[int, Instruction]]:
    """Each one's instructions, by their place in the block."""
    for is_straight, group in itertools.groupby(
        enumerate(block), lambda pair: isinstance(pair[1], Instruction | Remark)
    ):
        if is_straight:
            yield {slot: item for slot, item in group if isinstance(item, Instruction)}


def _delay(first: Instruction, second: Instruction, core: Order) -> int:
    """The fewest cycles from the start of one instruction to that of a later one."""
    results = first.results & second.reads
    if not results:
        return int(not first.writes.isdisjoint(second.reads))  # A base that was written back.
    is_late = core.timing(second.opcode.unit).forwards and results.isdisjoint(second.early_reads)
    return core.timing(first.opcode.unit).latency - is_late


def _list_schedule(code: list[Instruction], core: Order) -> list[int]:
    """Cycle by cycle, issue the most urgent of the instructions that are ready."""
    followers: list[dict[int, int]] = [{} for _ in code]
    needs = dependences(code)
    for position, earlier_ones in enumerate(needs):
        for earlier in earlier_ones:
            followers[earlier][position] = _delay(code[earlier], code[position], core)
    height = [0] * len(code)
    for position in reversed(range(len(code))):
        ways = (height[later] + delay for later, delay in followers[position].items())
        height[position] = max(ways, default=0) * core.favours_longest

    timings = [core.timing(each.opcode.unit) for each in code]
    ready_at, order, cycle, issued = [0] * len(code), list[int](), 0, 0
    free = {position for position, earlier_ones in enumerate(needs) if not earlier_ones}
    taken = Counter[tuple[int, Unit | None]]()

    delayed = set[tuple[int, Unit | None]]()

    def can_start(position: int) -> bool:
        timing = timings[position]
        if (cycle, timing.unit) in delayed:
            return False
        has_port = max(taken[cycle, timing.unit], taken[cycle, timing.shares]) < timing.ports
        return ready_at[position] <= cycle and has_port and not (issued and timing.leads)

    while free:
        ready = sorted(filter(can_start, free), key=lambda position: (-height[position], position))
        if not ready or issued == core.issue_width:
            cycle, issued = cycle + 1, 0
            continue
        # An instruction that must be the first of its pair goes ahead of a more urgent one.
        position = next((each for each in ready[:2] if timings[each].leads), ready[0])
        order.append(position)
        free.remove(position)
        issued += 1
        for held in range(cycle, cycle + code[position].opcode.holds):
            units = timings[position].unit, timings[position].shares
            taken.update((held, unit) for unit in units if unit)
        delayed.add((cycle + code[position].opcode.holds, timings[position].delays))
        for later, delay in followers[position].items():
            ready_at[later] = max(ready_at[later], cycle + delay)
            needs[later].remove(position)
            if not needs[later]:
                free.add(later)
    return order
