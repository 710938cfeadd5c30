"""What Thumb-1 and RV32 have in common, so that one generator can write for both.

    asm = Thumb1Assembler("clear", "int32_t *words", "int32_t count")   # or RiscVAssembler
    words, count = asm.arguments
    zero = asm.constant_in("zero", 0)
    with asm.count_down(count):
        asm.store(zero, at(words))
        asm.add_constant(words, words, 4)
    routine = asm.finish()

Each method emits the shortest instructions that its CPU has, and may change any flags. A register
of the bank "high" can be moved, added, compared and loaded through, and nothing else.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Literal

from microtune.machine.allocation import Banks, allocate
from microtune.machine.builder import Builder
from microtune.machine.instructions import Block, Label, Release, Remark, Take
from microtune.machine.operands import Address, Register, at
from microtune.tir.kernel import Routine

Operation = Literal["add", "sub", "mul", "and", "xor"]
Shift = Literal["lsl", "lsr", "asr"]
Item = Literal["uint8", "int8", "uint16", "int16", "int32"]
ITEM_BYTES = {"uint8": 1, "int8": 1, "uint16": 2, "int16": 2, "int32": 4}


class ScalarAssembler(Builder, ABC):
    """The first four C `parameters` arrive in `arguments`, and the rest in the slots `stacked`."""

    banks: ClassVar[Banks]
    stack_pointer: ClassVar[Register]
    # For estimates, in the unit that the CPU is timed in.
    instruction_bytes: ClassVar[int]  # At the most.
    access_cycles: ClassVar[int]  # Of a load, a store or a taken branch.
    call_cycles: ClassVar[int]  # To call a routine that saves many registers.
    overwrites_operand: ClassVar[bool]  # Whether `mul`, `and` and `xor` need a move to keep both.
    has_carry: ClassVar[bool]
    loads_signed_bytes: ClassVar[bool]  # With one instruction.

    def __init__(self, name: str, *parameters: str) -> None:
        super().__init__()
        self._name, self._parameters, self._slots = name, parameters, 0
        self.arguments = self.registers(*(p.split()[-1].lstrip("*") for p in parameters[:4]))
        self.stacked = [self._stacked(position) for position in range(4, len(parameters))]

    # What each CPU supplies

    @abstractmethod
    def _stacked(self, position: int) -> Address: ...

    @abstractmethod
    def _function(self, block: Block, taken: set[Register]) -> tuple[list[str], int, int]:
        """An allocated block's lines from entry to return, and its bytes of code and of stack."""

    @staticmethod
    @abstractmethod
    def reaches(offset: int, item: Item) -> bool:
        """Whether a load or a store can add this offset to its base."""

    @staticmethod
    @abstractmethod
    def step_cycles(step: int) -> float:
        """What a `Cursor` spends on moving, for each of many bytes that are so far apart."""

    @abstractmethod
    def load(self, target: Register, address: Address, item: Item = "int32") -> None: ...

    @abstractmethod
    def store(self, source: Register, address: Address, item: Item = "int32") -> None: ...

    @abstractmethod
    def move(self, target: Register, source: Register) -> None: ...

    @abstractmethod
    def constant(self, target: Register, value: int) -> None: ...

    @abstractmethod
    def add_constant(self, target: Register, source: Register, value: int) -> None:
        """A large value, or a high register, needs a free register."""

    @abstractmethod
    def compute(self, name: Operation, target: Register, left: Register, right: Register) -> None:
        """`target = left name right`"""

    @abstractmethod
    def shift(self, kind: Shift, target: Register, source: Register, bits: int) -> None: ...

    @abstractmethod
    def branch_if(
        self, left: Register, condition: Literal["eq", "ne"], right: Register | None, target: Label
    ) -> None:
        """With no `right`, it compares with zero."""

    def load_words(self, targets: Sequence[Register], cursor: "Cursor", offset: int) -> None:
        """Consecutive words, into registers that were taken together."""
        for number, target in enumerate(targets):
            cursor.load(target, offset + 4 * number)

    def store_words(self, sources: Sequence[Register], cursor: "Cursor", offset: int) -> None:
        for number, source in enumerate(sources):
            cursor.store(source, offset + 4 * number)

    def _count(self, counter: Register, top: Label) -> None:
        self.add_constant(counter, counter, -1)
        self.branch_if(counter, "ne", None, top)

    # Registers and the stack

    @property
    def free_registers(self) -> int:
        """Of the bank "r"."""
        marks = Counter(
            type(item)
            for item in self.block
            if isinstance(item, Take | Release)
            and self.banks[item.register.bank] == self.banks["r"]
        )
        return len(self.banks["r"]) - marks[Take] + marks[Release]

    def constant_in(self, name: str, value: int, bank: str = "r") -> Register:
        register = self.register(name, bank)
        self.constant(register, value)
        return register

    def loaded(self, name: str, address: Address) -> Register:
        register = self.register(name)
        self.load(register, address)
        return register

    def slot(self) -> Address:
        """A word of the stack frame."""
        self._slots += 1
        return at(self.stack_pointer, 4 * (self._slots - 1))

    def spill(self, register: Register, slot: Address | None = None) -> Address:
        """Move a value to a slot, and release its register."""
        slot = slot or self.slot()
        self.store(register, slot)
        self.release(register)
        return slot

    def step_slot(self, slot: Address, step: int) -> None:
        pointer = self.loaded("pointer", slot)
        self.add_constant(pointer, pointer, step)
        self.spill(pointer, slot)

    def keep_negative(self, value: Register, spare: Register) -> None:
        """`value = min(value, 0)`, in a time that does not depend on it."""
        self.shift("asr", spare, value, 31)
        self.compute("and", value, value, spare)

    # Loops. Each runs its body at least once.

    @contextmanager
    def count_down(self, counter: Register) -> Iterator[None]:
        top = self.label()
        self.place(top)
        yield
        self._count(counter, top)

    @contextmanager
    def count_on_stack(self, counter: Register) -> Iterator[None]:
        """As `count_down`, but the body has the counter's register, which is then released."""
        slot = self.slot()
        with self.count_down(counter):
            self.store(counter, slot)
            with self.lend(counter):
                yield
            self.load(counter, slot)
        self.release(counter)

    @contextmanager
    def repeat(self, times: int) -> Iterator[None]:
        """It counts on the stack, and needs a free register at each end."""
        if times == 1:
            yield
            return
        with self.count_on_stack(self.constant_in("count", times)):
            yield

    def unrolled(
        self, count: int, unroll: int, steps: dict["Cursor", int], body: Callable[[int], None]
    ) -> None:
        """Go through `count` items. `body(n)` does n of them, from offset 0 of each cursor.

        Each cursor moves by its step for an item. The first one ends the loop, which takes a high
        register.
        """

        def items(number: int) -> None:
            body(number)
            for cursor, step in steps.items():
                cursor.position -= number * step

        def settle() -> None:
            for cursor in steps:
                cursor.move(0)

        rounds = count // unroll if count >= 2 * unroll else 0
        if rounds:
            (leader, stride), top = next(iter(steps.items())), self.label()
            settle()
            with self.borrow("end", bank="high") as (end,):
                self.add_constant(end, leader.register, rounds * unroll * stride)
                self.place(top)
                items(unroll)
                settle()
                self.branch_if(leader.register, "ne", end, top)
        if rest := count - rounds * unroll:
            items(rest)
        for cursor, step in steps.items():
            cursor.position += count * step

    def finish(self) -> Routine:
        block, name = allocate(self.block, self.banks), self._name
        taken = {item.register for item in block if isinstance(item, Remark) and item.register}
        body, code_bytes, stack_bytes = self._function(block, taken)
        lines = [
            f'.section .text.{name},"ax",%progbits',
            *(f".global {name}", f".type {name}, %function", ".balign 4"),
            *body,
            f".size {name}, . - {name}",
        ]
        source = "".join(f"{line}\n" if line.endswith(":") else f"    {line}\n" for line in lines)
        prototype = f"void {name}({', '.join(self._parameters)});"
        return Routine(name, source, "assembly", prototype, code_bytes + 2, stack_bytes)


class Cursor:
    """A pointer that moves when an offset is out of reach. Offsets count from where it began."""

    def __init__(self, asm: ScalarAssembler, register: Register) -> None:
        self._asm, self.register, self.position = asm, register, 0

    def move(self, offset: int) -> None:
        self._asm.add_constant(self.register, self.register, offset - self.position)
        self.position = offset

    def step(self, offset: int) -> None:
        """Move, and count from there, as the end of a loop's body must."""
        self.move(offset)
        self.position = 0

    def at(self, offset: int, item: Item = "int32") -> Address:
        if not self._asm.reaches(offset - self.position, item):
            self.move(offset)
        return at(self.register, offset - self.position)

    def load(self, target: Register, offset: int, item: Item = "int32") -> None:
        with self._asm.lend(target):  # Moving may need a register.
            address = self.at(offset, item)
        self._asm.load(target, address, item)

    def store(self, source: Register, offset: int, item: Item = "int32") -> None:
        self._asm.store(source, self.at(offset, item), item)
