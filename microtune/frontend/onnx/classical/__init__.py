"""The domain ai.onnx.ml. Where its standard is vague, these follow ONNX Runtime."""

from microtune.frontend.onnx.classical import features, linear, support_vectors, trees

CONVERTERS = {
    f"ai.onnx.ml.{name}": converter
    for module in (features, linear, support_vectors, trees)
    for name, converter in module.CONVERTERS.items()
}
