"""The way in for every kind of model."""

import os
from pathlib import Path

from microtune.model.flatbuffer.reader import read_subgraph
from microtune.model.flatbuffer.variables import resolve_variables
from microtune.model.graph import Graph


def load_model(model: str | os.PathLike[str] | bytes | Graph) -> Graph:
    """Read a model from a file or from its contents."""
    if isinstance(model, Graph):
        return model
    data = model if isinstance(model, bytes) else Path(model).read_bytes()
    return resolve_variables(read_subgraph(data), lambda number: read_subgraph(data, number))
