"""The way in for every kind of model."""

import importlib.util
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from microtune.errors import InputError, ModelError
from microtune.frontend import c_array, formats
from microtune.frontend.checking import checked
from microtune.frontend.input_shapes import InputShapes, fixed_shapes
from microtune.frontend.options import ModelOptions
from microtune.frontend.state import with_state
from microtune.frontend.stream import with_window
from microtune.frontend.tflite.importer import from_tflite
from microtune.frontend.tflite.signature import NoSuchSignatureError, signature_keys
from microtune.long_steps import long_step
from microtune.model import limits
from microtune.model.graph import Graph

# A path, a file's contents, a Relax IRModule, or what `load_model` returned.
ModelSource = str | os.PathLike[str] | bytes | Graph | Any


def load_model(
    model: ModelSource,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> Graph:
    """Read a .tflite file, a C array that holds one, an ONNX file or a Relax module.

    `params` gives a Relax module's weights. Raises ModelError unless all of it can be compiled.
    """
    return checked(read_model(model, params, **options))


@long_step("Reading the model")
def read_model(
    model: ModelSource,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[ModelOptions],
) -> Graph:
    """The model's operators as they are written, supported or not."""
    graph = _read_any(model, params, options)
    if pairs := options.get("state"):
        graph = with_state(graph, pairs)
    axis, seconds = options.get("stream_axis"), options.get("hop_seconds")
    if (hop := options.get("stream")) is not None:
        return with_window(graph, hop, axis, seconds)
    if axis is not None or seconds is not None:
        raise InputError("--stream-axis and --hop-time need --stream.", "Give it the hop.")
    return graph


def _read_any(model: ModelSource, params: Mapping[str, Any] | None, options: ModelOptions) -> Graph:
    input_shapes = options.get("input_shapes")
    if options.get("cut") and not isinstance(model, bytes | str | os.PathLike):
        raise InputError("Only a model's file can be cut.", "Give `cut` along with the file.")
    if isinstance(model, Graph):
        _check_signature(options, model.flatbuffer)
        return _held_to(input_shapes, model)
    if isinstance(model, bytes):
        return _parse(model, "The model", None, options)
    if isinstance(model, str | os.PathLike):
        return _parse(_read_file(Path(model)), os.fspath(model), Path(model).parent, options)
    from microtune.frontend.relax.reader import from_relax  # Importing Relax takes a second.

    _check_signature(options)
    return from_relax(model, params, input_shapes)


def _ends(options: ModelOptions) -> list[str]:
    """Where the model is cut, if it is. The outputs that are fed back have to stay."""
    cut = options.get("cut") or ()
    names = [cut] if isinstance(cut, str) else list(cut)
    return names and [*names, *(options.get("state") or ())]


def _check_signature(options: ModelOptions, flatbuffer: bytes | None = None) -> None:
    """For a model with none to choose from. A graph has the one that it was read with."""
    keys = signature_keys(flatbuffer) if flatbuffer else []
    if (name := options.get("signature")) is not None and name not in keys:
        raise NoSuchSignatureError(name, keys)


def _held_to(input_shapes: InputShapes | None, graph: Graph) -> Graph:
    """Its shapes are settled, so any that are given have to be the same."""
    if input_shapes:
        declared = {tensor.name: tensor.shape for tensor in graph.inputs}
        signed = {t.signature_name: t.name for t in graph.inputs if t.signature_name}
        fixed_shapes(declared, {signed.get(name, name): s for name, s in input_shapes.items()})
    return graph


def _read_file(path: Path) -> bytes:
    if path.is_dir():
        is_saved_model = (path / "saved_model.pb").exists()
        remedy = formats.CONVERT_KERAS if is_saved_model else "Give the model file itself."
        raise ModelError(f"{path} is a folder.", remedy)
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            limits.check_limit(f"The size of {path}, in bytes,", size, limits.MAX_FILE_BYTES)
            return file.read(limits.MAX_FILE_BYTES)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None


def _parse(data: bytes, name: str, folder: Path | None, options: ModelOptions) -> Graph:
    input_shapes, ends = options.get("input_shapes"), _ends(options)
    if formats.is_tflite(data):
        return _held_to(input_shapes, from_tflite(data, options.get("signature"), ends))
    formats.refuse_known_impostors(data, name)
    if formats.is_onnx(data):
        _check_signature(options)
        if not importlib.util.find_spec("onnx"):
            raise ModelError(
                "This is an ONNX model, which needs microtune's `onnx` extra.",
                "Run `pip install onnx onnxruntime`.",
            )
        from microtune.frontend.onnx.reader import from_onnx

        return from_onnx(data, folder, input_shapes, ends)
    limits.check_limit(f"{name} is no binary model. Its size", len(data), limits.MAX_SOURCE_BYTES)
    if embedded := c_array.embedded_model(data, name):
        return _parse(embedded, name, folder, options)
    raise ModelError(
        f"{name} is not a model in a format that microtune reads.",
        "Give a .tflite file, a C array that holds one, or an ONNX file.",
    )
