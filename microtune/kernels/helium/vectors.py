"""Builds a Helium routine from arithmetic on values, with no registers to manage.

    code = VectorCode("halve", source="int8", output="int8")
    source, output = code.streams
    with code.loop(size // 4, {source: 4, output: 4}):
        output.store(code.op("vshr.s32", source.load(), 1))
    code.finish().call(loops, data.at(), result.at())

Constants go in a table, the routine's last argument. They stay in registers where those suffice.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from microtune.c_text import c_type
from microtune.cores.cortex_m55 import HELIUM_OVERLAP
from microtune.kernels.helium.epilogue import LANES
from microtune.kernels.helium.gather import VECTOR_BYTES
from microtune.kernels.nests.elementwise import Run
from microtune.machine.instructions import Block, Branch, Instruction, Label, Release, Take
from microtune.machine.isa.helium import HeliumAssembler, can_step
from microtune.machine.isa.thumb2_encoding import COUNTED
from microtune.machine.liveness import place_values
from microtune.machine.operands import Address, Datum, Operand, Register, at, lsl, post, renamed
from microtune.targets.work import NOTHING, TURN, Work, ops
from microtune.tir.kernel import Expr, Routine
from microtune.tir.loops import LoopBuilder

Value = Register  # A vector.
_LONGEST_COUNTED_LOOP = 500  # Instructions, each of which may gain the load of a constant.
_MOST_WAITING = 2  # Results that are not yet stored.
_LETTERS = {1: "b", 2: "h", 4: "w"}


def widest_lanes(item_bytes: int, length: int) -> int:
    """For copies and comparisons, which need no more bits than their operands have."""
    return next(n for n in (16, 8, 4) if n * item_bytes <= VECTOR_BYTES and n <= max(length, LANES))


def table_types(tables: Sequence[np.ndarray]) -> dict[str, str]:
    """As the last pointers of a `VectorCode`."""
    return {f"table{number}": table.dtype.name for number, table in enumerate(tables)}


class VectorRoutine(NamedTuple):
    routine: Routine
    constants: np.ndarray

    def call(self, loops: LoopBuilder, *pointers: Expr) -> None:
        loops.call(self.routine, *pointers, loops.constant(self.constants).at())


class Stream:
    """A pointer. Offsets are in elements, from an origin that each loop moves on."""

    def __init__(self, code: "VectorCode", pointer: Register, dtype: str) -> None:
        self._code, self.pointer, self.dtype = code, pointer, dtype
        self._item = np.dtype(dtype).itemsize
        self.lanes = LANES
        self.places: Sequence[int] | None = None  # Of the lanes, unless they are neighbours.
        self._ahead = 0  # How far the pointer is past the origin.
        self._last_access: int | None = None  # Its place in the block.

    def spaced(self, step: int, count: int = LANES) -> None:
        """Put the lanes so far apart. Those past the `count` repeat the last."""
        places = [min(lane, count - 1) * step for lane in range(LANES)]
        self.places = None if places == list(range(LANES)) else places

    def load(self, offset: int = 0) -> Value:
        bits = 128 // self.lanes
        sign = "u" if self.dtype == "uint8" or bits == 8 * self._item != 16 else "s"
        value = self._code.value()
        self._access(f"vldr{_LETTERS[self._item]}.{sign}{bits}", value, offset)
        return value

    def store(self, value: Value, offset: int = 0) -> None:
        self._access(f"vstr{_LETTERS[self._item]}.{128 // self.lanes}", value, offset)

    def load_scalar(self, target: Register, offset: int = 0) -> None:
        asm = self._code.asm
        if not asm.reaches((offset - self._ahead) * self._item, "int32"):
            self.seek(offset)
        address = at(self.pointer, (offset - self._ahead) * self._item)
        asm.load(target, address, cast(Datum, self.dtype.replace("float", "int")))
        self._last_access = None

    def load_to_all_lanes(self) -> Value:
        with self._code.asm.borrow("held") as (held,):
            self.load_scalar(held)
            return self._code.op("vdup.32", held)

    def _access(self, mnemonic: str, value: Value, offset: int) -> None:
        self.seek(offset)
        asm, address = self._code.asm, at(self.pointer)
        self._last_access = None if self.places else len(asm.block)
        if self.places:
            offsets = self._code.vector([place * self._item for place in self.places])
            address = Address(self.pointer, index=lsl(offsets, 0))
        asm.emit(mnemonic, value, address)

    def seek(self, offset: int) -> None:
        """Move the pointer there, by the last access if that can."""
        asm, step, last = self._code.asm, (offset - self._ahead) * self._item, self._last_access
        self._ahead, self._last_access = offset, None
        if last is not None and last >= self._code.stretch_start:
            access = cast(Instruction, asm.block[last])
            if can_step(access.mnemonic, step):
                operands = access.operands[0], post(self.pointer, step)
                asm.block[last] = replace(access, operands=operands)
                return
        asm.add_constant(self.pointer, self.pointer, step)

    def move_origin(self, elements: int) -> None:
        self._ahead -= elements

    def close_loop(self, step: int, turns: int) -> None:
        """End a turn so far on. After the loop the origin is where it was before."""
        self.seek(step)
        self._ahead = step * turns


class VectorCode:
    def __init__(self, name: str, sums: int = 0, /, **pointers: str) -> None:
        """`pointers` are the parameters' names, with the types of their elements. `sums` is how
        many registers to keep for sums across a vector."""
        parameters = (f"{c_type(dtype)} *{each}" for each, dtype in pointers.items())
        self.asm = asm = HeliumAssembler(name, *parameters, "const int32_t *constants")
        self.sums = asm.registers(*["sum"] * sums, bank="even")
        *registers, self._table = asm.arguments + [asm.loaded("pointer", s) for s in asm.stacked]
        self.streams = [
            Stream(self, *pair) for pair in zip(registers, pointers.values(), strict=True)
        ]
        self._counter = asm.register("count", "lr")
        self._start = self.stretch_start = len(asm.block)
        self._numbers = itertools.count(-1, -1)
        self._values: set[Register] = set()
        self._constants: dict[tuple[int, ...], Register] = {}
        self._turns: dict[Label, int] = {}

    # Values

    def value(self) -> Value:
        value = Register(next(self._numbers), bank="q", is_virtual=True)
        self._values.add(value)
        return value

    def op(self, mnemonic: str, *operands: Operand) -> Value:
        """An instruction that accumulates overwrites its first operand."""
        if self.asm.opcodes[mnemonic].accumulates:
            self.asm.emit(mnemonic, *operands)
            return cast(Value, operands[0])
        self.asm.emit(mnemonic, result := self.value(), *operands)
        return result

    def update(self, mnemonic: str, value: Value, operand: Operand) -> None:
        """Overwrite a value, as a loop does to what it carries."""
        self.asm.emit(mnemonic, value, value, operand)

    def zeros(self) -> Value:
        return self.op("vdup.32", self.scalar(0))

    def plus(self, value: Value, number: int) -> Value:
        return self.op("vadd.i32", value, self.scalar(number)) if number else value

    def scalar(self, number: float) -> Register:
        """A constant in a general register."""
        if (words := (_word(number),)) not in self._constants:
            self._constants[words] = Register(next(self._numbers), "constant", is_virtual=True)
        return self._constants[words]

    def vector(self, numbers: float | Sequence[int], lanes: int = LANES) -> Value:
        """A constant, which must not be overwritten."""
        if lanes > LANES:
            numbers = np.full(lanes, numbers, f"<i{VECTOR_BYTES // lanes}").view("<i4").tolist()
        each = numbers if isinstance(numbers, Sequence) else [numbers] * LANES
        if (words := tuple(map(_word, each))) not in self._constants:
            self._constants[words] = self.value()
        return self._constants[words]

    # Loops

    @contextmanager
    def loop(self, turns: int, steps: Mapping[Stream, int]) -> Iterator[None]:
        """Repeat the body. `steps` has every stream that it uses, and how far a turn moves each."""
        if turns == 1:
            yield
            return
        asm, loops = self.asm, len(self._turns)
        for stream in steps:
            stream.seek(0)
        start = self.stretch_start = len(asm.block)
        yield
        for stream, step in steps.items():
            stream.close_loop(step, turns)
        body, asm.block = asm.block[start:], asm.block[:start]
        is_counted = len(self._turns) == loops and len(body) < _LONGEST_COUNTED_LOOP
        if is_counted:
            asm.constant(self._counter, turns)
        with asm.loop(COUNTED) if is_counted else asm.times(turns):
            self._turns[cast(Label, asm.block[-1])] = turns
            asm.block += body
        self.stretch_start = len(asm.block)

    @contextmanager
    def starting_at(self, origins: Mapping[Stream, int]) -> Iterator[None]:
        """The body's offsets count from these."""
        for stream, origin in origins.items():
            stream.move_origin(origin)
        yield
        for stream, origin in origins.items():
            stream.move_origin(-origin)

    @contextmanager
    def along(self, runs: Iterable[Run]) -> Iterator[None]:
        """A loop for each run, whose steps are those of the first streams."""
        with ExitStack() as loops:
            for length, steps in runs:
                loops.enter_context(self.loop(length, dict(zip(self.streams, steps, strict=False))))
            yield

    def unrolled(
        self, count: int, unroll: int, steps: Mapping[Stream, int], first: int = 0
    ) -> Iterator[range]:
        """Yields the indices of each piece of code to write: a loop's body, and what is left.

        They run from `first` to `count`, at most `unroll` in a piece. An index moves each
        stream by its step.
        """
        turns = (count - first) // unroll if count - first >= 2 * unroll else 0
        if turns:
            with (
                self.starting_at({stream: first * step for stream, step in steps.items()}),
                self.loop(turns, {stream: unroll * step for stream, step in steps.items()}),
            ):
                yield range(unroll)
        for start in range(first + turns * unroll, count, unroll):
            yield range(start, min(start + unroll, count))

    def sweep(
        self,
        length: int,
        steps: Mapping[Stream, int],
        make: Callable[[int], Mapping[Stream, Value]],
        unroll: int = 4,
        lanes: int = LANES,
    ) -> None:
        """Store what `make` gives for the vector that starts at each index. It may be in place.

        A last vector that would run past the end is moved back. It is made first, while its inputs
        are whole. Stores lag behind, since no load may be moved ahead of one. A formula that needs
        more than four registers has to `unroll` less.
        """

        def store(index: int, results: Mapping[Stream, Value]) -> None:
            for stream, value in results.items():
                stream.store(value, index * steps[stream])

        last = make(length - lanes) if length % lanes else {}
        strides = {stream: lanes * step for stream, step in steps.items()}
        for vectors in self.unrolled(length // lanes, unroll, strides):
            waiting = deque[tuple[int, Mapping[Stream, Value]]]()
            for vector in vectors:
                waiting.append((lanes * vector, make(lanes * vector)))
                if len(waiting) > min(unroll // 2, _MOST_WAITING):
                    store(*waiting.popleft())
            for made in waiting:
                store(*made)
        store(length - lanes, last)

    # Finishing

    def finish(self) -> VectorRoutine:
        asm, constants = self.asm, sorted(self._constants, key=len, reverse=True)
        offsets = itertools.accumulate((4 * len(words) for words in constants), initial=0)
        homes = {self._constants[words]: at for words, at in zip(constants, offsets, strict=False)}
        uses = Counter(r for i in asm.block if isinstance(i, Instruction) for r in i.reads)
        ranked = sorted(homes, key=lambda each: -uses[each])
        vectors, scalars = ([each for each in ranked if each.bank == bank] for bank in "qr")
        if len(scalars) > (room := self._spare_registers()):
            scalars = scalars[: room - 2]
        for count in reversed(range(len(vectors) + 1)):
            block = self._with_constants(homes, vectors[:count] + scalars)
            if placed := place_values(block, self._values, asm.banks["q"]):
                break
        else:
            raise ValueError("No vector register is left.")
        asm.block = placed
        table = np.array([word for words in constants for word in words] or [0], np.int32)
        return VectorRoutine(replace(asm.finish(HELIUM_OVERLAP), work=self._work(placed)), table)

    def _spare_registers(self) -> int:
        changes = (isinstance(i, Take) - isinstance(i, Release) for i in self.asm.block)
        return len(self.asm.banks["r"]) - max(itertools.accumulate(changes))

    def _with_constants(self, homes: Mapping[Register, int], held: list[Register]) -> Block:
        """Those that are `held` are loaded at the start, and the others before each use."""
        needs_spares = any(each.bank == "r" and each not in held for each in homes)
        spares = [Register(next(self._numbers), "constant", is_virtual=True) for _ in range(2)]
        taken = [each for each in held if each.bank == "r"] + spares * needs_spares
        block, free = [*self.asm.block[: self._start], *map(Take, taken)], itertools.cycle(spares)

        def load(target: Register, constant: Register) -> Register:
            opcode = self.asm.opcodes["vldrw.u32" if target.bank == "q" else "ldr"]
            block.append(Instruction(opcode, (target, at(self._table, homes[constant]))))
            return target

        def fetched(register: Register) -> Register:
            if register not in homes or register in held:
                return register
            return load(self.value() if register.bank == "q" else next(free), register)

        for constant in held:
            load(constant, constant)
        for item in self.asm.block[self._start :]:
            if isinstance(item, Instruction):
                item = replace(item, operands=tuple(renamed(o, fetched) for o in item.operands))
            block.append(item)
        return block

    def _work(self, block: Block) -> Work:
        work, turns = NOTHING, [1]
        for is_straight, items in itertools.groupby(
            block, lambda item: not isinstance(item, Label | Branch)
        ):
            if is_straight:
                work += turns[-1] * _stretch_work([i for i in items if isinstance(i, Instruction)])
                continue
            for item in items:
                if isinstance(item, Label):
                    turns.append(turns[-1] * self._turns[item])
                else:
                    inner = turns.pop()
                    work += (turns[-1] if cast(Branch, item).condition == COUNTED else inner) * TURN
        return work


def _stretch_work(code: Sequence[Instruction]) -> Work:
    """That of the busiest pipe, or of issuing every instruction."""
    pipes = Counter[str]()
    for each in code:
        unit = HELIUM_OVERLAP.timing(each.opcode.unit)
        is_gather = each.address is not None and each.address.index is not None
        pipes[unit.shares or unit.unit] += 8 if is_gather and each.mnemonic.endswith("8") else 0
        pipes[unit.shares or unit.unit] += each.opcode.holds
    busiest = max(pipes.values(), default=0)
    return ops(vector=busiest / 2 + 1) if busiest > len(code) else ops(alu=len(code) + 2)


def _word(number: float) -> int:
    """A float's bits, or an integer modulo 2**32."""
    if isinstance(number, float):
        return int(np.float32(number).view(np.int32))
    return (int(number) + 2**31) % 2**32 - 2**31
