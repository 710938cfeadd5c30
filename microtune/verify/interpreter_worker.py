"""The process behind `Interpreter`: answers each pickled request with tensors or an error."""

import importlib
import math
import os
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import flatbuffers
import numpy as np

Samples = list[list[np.ndarray]]

_SCHEMAS = {
    "tflite_micro": "tflite_micro.tensorflow.lite.micro.python.schema_py_generated",
    "ai_edge_litert": "ai_edge_litert.schema_py_generated",
}
_LEAVE_GAPS = (b"SignalEnergy", b"SignalFramer", b"SignalStacker", b"TFLite_Detection_PostProcess")
# TFLite Micro can keep every tensor only for up to 1,024 buffers, with the kernels' scratch.
_MOST_KEPT_TENSORS = 512


def _with_float_weights(schema: Any, flatbuffer: bytes, kinds: list[str]) -> bytes:
    """This goes through the runtime's own copy of the schema, and so is independent of our
    reader."""
    model, types = schema.ModelT.InitFromPackedBuf(flatbuffer, 0), schema.TensorType
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    wanted = [getattr(schema.BuiltinOperator, kind) for kind in kinds]
    for graph, operator in ((g, each) for g in model.subgraphs for each in g.operators or ()):
        if (
            codes[operator.opcodeIndex] in wanted
            and graph.tensors[operator.outputs[0]].type == types.FLOAT32
        ):
            operator.inputs = list(operator.inputs)
            for position, index in enumerate(operator.inputs):
                if index >= 0 and graph.tensors[index].type in (types.INT8, types.INT4):
                    operator.inputs[position] = len(graph.tensors)
                    graph.tensors.append(_in_float(schema, model, flatbuffer, graph.tensors[index]))
    return _packed(model)


def _packed(model: Any) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _in_float(schema: Any, model: Any, flatbuffer: bytes, weights: Any) -> Any:
    buffer, scaling = model.buffers[weights.buffer], weights.quantization
    raw = (
        flatbuffer[buffer.offset : buffer.offset + buffer.size]
        if buffer.offset > 1
        else buffer.data
    )
    stored = np.frombuffer(raw, np.int8)
    if weights.type == schema.TensorType.INT4:
        stored = np.stack([stored << 4 >> 4, stored >> 4], axis=1).ravel()
    along = [-1 if axis == scaling.quantizedDimension else 1 for axis in range(len(weights.shape))]
    centred = stored[: math.prod(weights.shape)].reshape(weights.shape) - scaling.zeroPoint.reshape(
        along
    )
    tensor, buffer = schema.TensorT(), schema.BufferT()
    buffer.data = (centred * scaling.scale.reshape(along)).astype(np.float32).ravel().view(np.uint8)
    tensor.shape, tensor.buffer = weights.shape, len(model.buffers)
    model.buffers.append(buffer)
    return tensor


def _partly_written(model: Any) -> dict[int, bool]:
    """The tensors that custom operators leave partly unwritten, where ours are zero.

    Each has to be cleared before the first run, and if it is marked, before every run.
    """
    graph, found = model.subgraphs[0], dict[int, bool]()
    for operator in graph.operators or ():
        name = model.operatorCodes[operator.opcodeIndex].customCode
        if name == b"CIRCULAR_BUFFER":  # It may also end a run early.
            found |= dict.fromkeys((*operator.outputs, *graph.outputs), False)
        elif name in _LEAVE_GAPS:
            found |= dict.fromkeys(operator.outputs, True)
    return {int(i): marked for i, marked in found.items() if not graph.tensors[i].isVariable}


def tflite_micro(
    schema: Any, flatbuffer: bytes, samples: Samples, extra: list[int]
) -> Iterator[list[Any]]:
    from tflite_micro import runtime

    model = schema.ModelT.InitFromPackedBuf(flatbuffer, 0)
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors or ()]
    sizes = (1 if tensor.shape is None else math.prod(map(int, tensor.shape)) for tensor in tensors)
    main, cleared = model.subgraphs[0], _partly_written(model)
    if cleared:  # Only inputs can be written from Python.
        main.inputs = [*(() if main.inputs is None else main.inputs), *cleared]
        flatbuffer = _packed(model)
    configs = runtime.InterpreterConfig
    keeps_all = bool(cleared) or len(tensors) <= _MOST_KEPT_TENSORS
    if not keeps_all:  # Outputs are kept in any case.
        main.outputs, extra = [*main.outputs, *extra], []
        flatbuffer = _packed(model)
    interpreter = runtime.Interpreter.from_bytes(
        flatbuffer,
        arena_size=min(2**24 + sum(16 * size + 2048 for size in sizes), 2**31 - 1),
        intrepreter_config=configs.kPreserveAllTensors
        if keeps_all
        else configs.kAllocationRecording,
    )
    interpreter.reset()  # Variable tensors start at their zero point only after this.
    for number, sample in enumerate(samples):
        for position, (index, is_marked) in enumerate(cleared.items(), len(sample)):
            if is_marked or not number:
                blank = np.zeros_like(interpreter.GetTensor(index, 0)["tensor_data"])
                interpreter.set_input(blank, position)
        for index, array in enumerate(sample):
            shape = interpreter.get_input_details(index)["shape"]
            interpreter.set_input(array.reshape(shape), index)
        interpreter.invoke()
        outputs = map(interpreter.get_output, range(len(main.outputs)))
        yield [*outputs, *(interpreter.GetTensor(index, 0)["tensor_data"] for index in extra)]


def ai_edge_litert(
    schema: Any, flatbuffer: bytes, samples: Samples, extra: list[int]
) -> Iterator[list[Any]]:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    cleared = _partly_written(schema.ModelT.InitFromPackedBuf(flatbuffer, 0))
    interpreter = Interpreter(
        model_content=flatbuffer,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=bool(extra or cleared),
    )
    interpreter.allocate_tensors()
    inputs = interpreter.get_input_details()
    outputs = [details["index"] for details in interpreter.get_output_details()]
    for sample in samples:
        for index in cleared:
            interpreter.tensor(index)().fill(0)
        for details, array in zip(inputs, sample, strict=True):
            interpreter.set_tensor(details["index"], array.reshape(details["shape"]))
        interpreter.invoke()
        yield [interpreter.get_tensor(index) for index in (*outputs, *extra)]


def serve(package: str) -> None:
    run = {"tflite_micro": tflite_micro, "ai_edge_litert": ai_edge_litert}[package]
    schema = importlib.import_module(_SCHEMAS[package])
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    while True:
        try:
            flatbuffer, samples, extra, float_weights = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            if float_weights:
                flatbuffer = _with_float_weights(schema, flatbuffer, float_weights)
            runs = run(schema, flatbuffer, samples, extra)
            # The arrays are views of memory that the next run overwrites.
            pickle.dump([list(map(np.array, arrays)) for arrays in runs], replies)
        except (RuntimeError, ValueError) as error:
            pickle.dump(str(error), replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
