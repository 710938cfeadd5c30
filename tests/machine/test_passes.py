"""Register allocation and ordering, held to a small interpreter of the data flow."""

from dataclasses import replace
from functools import reduce
from operator import xor

import numpy as np
import pytest

from microtune.cores.cortex_m7 import CORTEX_M7
from microtune.cores.cortex_m33 import CORTEX_M33
from microtune.machine.instructions import Instruction
from microtune.machine.isa.thumb import SP
from microtune.machine.isa.thumb2 import REGISTERS, Thumb2Assembler
from microtune.machine.operands import asr, at, post, registers_in
from microtune.machine.ordering import reorder
from microtune.machine.pairing import paired

DUAL = CORTEX_M7.orders["paired"]


def _random_block(rng):
    asm = Thumb2Assembler("random", "int32_t *words")
    (words,), values = asm.arguments, asm.registers(*["value"] * 5)
    for _ in range(40):
        a, b, c = (values[i] for i in rng.integers(0, 5, 3))
        forms = [
            ("ldr", a, post(words, 4)),
            ("ldr", a, at(words, 8)),
            ("str", a, at(words, 8)),
            ("smlad", a, b, c, a),
            ("movt", a, 7),
            *((mnemonic, a, b, c) for mnemonic in ("add", "adds", "adc", "asrs")),
        ]
        mnemonic, *operands = forms[rng.integers(len(forms))]
        asm.emit(mnemonic, *operands, condition="mi" if rng.random() < 0.05 else "")
    return asm.allocated()


def _effects(block):
    """What each register, the flags and memory end as, in terms of what they started as."""
    state = {}
    for each in (item for item in block if isinstance(item, Instruction)):
        sources = sorted(each.reads, key=lambda register: register.number)
        sources += ["flags"] * each.reads_flags + ["memory"] * bool(each.address)
        value = hash((each, *(state.get(source) for source in sources)))
        state |= dict.fromkeys(each.writes, value)
        if each.opcode.unit == "store":
            state["memory"] = value
        if each.opcode.writes_flags != "none":
            kept = state.get("flags") if each.opcode.writes_flags == "some" else None
            state["flags"] = hash((value, kept))
    return state


@pytest.mark.parametrize("seed", range(20))
def test_an_order_for_a_core_keeps_the_data_flow(seed):
    block = _random_block(np.random.default_rng(seed))
    reordered = reorder(block, DUAL)
    assert reordered != block and _effects(reordered) == _effects(block)


def _crowded_loop(rng):
    """Every register is taken, and most carry values round the loop."""
    asm = Thumb2Assembler("crowded", "int32_t *words")
    (words,), values, slot = asm.arguments, asm.registers(*["value"] * 13), asm.slot()
    with asm.loop():
        for _ in range(60):
            a, b, c, d = (values[i] for i in rng.permutation(13)[:4])
            forms = [
                *(("ldr", a, place) for place in (post(words, 4), at(words, 4), slot)),
                *(("str", a, place) for place in (at(words, 4), slot)),
                ("smlad", a, b, c, a),
                ("smlal", a, b, c, d),
                ("ssat", a, 8, asr(b, 3)),
                *((mnemonic, a, b, c) for mnemonic in ("add", "adds", "adc")),
            ]
            mnemonic, *operands = forms[rng.integers(len(forms))]
            asm.emit(mnemonic, *operands, condition="mi" if rng.random() < 0.05 else "")
    return asm.allocated()


def _stored(block):
    """What three turns leave in memory and the flags, whichever registers carry the values."""
    state = {register: register.number + 1 for register in (*REGISTERS, SP)}
    state |= {"flags": 0, "stack": 0, "memory": 0}
    for each in 3 * [item for item in block if isinstance(item, Instruction)]:
        first = 0 if each.opcode.accumulates or each.condition else each.opcode.outputs
        read = [state[r] for operand in each.operands[first:] for r in registers_in(operand)]
        part = "stack" if SP in each.reads else "memory"
        others = state["flags"] * each.reads_flags, state[part] * bool(each.address)
        value = hash((each.mnemonic, *read, *others))
        for number, register in enumerate(each.operands[: each.opcode.outputs]):
            is_move = each.mnemonic in ("mov", "eor")
            state[register] = reduce(xor, read) if is_move else value + number
        if each.address and each.address.update:
            state[each.address.base] += 4
        if each.opcode.unit == "store":
            state[part] = value
        if each.opcode.writes_flags != "none":
            state["flags"] = value
    return state["flags"], state["stack"], state["memory"]


@pytest.mark.parametrize("seed", range(30))
def test_moving_values_between_registers_keeps_the_data_flow(seed):
    block = _crowded_loop(np.random.default_rng(seed))
    assert _stored(paired(block, DUAL, stores_are_final=False)) == _stored(block)


@pytest.mark.parametrize("are_final", [False, True])
def test_a_load_passes_a_store_only_if_it_cannot_read_it(are_final):
    asm = Thumb2Assembler("small", "int32_t *source", "int32_t *target", "int32_t x", "int32_t y")
    source, target, x, _ = asm.arguments
    for offset in (0, 4):
        asm.ldr(x, at(source, offset))
        asm.mul(x, x, x)
        asm.str(x, at(target, offset))
    block = paired(asm.allocated(), DUAL, are_final)
    assert ([x.mnemonic for x in block if isinstance(x, Instruction)][1] == "ldr") == are_final


def test_an_addition_does_not_hide_which_lane_flags_a_selection_reads():
    asm = Thumb2Assembler("small", "int32_t *words", "int32_t a", "int32_t b", "int32_t c")
    (words, a, b, c), first = asm.arguments, asm.register("first")
    asm.ldr(first, at(words))
    asm.ssub8(first, first, a)
    asm.ssub8(b, b, a)
    asm.adds(words, words, 4)
    asm.sel(c, c, a)
    block = asm.allocated()

    def subtractions(items):
        return [each for each in items if getattr(each, "mnemonic", "") == "ssub8"]

    assert subtractions(reorder(block, DUAL)) == subtractions(block)


def _load_and_use():
    asm = Thumb2Assembler("small", "int32_t *words", "int32_t count")
    (words, count), value = asm.arguments, asm.register("value")
    asm.ldr(value, at(words))
    asm.add(value, value, 1)
    asm.add(count, count, 1)
    return asm


@pytest.mark.parametrize(("latency", "is_filled"), [(1, False), (2, True)])
def test_the_gap_after_a_load_is_filled_if_the_cores_table_has_one(latency, is_filled):
    core = replace(CORTEX_M33, costs={**CORTEX_M33.costs, "load_latency": latency})
    source = _load_and_use().finish(core.orders["spaced_oldest"]).source
    assert (source.index("r1, r1") < source.index("r2, r2")) == is_filled


def test_a_released_register_is_reused_and_cannot_be_read():
    asm = Thumb2Assembler("small")
    with asm.borrow("first") as (first,):
        asm.constant(first, 1)
    asm.constant(asm.register("second"), 2)
    assert "r0, #2" in asm.finish().source
    asm.constant(first, 3)
    with pytest.raises(ValueError, match="after its release"):
        asm.finish()


def test_running_out_of_registers_is_an_error():
    asm = Thumb2Assembler("greedy")
    asm.registers(*["value"] * 15)
    with pytest.raises(ValueError, match="No register is left"):
        asm.finish()
