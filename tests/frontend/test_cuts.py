"""--cut ends a model early, and an error offers the cut that avoids an operator."""

import re
import shlex
from dataclasses import replace

import numpy as np
import pytest

import microtune
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Tensor
from microtune.verify.cases import References
from microtune.verify.reference import reference_outputs
from tests.support import layers, needs
from tests.support.cli import microtune_json, refusal
from tests.support.models import Chain
from tests.support.onnx_models import onnx_model

UNKNOWN_END = """(float[1,4] x, float[1] threshold) => (float[1,4] y, float[1,4] z) {
    a = Neg(x)
    unread = local.Strange(x)
    b = Abs(a)
    z = Add(a, b)
    size = Shape(b)
    y = local.Decode(b, size, threshold)
}"""


def offered(path):
    said = refusal("inspect", path, "--board", "generic")
    return shlex.split(re.search(r"`(--cut .*?)`", said)[1])


def test_the_offered_cut_of_an_onnx_model_compiles(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(onnx_model(UNKNOWN_END).SerializeToString())
    assert offered(path) == ["--cut", "z", "--cut", "b"]
    graph = microtune.load_model(path, cut=["b", "a"])
    assert References(graph).held_to == "ONNX Runtime"
    (outputs,) = reference_outputs(graph, [[np.float32([1, -2, 3, -4])]])
    assert [each.ravel().tolist() for each in outputs] == [[1, 2, 3, 4], [-1, 2, -3, 4]]


@pytest.mark.parametrize("name", ["conv; relu 'one'", ""])
def test_the_offered_cut_of_a_tflite_model_is_held_to_the_runtime(tmp_path, name):
    needs.package("tflite_micro")
    whole = (
        Chain((1, 6, 6, 2)).layer(layers.conv, 4).layer(layers.conv, 3).unary("SKIP_GRAM").graph()
    )
    renamed = {whole.nodes[1].output: replace(whole.nodes[1].output, name=name)}
    whole = replace(whole, nodes=tuple(node.substitute(renamed) for node in whole.nodes))
    (path := tmp_path / "net.tflite").write_bytes(to_tflite(whole))
    result = microtune_json("profile", path, "--board", "host", *offered(path))
    assert "TFLite Micro" in result["verification"]["held_to"]
    assert result["operators"][-1]["output_shape"] == list(whole.outputs[0].shape)


def test_a_cut_keeps_what_assigns_the_variables_that_it_reads():
    x, old, total, doubled, last = (
        Tensor(name, (1,), "float32") for name in "x old sum two z".split()
    )
    state = Tensor("state", (1,), "float32", data=np.float32([10]), is_state=True)
    nodes = (
        Node("READ_VARIABLE", (state,), (old,)),
        Node("ADD", (old, old), (doubled,)),
        Node("SKIP_GRAM", (doubled,), (last,)),
        Node("ADD", (old, x), (total,)),
        Node("ASSIGN_VARIABLE", (total,), (state,)),
    )
    graph = microtune.load_model(to_tflite(Graph((x,), (last,), nodes)), cut=["two"])
    assert [run[0][0] for run in reference_outputs(graph, [[np.float32([1])]] * 3)] == [20, 22, 24]


def test_a_cut_leaves_the_state_in_place():
    text = """(float[1] x, float[1] h) => (float[1] y, float[1] next) {
        next = Add(x, h)
        score = Neg(h)
        y = local.Decode(score)
    }"""
    model = onnx_model(text).SerializeToString()
    graph = microtune.load_model(model, cut=["score"], state={"next": "h"})
    assert [run[0][0] for run in reference_outputs(graph, [[np.float32([2])]] * 3)] == [0, -2, -4]


def test_an_unknown_name_and_an_early_operator_get_no_false_advice(tmp_path):
    (path := tmp_path / "net.onnx").write_bytes(onnx_model(UNKNOWN_END).SerializeToString())
    assert "Did you mean 'size'" in refusal("inspect", path, "--cut", "sise")
    early = "(float[4] x) => (float[4] y) { a = Neg(x) b = local.Odd(a) c = Neg(b) y = Neg(c) }"
    path.write_bytes(onnx_model(early).SerializeToString())
    assert "`--cut " not in refusal("inspect", path)
