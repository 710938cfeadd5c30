"""The convolution of microTVM's tuning tutorial, which `run` takes when given no model."""

import numpy as np
from tvm import IRModule, relax


def tutorial_convolution() -> IRModule:
    weights = np.random.RandomState(0).uniform(-1, 1, (6, 3, 5, 5)).astype("float32")
    data = relax.Var("data", relax.TensorType((1, 3, 10, 10), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [data]):
        builder.emit_func_output(
            builder.emit(relax.op.nn.conv2d(data, relax.const(weights), padding=2))
        )
    return builder.get()
