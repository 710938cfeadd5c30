"""Each field of a .tflite file is honoured, or harmless, or refused by name."""

import re
from dataclasses import replace

import flatbuffers
import numpy as np
import pytest

from microtune.errors import ModelError
from microtune.frontend.load import load_model
from microtune.frontend.tflite import fields, schema
from microtune.frontend.tflite.contract import HARMLESS_OPTIONS
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Quantization, Tensor
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.layers import constant, quantization, single


def _newest_schema():
    needs.package("ai_edge_litert")
    return needs.package("ai_edge_litert.schema_py_generated")


def _edited(graph, edit):
    """The graph's file, after `edit` has changed it through LiteRT's own copy of the schema."""
    model = _newest_schema().ModelT.InitFromPackedBuf(to_tflite(graph), 0)
    edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), schema.IDENTIFIER)
    return bytes(builder.Output())


def _tensor(shape, dtype="int8", scale=None, zero_point=0):
    return Tensor("t", shape, dtype, scale and quantization(scale, zero_point))


def _dense():
    return layers.dense(np.random.default_rng(0), (1, 4), 4)


def _output(model, *inputs):
    ((output,),) = reference_outputs(load_model(model), [list(map(np.array, inputs))])
    return output.ravel().tolist()


@pytest.mark.parametrize("table", fields.FIELDS)
def test_every_field_of_the_newest_schema_has_a_verdict(table):
    names = vars(getattr(_newest_schema(), f"{table}T")())
    snake_case = [re.sub(r"([A-Z]|\d)", r"_\1", name).lower() for name in names]
    assert list(fields.FIELDS[table]) == snake_case


def test_contracts_name_only_options_that_exist():
    for kind, contract in CONTRACTS.items():
        table = schema.options_table(kind)
        assert not table or set(contract.options.split()) <= set(table.fields), kind
    tables = filter(None, map(schema.options_table, CONTRACTS))
    assert set(HARMLESS_OPTIONS) <= {name for table in tables for name in table.fields}


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_alone_gives_the_operator_code(unset):
    graph = single("MUL", [_tensor((1,), "float32") for _ in range(2)], _tensor((1,), "float32"))
    model = _edited(graph, lambda model: setattr(model.operatorCodes[0], unset, 0))
    assert _output(model, [3], [5]) == [15]


def _weights(model):
    return model.subgraphs[0].tensors[1]


def _blockwise(model):
    _weights(model).quantization.detailsType = 2
    _weights(model).quantization.details = _newest_schema().BlockwiseQuantizationT()


def _compressed(model):
    model.metadata = [_newest_schema().MetadataT()]
    model.metadata[0].name = "COMPRESSION_METADATA"


def _options(model):
    return model.subgraphs[0].operators[0].builtinOptions


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda model: setattr(_weights(model), "externalBuffer", 1), "external weights"),
        (lambda model: setattr(_weights(model), "type", 19), "has the type INT2"),
        (lambda model: setattr(model, "version", 2), "version 2 of the format"),
        (lambda model: setattr(_options(model), "weightsFormat", 1), "weights_format is SHUFFLED"),
        (lambda model: setattr(_options(model), "quantSpec", [1]), "quant_spec is set"),
        (_blockwise, "blockwise"),
        (_compressed, "compressed"),
    ],
)
def test_a_field_that_is_not_honoured_is_refused_by_name(edit, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(_edited(_dense(), edit))


def test_a_field_that_is_newer_than_the_list_is_refused(monkeypatch):
    monkeypatch.setitem(fields.FIELDS, "Buffer", {})
    with pytest.raises(ModelError, match=r"newer than this version.*number 0 of the table Buffer"):
        load_model(to_tflite(_dense()))


def _by_channel(tensor, axis, zero_point=0):
    count = tensor.shape[axis]
    scales = tuple(0.01 * (1 + np.arange(count)))
    return replace(tensor, quantization=Quantization(scales, (zero_point,) * count, axis))


def _dense_with_weights(change):
    (node,) = _dense().nodes
    return single(node.kind, (node.inputs[0], change(node.inputs[1])), node.output)


_SMALL, _LARGE = _tensor((2, 4), scale=0.1), _tensor((2, 4), scale=0.5, zero_point=3)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (single("QUANTIZE", [_tensor((2, 4), "float32")], _by_channel(_SMALL, 1)), "by channel"),
        (single("RELU", [_by_channel(_SMALL, 0)], _LARGE), "its input is quantised by channel"),
        (_dense_with_weights(lambda weights: _by_channel(weights, 1)), "along axis 1, not 0"),
        (
            single("CONCATENATION", [_SMALL, _LARGE], replace(_LARGE, shape=(4, 4))),
            "differ in scale",
        ),
        (
            single("REDUCE_MAX", [_SMALL, constant([1])], replace(_LARGE, shape=(2,))),
            "differ in scale",
        ),
        (single("SOFTMAX", [_SMALL], _LARGE, beta=1.0), "zero point -128"),
        (single("RELU", [_SMALL, _SMALL], _LARGE), "it has 2 inputs, and takes 1"),
        (single("ADD", [_SMALL], _LARGE), "it lacks its input"),
        (single("GATHER", [_SMALL, constant([0, 2])], _LARGE), "out of range"),
        (
            layers.conv(np.random.default_rng(0), (1, 8, 8, 4), 4, dilation=12_000),
            "its padding has",
        ),
    ],
)
def test_what_the_runtimes_refuse_or_we_cannot_honour(graph, cause):
    with pytest.raises(ModelError, match=cause):
        load_model(to_tflite(graph))


def test_zero_points_of_weights_by_channel_are_ignored_with_a_note():
    plain, odd = (
        to_tflite(_dense_with_weights(lambda w, zero=zero: _by_channel(w, 0, zero)))
        for zero in (0, 5)
    )
    assert _output(odd, [9, -7, 3, 1]) == _output(plain, [9, -7, 3, 1])
    assert "its weights have zero points" in load_model(odd).notes[0]
    assert not load_model(plain).notes


def test_a_constant_may_have_a_scale_of_zero():
    data, zeros = _tensor((2,), "int16", 2**-15), constant([7, 0], "int16", quantization(0))
    model = to_tflite(single("MUL", (data, zeros), _tensor((2,), "int16", 0.001)))
    assert _output(model, [30_000, 5]) == [0, 0]


def test_uint32_is_cast_as_c_casts_it():
    model = to_tflite(single("CAST", [_tensor((2,), "uint32")], _tensor((2,), "int32")))
    assert _output(model, [2**32 - 2, 7]) == [-2, 7]


def test_shapes_follow_from_the_inputs_where_the_file_stores_a_batch_of_one():
    data, blocks = _tensor((1, 4, 1), "float32"), _tensor((1, 2, 1), "float32")
    graph = single("SPACE_TO_BATCH_ND", (data, constant([2]), constant([[0, 0]])), blocks)
    assert load_model(to_tflite(graph)).outputs[0].shape == (2, 2, 1)
    assert _output(to_tflite(graph), [1, 2, 3, 4]) == [1, 3, 2, 4]
