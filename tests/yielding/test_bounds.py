"""Where payments go, in C and in assembly."""

import dataclasses
import math
import re

import pytest

from microtune.machine.isa.rv32 import RiscVAssembler
from microtune.machine.isa.thumb1 import Thumb1Assembler
from microtune.machine.isa.thumb2 import Thumb2Assembler
from microtune.machine.operands import at
from microtune.targets.catalog import TARGETS
from microtune.targets.memory import MemoryCosts
from microtune.yielding.c_source import helper_cycles, paced_c, paced_helpers, slowest_helper
from microtune.yielding.loops import Loop, payments
from microtune.yielding.tracing import APART, RAM, trace

M4 = TARGETS["cortex-m4f"]


@pytest.mark.parametrize(
    ("piece", "each_turn", "on_entry"),
    [(10_505, {}, 10_505), (10_504, {1: 1_051}, 1_056), (1_055, {2: 11}, 516)],
)
def test_only_as_many_loops_pay_as_a_piece_needs(piece, each_turn, on_entry):
    routine = Loop(0, 1, 5, [Loop(1, 10, 50, [Loop(2, 100, 10, [])])])
    assert payments(routine, piece, overhead=1) == (each_turn, on_entry)


def test_a_loop_whose_count_is_unknown_always_pays():
    assert payments(Loop(0, 1, 5, [Loop(7, math.inf, 3, [])]), 1e12, 1).each_turn == {7: 4}


@pytest.mark.parametrize("kind", [Thumb1Assembler, Thumb2Assembler, RiscVAssembler])
def test_a_trace_counts_turns_from_arguments_constants_and_pointers_but_not_from_data(kind):
    asm = kind("walk", "int32_t *x", "int32_t rows", "int32_t *other", "int32_t a", "int32_t b")
    x, rows, other, spare = asm.arguments
    end = asm.register("end")

    def walk_to(last):
        top = asm.place(asm.label())
        asm.add_constant(x, x, 4)
        asm.branch_if(x, "ne", last, top)

    with asm.count_on_stack(rows), asm.repeat(70_000):
        asm.add_constant(end, x, 4 * 33)
        walk_to(end)
    asm.load_argument(spare, 4)
    with asm.count_down(spare):
        pass
    asm.load(spare, at(x))
    asm.compute("add", end, x, spare)
    with asm.count_down(spare):
        pass
    walk_to(end)
    walk_to(other)

    found = trace(asm.finish().assembled, [RAM, 9, RAM + 40 * APART, 0, 5])
    turns = [count for _, count in sorted(found.turns.items())]
    assert turns == [33, 70_000, 9, 5, math.inf, math.inf, math.inf]


_SOURCE = """static void f(int32_t *x, int32_t n) {
    /* for (;;) in a comment */
    for (int32_t i = 0; i < 4; i++) x[i] = 0;
    for (int32_t i = 0; i < 90000; i += 2)
        if (x[i]) x[i] = 1;
        else { x[i] = 2; }
    do x[n] += 1;
    while (--n);
    while (n < 9) n++;
    for (; n;) n--;
}"""


def test_c_pays_in_each_kind_of_loop_unless_it_is_known_to_be_short():
    paced, cycles = paced_c(_SOURCE, M4, 5000, reads_flash=False)
    changed = [
        re.sub(r"spend\(\d+\)", "spend()", new).strip()
        for old, new in zip(_SOURCE.splitlines(), paced.splitlines(), strict=True)
        if old != new
    ]
    assert cycles <= 5000 and changed == [
        "for (int32_t i = 0; i < 90000; mt_spend(), i += 2)",
        "while (mt_spend(), --n);",
        "while (mt_spend(), n < 9) n++;",
        "for (; n; mt_spend()) n--;",
    ]


def test_a_helper_is_paid_for_by_its_caller_unless_it_is_slow_enough_to_pay_itself():
    small = TARGETS["cortex-m0plus"]
    assert helper_cycles("mt_quick_logistic", M4) > 10 * helper_cycles("mt_product", M4)
    assert helper_cycles("mt_quick_logistic", small) < 2 * small.prices.floating
    assert slowest_helper("y = mt_quick_logistic(x);", small) > 6 * small.prices.floating
    source = "static inline float mt_slow(float x) { return x / 3.0f / x / x; }"
    assert "{ mt_spend(" in paced_helpers(source, small) and paced_helpers(source, M4) == source


def test_only_statements_that_name_a_float_are_priced_as_software_floats():
    def cycles(statement):
        source = f"static void f(const float *x, int32_t n) {{ float a = x[0], b; {statement} }}"
        return paced_c(source, TARGETS["cortex-m0plus"], 1e6, reads_flash=False)[1]

    assert cycles("n = n * n + 3;") + 150 < min(map(cycles, ("b = b * b + b;", "n = *x * n + 3;")))


def test_a_loop_that_follows_links_pays_for_a_whole_row_of_flash_at_each_turn():
    slow = dataclasses.replace(M4, memory=MemoryCosts(1000, 256, 32, 1024, 0))

    def each_turn(condition):
        source = f"static void f(const int *p, int n) {{ do {{ n = p[n]; }} while ({condition}); }}"
        return int(re.search(r"mt_spend\((\d+)", paced_c(source, slow, 10_000, True)[0])[1])

    assert each_turn("n & 1") > 1000 > each_turn("--n")
