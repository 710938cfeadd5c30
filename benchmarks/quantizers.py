"""`microtune quantize` beside ONNX Runtime's quantiser and ai-edge-quantizer, at their defaults.

The folder is one that train_small_models.py wrote. Each quantiser gets the same calibration
samples, and its result runs on the test samples in its own runtime.
"""

import argparse
import io
import logging
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_quantizer import Quantizer, recipe
from common import print_table
from onnxruntime import quantization

import microtune
from microtune.frontend.tflite.writer import to_tflite
from microtune.quantizer.portable.restating import portable
from microtune.samples.values import dequantized, quantized
from microtune.verify.interpreter import LITERT, MICRO, Interpreter, Runtime

# From a model, calibration samples, test samples and a scratch folder, to the scores and a remark.
Method = Callable[[Path, np.ndarray, np.ndarray, Path], tuple[np.ndarray, str]]


def _onnx_scores(model: Path, x: np.ndarray) -> np.ndarray:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Its fused integer kernels saturate on an x86 without VNNI, which is no fault of its quantiser.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in x])


def _tflite_scores(model: bytes, x: np.ndarray, runtime: Runtime) -> np.ndarray:
    graph = microtune.load_model(model)
    (data,), (output,) = graph.inputs, graph.outputs
    stored = quantized(x, data)[0] if data.quantization else x
    with Interpreter(runtime) as interpreter:
        results = interpreter.run(model, [[sample[None]] for sample in stored])
    return dequantized(np.concatenate([scores for (scores,) in results]), output)


def with_microtune(
    model: Path, calibration: np.ndarray, x: np.ndarray, folder: Path
) -> tuple[np.ndarray, str]:
    np.save(samples := folder / "samples.npy", calibration)
    found = microtune.quantize(model, samples, out := folder / "ours.tflite")
    kept = Counter(layer.dtype for layer in found.kept)
    remark = "".join(f", {count} in {dtype}" for dtype, count in kept.items())
    return _tflite_scores(out.read_bytes(), x, MICRO), remark


def with_onnx_runtime(
    model: Path, calibration: np.ndarray, x: np.ndarray, folder: Path, per_channel: bool = False
) -> tuple[np.ndarray, str]:
    name, samples = microtune.load_model(model).inputs[0].name, iter(calibration)

    class Samples(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({name: sample[None]} for sample in samples), None)

    prepared, out = folder / "prepared.onnx", folder / "theirs.onnx"
    quantization.quant_pre_process(model, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(prepared, out, Samples(), per_channel=per_channel)
    return _onnx_scores(out, x), ""


def _float_tflite(model: Path, x: np.ndarray) -> bytes:
    """ai-edge-quantizer reads only .tflite files, so microtune's writer makes it one."""
    graph = microtune.load_model(model)
    graph = portable(graph, graph, "int8")
    tensors = dict.fromkeys(t for node in graph.nodes for t in (*node.inputs, *node.outputs))
    # It needs a signature, and a name of its own for each tensor.
    named = {t: replace(t, name=f"t{i}", signature_name=t.name) for i, t in enumerate(tensors)}
    inputs, outputs = (tuple(named[t] for t in side) for side in (graph.inputs, graph.outputs))
    nodes = tuple(node.substitute(named) for node in graph.nodes)
    data = to_tflite(replace(graph, inputs=inputs, outputs=outputs, nodes=nodes))
    np.testing.assert_allclose(_tflite_scores(data, x, LITERT), _onnx_scores(model, x), atol=1e-3)
    return data


def with_ai_edge(
    model: Path, calibration: np.ndarray, x: np.ndarray, folder: Path
) -> tuple[np.ndarray, str]:
    """It has no default, so this is its recipe for int8 weights and activations."""
    quantizer = Quantizer(bytearray(_float_tflite(model, x[:20])), recipe.static_wi8_ai8())
    name = microtune.load_model(model).inputs[0].name
    samples = [{name: sample[None]} for sample in calibration]
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        ranges = quantizer.calibrate({"serving_default": samples}, num_threads=1)
        result = quantizer.quantize(ranges)
    return _tflite_scores(bytes(result.quantized_model), x, LITERT), ""


METHODS: dict[str, Method] = {
    "microtune": with_microtune,
    "ONNX Runtime": with_onnx_runtime,
    "ONNX Runtime, `per_channel`": partial(with_onnx_runtime, per_channel=True),
    "ai-edge-quantizer": with_ai_edge,
}


def compare(model: Path) -> dict[str, dict[str, str]]:
    """For each measure, each method's figure."""
    data = np.load(model.with_suffix(".npz"))
    calibration, x, labels = data["calibration"], data["x"], data["y"]
    expected = _onnx_scores(model, x)
    accuracy, changed, signal = {"Float": f"{np.mean(expected.argmax(1) == labels):.2%}"}, {}, {}
    for name, method in METHODS.items():
        with tempfile.TemporaryDirectory() as folder:
            scores, remark = method(model, calibration, x, Path(folder))
        accuracy[name] = f"{np.mean(scores.argmax(1) == labels):.2%}{remark}"
        changed[name] = f"{np.mean(scores.argmax(1) != expected.argmax(1)):.2%}"
        ratio = expected.var(0).mean() / np.square(scores - expected).mean()
        signal[name] = f"{10 * np.log10(ratio):.1f}"
    return {"Accuracy": accuracy, "Answers changed": changed, "Signal to noise, dB": signal}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    logging.disable(logging.WARNING)
    models = sorted(parser.parse_args().folder.glob("*.onnx"))
    found = {model.stem: compare(model) for model in models}
    for measure in next(iter(found.values())):
        print(f"\n{measure}\n")
        print_table({name: each[measure] for name, each in found.items()})


if __name__ == "__main__":
    main()
