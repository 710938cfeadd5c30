"""The changes that are made to a kernel's TIR before it is printed."""

import pytest
from tvm import tirx

from microtune.model.graph import Tensor
from microtune.tir.kernel import Routine
from microtune.tir.loops import LoopBuilder


def _body(count, statement):
    code = LoopBuilder()
    source, target = (code.tensor(Tensor("tensor", (64,), "int8")) for _ in range(2))
    with code.loop(count) as i:
        statement(code, source, target, i)
    return code.finish().lowered.body


@pytest.mark.parametrize(
    ("read", "is_strided"),
    [
        (lambda source, i: source[i + 3], False),
        (lambda source, i: source[2 * i], True),
        (lambda source, i: i, True),
    ],
)
def test_a_loop_is_marked_if_its_counter_does_more_than_step(read, is_strided):
    body = _body(8, lambda code, source, target, i: code.store(target, i, read(source, i)))
    assert ("MT_STRIDED\n  for (" in body) == is_strided


def test_a_routine_is_left_for_the_library_to_name():
    routine = Routine("row", "")
    body = _body(8, lambda code, source, target, i: code.call(routine, source.at(8 * i)))
    assert "${row}(" in body and "MT_STRIDED" not in body
    assert "(void)(tensor_1);" in body and "(void)(tensor);" not in body


def test_a_loop_of_one_turn_is_dropped():
    assert "for" not in _body(1, lambda code, source, target, i: code.store(target, i, source[i]))


def test_a_parameter_that_only_a_dead_branch_uses_is_mentioned():
    def statement(code, source, target, i):
        with code.when(tirx.Not(tirx.all(i >= 0, i < 8))):
            code.store(target, i, source[i])

    assert "(void)(tensor);" in _body(8, statement)
