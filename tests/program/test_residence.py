"""Recurrent weights move to RAM where there is room."""

import numpy as np

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO, device_outputs, loader_for
from tests.support.operator_cases.stateful import lstm
from tests.support.oracle import oracle_outputs, random_samples


def copied_bytes(library):
    return [copy.node.output.nbytes for call in library.plan.calls for copy in call.setup]


def test_recurrent_weights_are_copied_once_if_they_fit():
    model = lstm(np.random.default_rng(0), "float32", batch=1, steps=5, depth=3, units=12)
    graph, board = load_model(model), load_board(NUCLEO)
    library = prepare(graph, board).first_guess.library
    (size,) = copied_bytes(library)
    assert size >= 4 * 4 * 12 * 12
    samples = random_samples(graph, 2)
    with loader_for(NUCLEO) as loader:
        assert_same(device_outputs(loader, library, samples), oracle_outputs(model, samples))

    limit = library.ram_bytes - size // 2
    smaller = prepare(graph, board, Limits(max_ram=limit)).first_guess.library
    assert smaller.ram_bytes <= limit and not copied_bytes(smaller)


def test_they_get_a_larger_allowance_where_that_pays():
    """Each model's recurrent weights are more than the least allowance."""

    def copied(steps, depth):
        model = lstm(np.random.default_rng(0), "float32", 1, steps=steps, depth=depth, units=28)
        return copied_bytes(prepare(load_model(model), load_board(NUCLEO)).first_guess.library)

    assert max(copied(16, 3)) >= 4 * 4 * 28 * 28 > 10 * 1024
    assert max(copied(16, 400), default=0) < 4 * 4 * 28 * 28
