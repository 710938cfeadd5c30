"""Register allocation and ordering, held to a small interpreter of the data flow."""

from dataclasses import replace

import numpy as np
import pytest

from microtune.cores.cortex_m7 import CORTEX_M7
from microtune.cores.cortex_m33 import CORTEX_M33
from microtune.machine.instructions import Instruction
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import at, post
from microtune.machine.ordering import reorder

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
