"""Loading a model for one board."""

from typing import Unpack

import numpy as np

from microtune.boards.profile import Board
from microtune.frontend.checking import checked
from microtune.frontend.load import ModelSource, read_model
from microtune.frontend.options import ModelOptions
from microtune.model.graph import Graph
from microtune.planning.limits import Limits, Room

_QUICKLY_PLANNED_BYTES = 4 * 2**20  # Of weights.


def load_for(model: ModelSource, board: Board, **model_options: Unpack[ModelOptions]) -> Graph:
    graph = read_model(model, **model_options)
    refuse_far_too_large(graph, board)
    return checked(graph)


def refuse_far_too_large(graph: Graph, board: Board) -> None:
    """Checking and rewriting take time and memory that grow with a model, so this comes first.

    Rewrites drop weights that do nothing. So zeros are not counted, and the rest only by half.
    """
    constants = {tensor for node in graph.all_nodes for tensor in node.inputs if tensor.is_constant}
    arrays = [np.asarray(tensor.data) for tensor in constants if len(tensor.shape) > 1]
    # Tensors may share their bytes, in the file or as views of one another.
    distinct = {(array.ctypes.data, array.size): array for array in arrays}.values()
    weights = sum(int(np.count_nonzero(array)) * array.itemsize for array in distinct)
    Room(board, Limits(), graph).check_least(0, weights // 2 * (weights > _QUICKLY_PLANNED_BYTES))
