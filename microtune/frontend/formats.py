"""Recognising a file by its content."""

import re

from microtune.errors import ModelError
from microtune.files import decode_text
from microtune.frontend.tflite.schema import IDENTIFIER

CONVERT_KERAS = "Convert it with tf.lite.TFLiteConverter, with full integer quantisation for speed."
_CONVERT_TORCH = "Export it to ONNX with torch.onnx.export, or to .tflite with ai-edge-torch."
_UNPACK = "Unpack it, and give the model inside."


def is_tflite(data: bytes) -> bool:
    return data[4:8] == IDENTIFIER


def is_onnx(data: bytes) -> bool:
    """A protocol buffer that starts with a small IR version, then another field of the model."""
    return bool(re.match(rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", data))


def refuse_known_impostors(data: bytes, name: str) -> None:
    """Refuse, by name, the kinds of file that people mistake for a model."""
    if found := _binary_impostor(data) or _text_impostor(decode_text(data[:4096]).lstrip().lower()):
        raise ModelError(f"{name} is {found[0]}.", found[1])


def _binary_impostor(data: bytes) -> tuple[str, str] | None:
    if not data:
        return "empty", "Download, copy or convert the model again."
    if len(data) < 8:
        return f"truncated: it has only {len(data)} bytes", "Download or copy the model again."
    if data.startswith(b"\x89HDF\r\n"):
        return "a Keras model in HDF5", CONVERT_KERAS
    if data.startswith(b"PK\x03\x04"):
        names = data[:4096] + data[-65536:]
        if b"data.pkl" in names or b"constants.pkl" in names:
            return "a PyTorch file", _CONVERT_TORCH
        if b"config.json" in names or b".weights.h5" in names:
            return "a Keras model", CONVERT_KERAS
        return "a zip archive", _UNPACK
    if re.match(rb"\x80[\x02-\x05]", data):
        return "a Python pickle, such as an older PyTorch file", _CONVERT_TORCH
    if data[8:10] == b'{"' and not any(data[4:8]):
        return "a safetensors file, which holds weights but no network", _CONVERT_TORCH
    if data.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"BZh")):
        return "a compressed archive", _UNPACK
    return None


def _text_impostor(start: str) -> tuple[str, str] | None:
    if start.startswith("version ") and "git-lfs" in start:
        return "a Git LFS pointer, not the model itself", "Run `git lfs pull` where it came from."
    if re.match(r"<(!doctype|html|head|body|\?xml|!--)", start):
        return (
            "a saved web page, not a model",
            "Download the model with the page's raw or download link.",
        )
    return None
