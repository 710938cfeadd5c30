import dataclasses
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import microtune
from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from microtune.program.control import untuned_calls
from microtune.program.memory import plan_memory
from microtune.program.packing import Block, pack
from microtune.tir.kernel import SAME_ADDRESS
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.devices import NUCLEO
from tests.support.models import Chain

spans = st.tuples(
    st.integers(1, 20),
    st.integers(0, 9),
    st.integers(0, 4),
    st.sampled_from([None, SAME_ADDRESS, 0, 16, 800]),
)


@given(st.lists(spans, max_size=25))
def test_blocks_overlap_only_as_their_kernels_allow(described):
    blocks = [Block("", 8 * size, first, first + length) for size, first, length, _ in described]
    for (earlier, later), (*_, gap) in zip(itertools.pairwise(blocks), described, strict=False):
        if gap is not None:
            later.overwrites[earlier] = gap
    size = pack(blocks, 14, goal=math.inf if len(blocks) % 4 else 0)

    def may_cover(output, source):
        gap = output.overwrites.get(source)
        return gap is not None and (
            output.offset == source.offset
            if gap == SAME_ADDRESS
            else output.offset <= source.offset - gap
        )

    for one, other in itertools.combinations(blocks, 2):
        meet = one.first <= other.last and other.first <= one.last
        share = one.offset < other.offset + other.size and other.offset < one.offset + one.size
        assert not (meet and share) or may_cover(one, other) or may_cover(other, one)
    assert all(0 <= block.offset <= size - block.size and block.offset % 8 == 0 for block in blocks)


def test_a_chain_of_layers_needs_less_than_two_of_its_tensors():
    chain = Chain((1, 24, 24, 16))
    for _ in range(2):
        chain.layer(layers.conv, 16, kernel=1).layer(layers.depthwise).unary("RELU")
    model, limits = chain.layer(layers.conv, 2).tflite(), Limits(max_ram=24 * 24 * 16 * 3 // 2)
    profile = microtune.profile(model, microtune.Device(NUCLEO), limits=limits)
    assert profile.verified and profile.ram_bytes <= limits.max_ram


@pytest.mark.parametrize("is_read_later", [False, True])
def test_an_output_replaces_its_input_only_if_nothing_reads_that_later(is_read_later):
    chain = Chain((1, 4), "float32").unary("NEG")
    negated = chain.last
    rectified = chain.unary("RELU").last
    graph = load_model(chain.residual(negated if is_read_later else rectified).graph())
    places = plan_memory(graph, untuned_calls(graph), 0, False).places
    first, second = (places[node.output] for node in graph.nodes[:2])
    assert (first != second) == is_read_later
    ((output,),) = reference_outputs(graph, [[np.array([-1, 2, -3, 4])]])
    assert output.ravel().tolist() == ([2, -2, 6, -4] if is_read_later else [2, 0, 6, 0])


def test_outputs_that_are_inputs_constants_or_repeats_get_copies():
    chain = Chain((1, 4), "float32").unary("NEG")
    fixed = layers.constant([5, 6], "float32")
    graph = dataclasses.replace(chain.graph(), outputs=(chain.last, chain.input, fixed, chain.last))
    (outputs,) = reference_outputs(load_model(graph), [[np.arange(4)]])
    assert [output.ravel().tolist() for output in outputs] == [
        [0, -1, -2, -3],
        [0, 1, 2, 3],
        [5, 6],
        [0, -1, -2, -3],
    ]


def test_a_reshape_costs_neither_memory_nor_a_kernel():
    graph = Chain((1, 2, 8)).reshape(1, 16).layer(layers.dense, 4).reshape(2, 2).graph()
    plan = prepare(load_model(graph), load_board("host")).first_guess.library.plan
    assert ([call.node.kind for call in plan.calls], plan.arena_bytes) == (["FULLY_CONNECTED"], 0)
