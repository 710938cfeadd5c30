"""Which signature is compiled, and its names wherever tensors are named."""

import numpy as np
import pytest

import microtune as api
from microtune.device.executor import Executor
from microtune.frontend.tflite import writer
from microtune.model.graph import Graph, Node, Tensor, constant
from microtune.verify.cases import References
from microtune.verify.interpreter import LITERT, MICRO
from tests.support.cli import microtune, microtune_json
from tests.support.devices import loader_for
from tests.support.models import difference


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.tflite").write_bytes(difference())
    return tmp_path / "net.tflite"


def test_inspect_and_the_header_show_them(model, tmp_path):
    found = microtune_json("inspect", model, "--board", "host")
    assert [(each["name"], each["signature_name"]) for each in found["outputs"]] == [
        ("call:0", "difference"),
        ("in:0", "echo"),
    ]
    assert "Input 1: 'accel' (in:1)" in microtune("inspect", model, "--board", "host").stdout
    microtune("export", model, "--board", "host", "--out", tmp_path)
    assert 'output1, "in:0", or "echo" in the signature' in (tmp_path / "net.h").read_text()


def test_inputs_and_outputs_go_by_them(model, tmp_path):
    np.savez(tmp_path / "in.npz", accel=np.ones(3), gyro=np.full(3, 3.0))
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"
    microtune("profile", model, "--board", "host", *files)
    saved = {name: array[0, 0, 0] for name, array in np.load(tmp_path / "out.npz").items()}
    assert saved == {"output0": 2, "difference": 2, "output1": 3, "echo": 3}


def test_an_executor_takes_either_name(model):
    module = api.build(model, "host")
    with loader_for("host") as loader, loader(module) as connection:
        executor = Executor(module.programs[0], connection.session)
        executor.set_input("in:0", [3, 4, 5])
        executor.run(accel=[1, 1, 1])
        assert executor.get_output("difference").tolist() == [[2, 3, 4]]
        assert executor.get_output("echo").tolist() == [[3, 4, 5]]
        with pytest.raises(api.InputError, match=r"are: 'gyro' \(in:0\), 'accel' \(in:1\)"):
            executor.set_input(magnet=[0, 0, 0])


class _SignedWriter(writer._Writer):
    """Signs the subgraphs that `keys` names, in the order of `keys`."""

    def __init__(self, keys):
        super().__init__(set())
        self.keys = keys

    def signatures(self, graph):
        def side(name, index):
            text = self.builder.CreateString(name)
            return self.tables([self.table("TensorMap", Name=text, TensorIndex=index)])

        return self.tables(
            [
                self.table(
                    "SignatureDef",
                    Inputs=side(f"{key}_in", 0),
                    Outputs=side(f"{key}_out", 2),
                    SignatureKey=self.builder.CreateString(key),
                    SubgraphIndex=subgraph,
                )
                for key, subgraph in self.keys.items()
            ]
        )


def multipliers(**keys):
    """Three subgraphs, which multiply by 10, 11 and 12."""

    def times(factor):
        x, y = (Tensor(name, (1, 3), "float32") for name in "xy")
        return Graph((x,), (y,), (Node("MUL", (x, constant("k", np.float32([factor]))), (y,)),))

    return _SignedWriter(keys).model([times(10), times(11), times(12)], None)


@pytest.mark.parametrize(
    ("keys", "asked", "chosen"),
    [
        ({"calibrate": 0, "serving_default": 1}, None, "serving_default"),
        ({"calibrate": 0, "serving_default": 1}, "calibrate", "calibrate"),
        ({"only": 2}, None, "only"),
        ({"a": 2, "b": 1, "alias": 2}, "alias", "alias"),
    ],
)
def test_the_chosen_signature_is_compiled_and_verified(keys, asked, chosen):
    graph = api.load_model(multipliers(**keys), signature=asked)
    assert graph.inputs[0].signature_name == f"{chosen}_in"
    references = References(graph, [[np.ones((1, 3), np.float32)]])
    assert references.cases[0].expected[graph.outputs[0]].tolist() == [[10 + keys[chosen]] * 3]
    installed = [runtime.name for runtime in (MICRO, LITERT) if runtime.is_installed()]
    assert references.names[1:] == installed[:1]
    assert api.load_model(graph, signature=chosen) is graph


@pytest.mark.parametrize(
    ("keys", "asked", "message"),
    [
        ({"a": 0, "b": 1}, None, "one of these: 'a', 'b'"),
        ({"a": 0, "serving_default": 1}, "b", "one of these: 'a', 'serving_default'"),
        ({}, "serving_default", "no signatures at all"),
        ({"a": 3}, None, "damaged"),
    ],
)
def test_a_signature_that_cannot_be_chosen_is_refused(keys, asked, message):
    with pytest.raises(api.MicrotuneError, match=message):
        api.load_model(multipliers(**keys), signature=asked)


def test_a_quantised_signature_is_evaluated_against_its_source(tmp_path):
    model, samples = multipliers(serving_default=0, other=1), tmp_path / "x.npy"
    np.save(samples, np.random.default_rng(0).normal(size=(20, 3)).astype("float32"))
    api.quantize(model, samples, tmp_path / "q.tflite", signature="other")
    result = api.evaluate(tmp_path / "q.tflite", samples, against=model, signature="other")
    assert result.against.difference.snr_db > 30  # The default signature would give 20.
