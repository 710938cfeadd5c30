"""TFLite's sparse tensors are read as the dense ones that they stand for."""

from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

from microtune.errors import ModelError
from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Node
from microtune.verify.interpreter import LITERT
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.oracle import oracle_outputs, random_samples


def _level(schema, tiles, is_sparse, index_type):
    """One level of the index, and the tiles that it keeps. The first axis lists the parents."""
    level = schema.DimensionMetadataT()
    if not is_sparse:
        level.denseSize = tiles.shape[1]
        return level, tiles.reshape(-1, *tiles.shape[2:])
    is_kept = tiles.reshape(*tiles.shape[:2], -1).any(2)
    level.format = schema.DimensionType.SPARSE_CSR
    lists = {"Segments": [0, *np.cumsum(is_kept.sum(1))], "Indices": is_kept.nonzero()[1]}
    for name, numbers in lists.items():
        vector = getattr(schema, f"{index_type}T")()
        vector.values = list(map(int, numbers))
        setattr(level, f"array{name}", vector)
        setattr(level, f"array{name}Type", getattr(schema.SparseIndexVector, index_type))
    return level, tiles[is_kept]


def _sparse_file(graph, levels, block=(1, 4), order=(0, 1), index_type="Int32Vector", edit=None):
    """`levels` has a "d" or an "s" for each, and the blocks are of the graph's only matrix."""
    schema = needs.package("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(to_tflite(graph), 0)
    (weights,) = (t for t in graph.nodes[0].inputs if t.is_constant and len(t.shape) == 2)
    (tensor,) = (t for t in model.subgraphs[0].tensors if t.name == b"sparse")
    tensor.sparsity = index = schema.SparsityParametersT()
    index.blockMap = [axis for axis in (0, 1) if block[axis] > 1]
    index.traversalOrder, index.dimMetadata = [*order, 2, 3][: len(levels)], []
    tiles = weights.data.reshape(-1, block[0], weights.shape[1] // block[1], block[1])
    tiles = tiles.transpose(2 * order[0], 2 * order[1], 1, 3)
    tiles = tiles.reshape(1, *tiles.shape[:2], *(size for size in block if size > 1))
    for letter in levels:
        level, tiles = _level(schema, tiles, letter == "s", index_type)
        index.dimMetadata.append(level)
    model.buffers[tensor.buffer].data = np.frombuffer(tiles.tobytes(), np.uint8)
    if edit:
        edit(index, model.buffers[tensor.buffer])
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _pruned_layer(dtype, densifies):
    rng = np.random.default_rng(0)
    graph = layers.dense(rng, (1, 16), 8, dtype=dtype)
    (layer,) = graph.nodes
    old = layer.inputs[1]
    is_kept = np.kron(rng.random((4, 4)) < 0.4, np.ones((2, 4), bool))
    sparse = replace(old, name="sparse", data=old.data * is_kept)
    dense = replace(old, data=None) if densifies else sparse
    nodes = [Node("DENSIFY", (sparse,), (dense,))] * densifies + [layer.substitute({old: dense})]
    return replace(graph, nodes=tuple(nodes)), sparse.data


@pytest.mark.parametrize(
    ("dtype", "densifies", "form"),
    [
        ("float32", False, {"levels": "dsd"}),
        ("float32", True, {"levels": "ss", "block": (1, 1), "order": (1, 0)}),
        ("float32", True, {"levels": "dsdd", "block": (2, 4), "index_type": "Uint16Vector"}),
        ("int8", True, {"levels": "ds", "block": (1, 1), "index_type": "Uint8Vector"}),
    ],
)
def test_sparse_weights_are_those_that_litert_reads(dtype, densifies, form):
    layer, weights = _pruned_layer(dtype, densifies)
    graph = load_model(_sparse_file(layer, **form))
    assert np.array_equal(graph.nodes[0].inputs[1].data, weights)
    assert "sparse" in graph.provenance.micro_flaw
    samples = random_samples(graph)
    ours, theirs = reference_outputs(graph, samples), oracle_outputs(graph, samples, LITERT)
    np.testing.assert_allclose(ours, theirs, atol=1 if dtype == "int8" else 1e-5)


@pytest.mark.parametrize(
    "edit",
    [
        lambda index, buffer: setattr(buffer, "data", buffer.data[:-1]),
        lambda index, buffer: setattr(index, "traversalOrder", [0, 0, 2]),
        lambda index, buffer: setattr(index, "blockMap", [2]),
        lambda index, buffer: setattr(index.dimMetadata[0], "denseSize", 2**30),
        lambda index, buffer: setattr(index.dimMetadata[2], "denseSize", 0),
        lambda index, buffer: index.dimMetadata[1].arrayIndices.values.__setitem__(0, 4),
        lambda index, buffer: index.dimMetadata[1].arraySegments.values.__setitem__(1, 99),
        lambda index, buffer: index.dimMetadata.pop(),
    ],
)
def test_a_damaged_index_is_refused(edit):
    with pytest.raises(ModelError, match=r"damaged.*sparse tensor 'sparse'"):
        load_model(_sparse_file(_pruned_layer("int8", False)[0], "dsd", edit=edit))
