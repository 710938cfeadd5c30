"""The code that calls a library on a device."""

import numpy as np

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.program.call import Call
from microtune.program.library import Library
from tests.support import layers, needs
from tests.support.compare import assert_same
from tests.support.devices import device_outputs, loader_for
from tests.support.oracle import random_samples

_BOARD = "cortex-m85"


def test_its_stack_holds_the_arguments_of_a_model_with_many_buffers():
    needs.tool("arm-none-eabi-gcc")
    needs.emulator_for(_BOARD)
    tensors = ([layers.activations(None, (1,), "float32") for _ in range(2)] for _ in range(150))
    graph = load_model(layers.side_by_side(layers.single("NEG", [x], y) for x, y in tensors))
    library = Library("many", graph, load_board(_BOARD).target, list(map(Call.of, graph.nodes)))
    (sample,) = random_samples(graph, 1)
    with loader_for(_BOARD, toolchain="gcc") as loader:
        assert_same(device_outputs(loader, library, [sample]), [list(np.negative(sample))])
