"""Each rewrite happens where it should, and changes no output."""

import dataclasses

import numpy as np
import pytest

from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, constant
from microtune.planning.limits import Limits
from microtune.planning.planner import prepare
from microtune.rewrites.pipeline import rewrite
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.compare import assert_same
from tests.support.devices import NUCLEO
from tests.support.models import Chain
from tests.support.operator_cases import CASES, fixed, pick
from tests.support.oracle import oracle_outputs, random_samples


def rewritten(model):
    graph = rewrite(load_model(model))
    samples = random_samples(graph, 6)
    assert_same(reference_outputs(graph, samples), oracle_outputs(model, samples))
    return graph


def kinds(graph):
    return [node.kind for node in graph.nodes]


def channels(graph):
    return [node.output.shape[-1] for node in graph.nodes]


def constant_filters(which, value):
    def edit(weights, bias):
        weights[which], bias[which] = 0, value

    return edit


def test_constant_channels_fold_into_the_next_bias():
    chain = Chain((1, 5, 5, 3)).layer(layers.conv, 8, edit=constant_filters([1, 4, 5], 9000))
    assert channels(rewritten(chain.layer(layers.conv, 4, padding="VALID").tflite())) == [5, 4]


@pytest.mark.parametrize(("bias", "kept"), [(9000, 8), (0, 5)])
def test_padding_keeps_a_constant_channel_unless_it_is_zero(bias, kept):
    chain = Chain((1, 5, 5, 3)).layer(layers.conv, 8, edit=constant_filters([1, 4, 5], bias))
    assert channels(rewritten(chain.layer(layers.conv, 4).tflite())) == [kept, 4]


def test_unread_channels_are_dropped_backwards_through_a_residual():
    def ignoring(weights, bias):
        weights[..., [0, 6]] = 0

    chain = Chain((1, 6, 6, 3)).layer(layers.conv, 8)
    skipped = chain.last
    chain.layer(layers.depthwise).residual(skipped).pool("MAX_POOL_2D", 6).reshape(1, 8).layer(
        layers.dense, 3, edit=ignoring
    )
    assert channels(rewritten(chain.tflite())) == [6, 6, 6, 6, 6, 3]


@pytest.mark.parametrize("seed", range(12))
def test_random_sparse_networks(seed):
    chain = Chain((1, 6, 5, 2), seed=seed)
    rng = chain.rng

    def thin_out(weights, bias):
        weights[rng.random(weights.shape[0]) < pick(rng, 0.4, 0.4, 1)] = 0
        weights[..., rng.random(weights.shape[-1]) < 0.3] = 0
        bias[rng.random(bias.shape) < 0.2] = -(10**6)

    for _ in range(6):
        options = {
            "kernel": pick(rng, 1, 3),
            "activation": pick(rng, "NONE", "RELU"),
            "edit": thin_out,
        }
        before = chain.last
        chain.layer(layers.conv, 6, **options) if rng.random() < 0.6 else chain.layer(
            layers.depthwise, **options
        )
        if before.shape == chain.last.shape and rng.random() < 0.3:
            chain.residual(before)
    assert channels(rewritten(chain.tflite()))[-1] == chain.last.shape[-1]


def _padded(sides):
    chain = Chain((1, 5, 6, 2))
    chain.add(
        "PAD",
        [chain.last, layers.constant(sides)],
        layers.reshaped(chain.last, np.add(chain.last.shape, np.sum(sides, 1))),
    )
    return rewritten(chain.layer(layers.conv, 4, stride=2).tflite())


def test_pad_folds_into_a_convolution_unless_it_adds_channels():
    (node,) = _padded([(0, 0), (0, 4), (3, 1), (0, 0)]).nodes
    assert node.indices == (0, 1)
    assert kinds(_padded([(0, 0), (1, 1), (1, 1), (0, 1)])) == ["PAD", "CONV_2D"]


def test_a_chain_of_elementwise_operators_becomes_one_table():
    chain = Chain((1, 600)).unary("LEAKY_RELU", alpha=0.2)
    value = chain.last
    chain.add("LOGISTIC", [value], fixed(value.shape, "int8", 2**-8, -128))
    chain.add("MUL", [value, chain.last], layers.activations(chain.rng, value.shape))
    (node,) = rewritten(chain.tflite()).nodes
    assert (node.kind, node.indices) == ("LOOKUP", (0, 1, 2))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_an_activation_joins_its_layer(dtype):
    chain = Chain((1, 4, 4, 2), dtype).layer(layers.conv, 3)
    chain.add("RELU6", [chain.last], dataclasses.replace(chain.last))
    assert kinds(rewritten(chain.tflite())) == ["CONV_2D"]


@pytest.mark.parametrize("has_reshape", [False, True])
@pytest.mark.parametrize("activation", ["NONE", "RELU6"])
def test_a_relu_that_changes_the_scale_stays_apart(activation, has_reshape):
    chain = Chain((1, 1, 4, 2)).layer(layers.conv, 3, activation=activation)
    if has_reshape:
        chain.reshape(1, 4, 3)
    chain.add("RELU", [chain.last], fixed(chain.last.shape, "int8", chain.last.scale / 3, -100))
    assert kinds(rewritten(chain.tflite()))[-1] == "RELU"


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_an_activation_joins_its_layer_across_reshapes(dtype):
    chain = Chain((1, 1, 4, 2), dtype).layer(layers.conv, 3).reshape(1, 4, 3).reshape(4, 3)
    if dtype == "float32":
        chain.add("ADD", [chain.last, _floats(1, -2, 3)], dataclasses.replace(chain.last))
    chain.add("RELU", [chain.last], dataclasses.replace(chain.last))
    assert kinds(rewritten(chain.tflite())) == ["CONV_2D", "RESHAPE"]


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ((1, 0, 0.5), ["MAX_POOL_2D", "LOOKUP", "MUL", "ADD"]),
        ((1, -1 / 64, 0.5), ["LOOKUP", "MUL", "ADD", "MAX_POOL_2D"]),
    ],
)
def test_a_max_pool_goes_before_tables_that_never_fall(factors, expected):
    chain = Chain((1, 16, 3)).unary("LEAKY_RELU", alpha=0.2).by_channel("MUL", factors)
    chain.by_channel("ADD", (1, -1, 0), True).reshape(1, 4, 4, 3).pool("MAX_POOL_2D", 2)
    assert [kind for kind in kinds(rewritten(chain.tflite())) if kind != "RESHAPE"] == expected


def test_a_table_stays_before_a_pool_if_it_adds_an_axis():
    chain = Chain((4, 4, 3))
    factor = layers.constant([[[[50]]]], "int8", layers.quantization(1 / 64))
    chain.add("MUL", [chain.last, factor], layers.activations(chain.rng, (1, 4, 4, 3)))
    assert kinds(rewritten(chain.pool("MAX_POOL_2D", 2).tflite())) == ["LOOKUP", "MAX_POOL_2D"]


def test_a_table_stays_before_a_pool_if_its_output_is_needed():
    chain = Chain((1, 4, 4, 3)).unary("TANH")
    needed, graph = chain.last, chain.pool("MAX_POOL_2D", 2).graph()
    model = to_tflite(dataclasses.replace(graph, outputs=(*graph.outputs, needed)))
    assert kinds(rewritten(model)) == ["LOOKUP", "MAX_POOL_2D"]


@pytest.mark.parametrize(("shape", "last"), [((1, 6, 3), "RESHAPE"), ((1, 9, 2), "MUL")])
def test_a_scaling_goes_before_a_reshape_that_keeps_the_channels(shape, last):
    chain = Chain((1, 1, 6, 2)).layer(layers.conv, 3).reshape(*shape)
    chain.by_channel("MUL", [[(1, -1, 0.5)[: shape[-1]]]])
    assert kinds(rewritten(chain.tflite()))[-1] == last


def _floats(*values):
    return constant("values", np.array(values, "float32"))


@pytest.mark.parametrize(("last", "expected"), [(3, ["CONV_2D"]), (4, ["CONV_2D", "ADD"])])
def test_a_bias_that_is_repeated_for_every_pixel_joins_its_layer(last, expected):
    chain = Chain((1, 1, 2, 2), "float32").layer(layers.conv, 3)
    chain.add(
        "ADD", [chain.last, _floats([1, -2, 3], [1, -2, last])], dataclasses.replace(chain.last)
    )
    assert kinds(rewritten(chain.tflite())) == expected


@pytest.mark.parametrize(
    ("kind", "factor", "nodes"), [("MUL", 0.3, 1), ("DIV", 0.3, 1), ("MUL", -2, 2), ("MUL", 0, 2)]
)
def test_a_positive_factor_joins_a_float_softmax(kind, factor, nodes):
    chain = Chain((2, 5), "float32")
    chain.add(kind, [chain.last, _floats(factor)], dataclasses.replace(chain.last))
    assert len(rewritten(chain.softmax().tflite()).nodes) == nodes


def test_a_bias_stays_apart_if_a_reshape_has_moved_the_channels():
    chain = Chain((1, 1, 3, 2), "float32").layer(layers.conv, 3).reshape(9, 1)
    chain.add("ADD", [chain.last, _floats(1, -2, 3)], layers.reshaped(chain.last, (9, 3)))
    assert kinds(rewritten(chain.tflite()))[-1] == "ADD"


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_bounds_on_stored_values_join_their_layer(dtype):
    chain = Chain((1, 4, 4, 2), dtype).layer(layers.conv, 3)
    for kind, steps in (("MINIMUM", 9), ("MAXIMUM", -5)):
        value = np.array([chain.last.zero_point + steps], dtype)
        bound = constant("bound", value, chain.last.quantization)
        chain.add(kind, [chain.last, bound], dataclasses.replace(chain.last))
    assert kinds(rewritten(chain.tflite())) == ["CONV_2D"]


def test_a_product_with_a_constant_matrix_is_a_dense_layer():
    chain = Chain((2, 3, 9))
    matrix = layers.frozen(
        chain.rng, layers.activations(chain.rng, (9, 4), zero_point=0, reach=0.3)
    )
    chain.add("BATCH_MATMUL", [chain.last, matrix], layers.activations(chain.rng, (2, 3, 4)))
    assert kinds(rewritten(chain.tflite())) == ["FULLY_CONNECTED"]


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32"])
def test_a_transposed_convolution_becomes_an_ordinary_one(dtype):
    rng, kind = np.random.default_rng(0), "TRANSPOSE_CONV"
    cases = layers.side_by_side(CASES[kind](rng, kind, dtype) for _ in range(30))
    found = kinds(rewritten(to_tflite(cases)))
    assert found.count("CONV_2D") > found.count("INTERLEAVE") > 15 > found.count(kind)


def test_a_transposed_convolution_stays_as_it_is_where_memory_is_short():
    shapes = (1, 16, 16, 8), (16, 3, 3, 8), (1, 32, 32, 16)
    options = {"padding": "SAME", "stride_h": 2, "stride_w": 2}
    (node,) = layers.weighted(np.random.default_rng(0), "TRANSPOSE_CONV", *shapes, options).nodes
    operands = layers.constant(shapes[2]), *node.inputs[1::-1]
    graph = load_model(layers.single(node.kind, operands, node.output, **options))
    for limit, expected in ((None, ["CONV_2D", "INTERLEAVE"]), (1024, [node.kind])):
        assert kinds(prepare(graph, load_board(NUCLEO), Limits(limit)).problem.graph) == expected


@pytest.mark.parametrize("keeps_all", [False, True])
def test_a_sliding_window_is_written_straight_into_its_variable(keeps_all):
    rng = np.random.default_rng(0)
    data = layers.activations(rng, (1, 6))
    state = dataclasses.replace(layers.frozen(rng, layers.reshaped(data, (3, 6))), is_state=True)
    old, kept, new, total = (layers.reshaped(data, (rows, 6)) for rows in (3, 2, 3, 3))
    whole, bounds = layers.reshaped(data, (4, 6)), layers.constant([1, 0])
    if keeps_all:
        nodes = [
            Node("CONCATENATION", (old, data), (whole,), {"axis": 0}),
            Node("SLICE", (whole, bounds, layers.constant([3, 6])), (new,)),
        ]
    else:
        nodes = [
            Node("SLICE", (old, bounds, layers.constant([2, 6])), (kept,)),
            Node("CONCATENATION", (kept, data), (new,), {"axis": 0}),
        ]
    nodes = (
        Node("READ_VARIABLE", (state,), (old,)),
        Node("ADD", (old, data), (total,)),
        *nodes,
        Node("ASSIGN_VARIABLE", (new,), (state,)),
    )
    found = kinds(rewritten(to_tflite(Graph((data,), (total,), nodes))))
    assert sorted(found) == ["ADD", "CONCATENATION", "SLICE"]


@pytest.mark.parametrize("assigns_first", [False, True])
def test_state_is_read_in_place_only_before_it_changes(assigns_first):
    rng = np.random.default_rng(0)
    data = layers.activations(rng, (1, 6))
    state = dataclasses.replace(layers.frozen(rng, data), is_state=True)
    old, total = dataclasses.replace(data), dataclasses.replace(data)
    rest = [Node("ADD", (old, data), (total,)), Node("ASSIGN_VARIABLE", (data,), (state,))]
    nodes = (Node("READ_VARIABLE", (state,), (old,)), *rest[:: -1 if assigns_first else 1])
    assert (
        "READ_VARIABLE" in kinds(rewritten(to_tflite(Graph((data,), (total,), nodes))))
    ) == assigns_first


@pytest.mark.parametrize(("layer", "crop"), [(layers.conv, 0), (layers.depthwise, 1)])
def test_a_convolution_between_batch_blocks_is_a_dilated_one(layer, crop):
    (node,) = layer(np.random.default_rng(0), (6, 6, 5, 3), 2, padding="VALID").nodes
    data, blocks = layers.reshaped(node.inputs[0], (1, 8, 9, 3)), layers.constant([2, 3])
    output = layers.reshaped(node.output, (1, 8 - crop, 9, node.output.shape[3]))
    margins, crops = layers.constant([[2, 2], [3, 3]]), layers.constant([[crop, 0], [0, 0]])
    nodes = (
        Node("SPACE_TO_BATCH_ND", (data, blocks, margins), node.inputs[:1]),
        node,
        Node("BATCH_TO_SPACE_ND", (node.output, blocks, crops), (output,)),
    )
    graph = load_model(to_tflite(Graph((data,), (output,), nodes)))
    dilated, samples = rewrite(graph), random_samples(graph)
    assert set(kinds(dilated)) == {"RESHAPE", node.kind}
    assert_same(reference_outputs(dilated, samples), reference_outputs(graph, samples))
