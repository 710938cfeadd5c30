"""Straight-line code with a name for each value in place of each register, and back again.

    ldr   r2, [r0]            ldr   a, [p]
    smlad r4, r2, r3, r4      smlad t, a, w, s
    ldr   r2, [r0, #4]        ldr   b, [p, #4]      which no longer has to wait for the SMLAD

Any order of those will do, so long as the values that are alive at once fit the registers.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from microtune.machine.instructions import Block, Branch, Instruction, Label, Opcode
from microtune.machine.operands import Register, registers_in, renamed

_MOVE, _XOR = Opcode("mov"), Opcode("eor")


def live_after(block: Block) -> list[set[Register]]:
    """For each item, the registers whose values may yet be read."""
    at_labels: dict[Label, set[Register]] = {}
    while True:
        before, live, found = dict(at_labels), set[Register](), []
        for item in reversed(block):
            found.append(live)
            match item:
                case Instruction():
                    live = live - item.results | item.reads
                case Branch(target, _, operands):
                    compared = {register for each in operands for register in registers_in(each)}
                    live = live | compared | at_labels.get(target, set())
                case Label():
                    at_labels[item] = live
        if at_labels == before:
            return found[::-1]


class Values:
    """An instruction that changes a register in place, as SMLAL does, keeps its value's name."""

    def __init__(
        self, code: Sequence[Instruction], registers: Sequence[Register], live: Collection[Register]
    ) -> None:
        self._registers, self._homes = registers, dict[Register, Register]()
        names = self._first = {register: self._new(register) for register in registers}
        self.code: list[Instruction] = []
        for each in code:
            before = names
            names = names | {r: self._new(r) for r in self._written_afresh(each) if r in names}
            self.code.append(_with_registers(each, names, before))
        self._last = {names[register]: register for register in registers if register in live}
        self._used = [list((each.reads | each.writes) & self._homes.keys()) for each in self.code]
        self._made = [self._written_afresh(each) & self._homes.keys() for each in self.code]
        # Until it is stepped, a base may not share its register with what it loads.
        self._holds_on = [bool(each.address and each.address.update) for each in self.code]
        self._uses = Counter([*self._last, *(value for used in self._used for value in used)])
        self._places = {value: place for place, value in self._first.items() if self._uses[value]}
        self._placed: list[Instruction] = []

    def _new(self, home: Register) -> Register:
        value = Register(len(self._homes), is_virtual=True)
        self._homes[value] = home
        return value

    @staticmethod
    def _written_afresh(each: Instruction) -> set[Register]:
        return set() if each.opcode.accumulates or each.condition else each.results

    def fit(self, positions: Iterable[int]) -> bool:
        """Whether the registers suffice for these instructions to come next."""
        spare, done = len(self._registers) - len(self._places), dict[Register, int]()
        for position in positions:
            made, ends, early = self._made[position], 0, 0
            for value in self._used[position]:
                done[value] = done.get(value, 0) + 1
                if done[value] == self._uses[value]:
                    ends += 1
                    early += value not in made and not self._holds_on[position]
            if spare + early < len(made):
                return False
            spare += ends - len(made)
        return True

    def place(self, position: int) -> None:
        """Make this instruction the next."""
        each, made, places = self.code[position], self._made[position], self._places
        self._uses.subtract(self._used[position])
        ending = [value for value in self._used[position] if not self._uses[value]]
        busy = {place for value, place in places.items() if value not in ending}
        busy |= set(places.values()) if self._holds_on[position] else set()
        for value in sorted(made, key=lambda value: value.number):
            # Staying where it was written, or where its operand is, spares a move at the end.
            home = self._homes[value]
            followed = [places[old] for old in ending if old in places and self._homes[old] == home]
            choices = (*[home] * (value in self._last), *followed, home, *self._registers)
            places[value] = next(choice for choice in choices if choice not in busy)
            busy.add(places[value])
        self._placed.append(_with_registers(each, places, places))
        for value in ending:
            del places[value]

    def finish(self) -> list[Instruction]:
        """All that was placed, and moves that bring live values to their own registers."""
        sources = {target: self._places[value] for value, target in self._last.items()}
        while sources := {target: source for target, source in sources.items() if target != source}:
            target = next((each for each in sources if each not in sources.values()), None)
            if target:
                self._placed.append(Instruction(_MOVE, (target, sources.pop(target))))
                continue
            one, other = sources.popitem()  # Only rings are left, so swap two.
            swap = (one, other), (other, one), (one, other)
            self._placed += [Instruction(_XOR, (a, a, b)) for a, b in swap]
            sources = {each: other if source == one else source for each, source in sources.items()}
        return self._placed


def _with_registers(
    each: Instruction, written: dict[Register, Register], read: dict[Register, Register]
) -> Instruction:
    outputs = each.opcode.outputs
    operands = [renamed(x, lambda r: written.get(r, r)) for x in each.operands[:outputs]]
    operands += [renamed(x, lambda r: read.get(r, r)) for x in each.operands[outputs:]]
    return replace(each, operands=tuple(operands))
