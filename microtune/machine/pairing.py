"""The pass that orders Thumb-2's integer code for a core which starts two instructions a cycle.

Products and stores share one port, and kernels are mostly those. So each cycle takes the oldest of
them that is ready, and beside it the oldest of the rest. Values move to whichever registers are
free, so a load comes as early as there is room for it:

    smlal  s0, a, u
    smlal  s1, b, u     ldr  next a
    smlal  s2, a, v     ldr  next u
"""

from collections.abc import Callable, Sequence

from microtune.cores.core import Order
from microtune.machine.instructions import Block, Instruction, Remark
from microtune.machine.operands import Register, Shifted, registers_in
from microtune.machine.ordering import dependences, reorder, stretches
from microtune.machine.renaming import Values, live_after

_WINDOW = 24  # How far ahead it looks.
_STACK = Register(13)
_UNITS = "alu", "simd", "saturate", "multiply", "load", "store"
_BIT_FIELDS = "bfc", "bfi", "sbfx", "ubfx"
_MAIN = "multiply"


def paired(block: Block, core: Order, stores_are_final: bool) -> Block:
    """The block must be allocated. Float code keeps its registers, and is only reordered."""
    code = [item for item in block if isinstance(item, Instruction)]
    taken = [item.register for item in block if isinstance(item, Remark) and item.register]
    registers = list(dict.fromkeys(taken))
    if any(r.bank != "r" for r in registers) or any(x.opcode.unit not in _UNITS for x in code):
        return reorder(block, core)
    has_private_stack = not any(_STACK in each.operands for each in code)

    def memory(each: Instruction) -> tuple[str, bool]:
        address = each.address
        if address and address.base == _STACK and has_private_stack:
            return "stack", True
        return "memory", not (stores_are_final and has_private_stack)

    live, replaced = live_after(block), dict[int, Block]()
    for stretch in filter(None, stretches(block)):
        values = Values(list(stretch.values()), registers, live[max(stretch)])
        _Pairing(values, core, dependences(values.code, memory)).run()
        replaced |= {slot: [] for slot in stretch} | {max(stretch): list(values.finish())}
    items = (new for slot, item in enumerate(block) for new in replaced.get(slot, [item]))
    unnamed = (item for item in items if not (isinstance(item, Remark) and item.register))
    return [*(Remark("any value", register) for register in registers), *unnamed]


class _Pairing:
    def __init__(self, values: Values, core: Order, needs: list[set[int]]) -> None:
        self._values, self._needs, code = values, needs, values.code
        self._ports = [_ports(each, core) for each in code]
        self._leads = [_leads(each, core) for each in code]
        self._followers: list[dict[int, int]] = [{} for _ in code]
        for position, earlier_ones in enumerate(needs):
            for earlier in earlier_ones:
                self._followers[earlier][position] = _delay(code[earlier], code[position], core)
        self._ready_at, self._cycle = [0] * len(code), 0
        late = _with_late_loads(code, needs)
        # What is left always fits the registers in this order.
        self._left = late if values.fit(late) else list(range(len(code)))

    def run(self) -> None:
        while self._left:
            self._issue_pair()
            self._cycle += 1

    def _issue_pair(self) -> None:
        ports, leads = self._ports, self._leads
        other = next((each for each in self._ready() if _MAIN not in ports[each]), None)
        first = self._issue(lambda each: each == other and leads[each])
        first = self._issue_main(lambda each: True) if first is None else first
        if first is not None:
            self._issue_main(lambda each: not (leads[each] or ports[each] & ports[first]))

    def _ready(self) -> list[int]:
        ready_at, needs, cycle = self._ready_at, self._needs, self._cycle
        return [x for x in self._left[:_WINDOW] if not needs[x] and ready_at[x] <= cycle]

    def _issue_main(self, can_start: Callable[[int], bool]) -> int | None:
        """A product or a store if there is one, and otherwise anything."""
        found = self._issue(lambda each: _MAIN in self._ports[each] and can_start(each))
        return self._issue(can_start) if found is None else found

    def _issue(self, can_start: Callable[[int], bool]) -> int | None:
        for position in filter(can_start, self._ready()):
            if self._values.fit([position, *self._left[: self._left.index(position)]]):
                self._left.remove(position)
                self._values.place(position)
                for later, delay in self._followers[position].items():
                    self._ready_at[later] = max(self._ready_at[later], self._cycle + delay)
                    self._needs[later].remove(position)
                return position
        return None


def _with_late_loads(code: Sequence[Instruction], needs: list[set[int]]) -> list[int]:
    """The written order, but with each load just before whatever first needs it."""
    order: dict[int, None] = {}
    loads = {position for position, each in enumerate(code) if each.opcode.unit == "load"}
    for position in [*(each for each in range(len(code)) if each not in loads), *sorted(loads)]:
        wanted, missing = {position}, {position}
        while missing := {e for each in missing for e in needs[each] if e not in order} - wanted:
            wanted |= missing
        order |= dict.fromkeys(sorted(wanted))
    return list(order)


def _leads(each: Instruction, core: Order) -> bool:
    return core.timing("simd" if each.mnemonic in _BIT_FIELDS else each.opcode.unit).leads


def _shifted(each: Instruction) -> set[Register]:
    """What goes through the shifter. An extension rotates by other means."""
    if each.opcode.unit == "saturate" or each.mnemonic in _BIT_FIELDS:
        return each.reads
    is_extension = each.mnemonic[1:4] == "xtb"
    return {x.register for x in each.operands if isinstance(x, Shifted) and not is_extension}


def _ports(each: Instruction, core: Order) -> set[object]:
    timing = core.timing(each.opcode.unit)
    if timing.unit == "load" and each.address:  # Two pair only if one reads an odd word.
        return {("bank", timing.ports > 1 and each.address.offset & 4)}
    own = {timing.unit, timing.shares or timing.unit} if timing.ports == 1 else set()
    return {*own, *["shifter"] * bool(_shifted(each))}


def _delay(first: Instruction, second: Instruction, core: Order) -> int:
    """The fewest cycles from the start of one instruction to that of a later one."""
    results = first.results & second.reads
    if not results:
        return int(not first.writes.isdisjoint(second.reads))  # A base that was written back.
    latency, unit = core.timing(first.opcode.unit).latency, second.opcode.unit
    if results & (_shifted(second) | set(registers_in(second.address))):
        return latency + core.early_stall * (first.mnemonic != "ldr")
    if unit == "store":
        return max(latency - 2, 0)
    factors = second.operands[second.opcode.outputs :][:2]
    return latency - (core.timing(unit).forwards and results.isdisjoint(factors))
