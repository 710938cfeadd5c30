"""DFT and STFT. Their tensors end in an axis of 1 for real numbers, or of 2 for complex ones."""

from microtune.frontend.graph_builder import GraphBuilder, inverse
from microtune.frontend.layers import fourier
from microtune.frontend.onnx.call import Call, Converter
from microtune.model.graph import Tensor
from microtune.ops.operator import axis_of, require


def _transform(graph: GraphBuilder, call: Call) -> Tensor:
    data, get, last = call.data, call.attributes.get, len(call.data.shape) - 1
    axis = axis_of(data, call.setting(2, "axis", [-2 if call.opset >= 20 else 1])[0])
    require(axis < last and data.shape[-1] in (1, 2), "its input must be real or complex signals")
    size, is_inverse, is_half = data.shape[axis], bool(get("inverse", 0)), bool(get("onesided", 0))
    (length,) = call.setting(1, "dft_length", [2 * size - 2 if is_inverse and is_half else size])
    order = [*(each for each in range(last) if each != axis), axis, last]
    result = fourier.transform(graph, graph.transpose(data, order), length, is_half, is_inverse)
    return graph.transpose(result, inverse(order))


def _short_time(graph: GraphBuilder, call: Call) -> Tensor:
    data, window, (step,) = call.data, call.optional(2), call.setting(1, "frame_step")
    # PyTorch's older exporter leaves out the last axis.
    is_signal = len(data.shape) > 1 and data.shape[2:] in ((), (1,), (2,))
    require(is_signal, "its input must be a batch of real or complex signals")
    (size,) = call.setting(3, "frame_length", [window.size if window else data.shape[1]])
    is_valid = step > 0 and 0 < size <= data.shape[1] and (not window or window.shape == (size,))
    require(is_valid, "its window is invalid")
    frames = fourier.framed(graph, graph.reshape(data, (*data.shape, 1)[:3]), size, step)
    frames = fourier.windowed(graph, frames, window) if window else frames
    return fourier.transform(graph, frames, size, bool(call.attributes.get("onesided", 1)))


CONVERTERS = {"DFT": Converter(_transform), "STFT": Converter(_short_time)}
