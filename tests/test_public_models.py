"""Other people's models, from ../shared. `verified` includes the oracle, and the logits."""

import pytest

from tests.support import needs
from tests.support.cli import microtune_json, refusal
from tests.support.devices import NUCLEO

pytestmark = pytest.mark.slow

BENCHMARKS = ["ad01_int8", "kws_ref_model", "pretrainedResnet_quant", "vww_96_int8"]
ORDINARY = [
    "hello_world_float",
    "hello_world_int8",
    "keyword_scrambled",
    "magic_wand",
    "mbnet96_0.25_q",
    "mcunet_vww",
    "micro_speech_quantized",
    "mnist_dw_q",
    "model_ToyCar_quant_fullint",
    "okay_nabu",
    "pretrainedResnet",
    "rnnoise_INT8",
    "seanet_conv0",
    "simple_add_model",
    "trained_lstm",
    "trained_lstm_int8",
]
FIELD = [
    "arrhythmia.tflite",
    "audio_preprocessor_int8.tflite",
    "compact_transformer.onnx",
    "dtln_1.onnx",
    "face_detector_slim_320.onnx",
    "keyword_spotting_mobilenetv2.tflite",
    "people_flow_counter.tflite",
    "speaker_id_int16.tflite",
    "wake_word_float_input.tflite",
]


def _model(folder, name):
    return needs.shared(f"models/{folder}/{name}.tflite")


def _check(*words):
    needs.package("tflite_micro")
    result = microtune_json(*words)
    assert result["verified"] and "TFLite Micro" in result["verification"]["references"]
    return result


@pytest.mark.parametrize(
    ("board", "toolchain", "name"),
    [
        *((*pair, name) for pair in ((NUCLEO, "gcc"), ("host", "zig")) for name in BENCHMARKS),
        (NUCLEO, "zig", "kws_ref_model"),
        ("host", "gcc", "kws_ref_model"),
    ],
)
def test_benchmarks_tune_and_are_exact(name, board, toolchain, tmp_path):
    needs.tool("arm-none-eabi-gcc" if board == NUCLEO else "gcc")
    report = _check(
        "run",
        _model("benchmark", name),
        "--board",
        board,
        "--toolchain",
        toolchain,
        "--trials",
        2,
        "--out",
        tmp_path,
    )
    assert report["trials"]["failed"] == 0 and report["verification"]["checked_logits"] == (
        name != "ad01_int8"
    )


@pytest.mark.parametrize("name", BENCHMARKS)
@pytest.mark.parametrize("board", ["rpi4", "rpi5"])
def test_benchmarks_are_exact_on_the_pis(name, board):
    needs.tool("qemu-aarch64")
    assert "meaningless" in _check("profile", _model("benchmark", name), "--board", board)["timing"]


@pytest.mark.parametrize("name", ORDINARY)
@pytest.mark.parametrize("board", [NUCLEO, "host"])
def test_ordinary_models_are_exact(name, board):
    assert (
        _check("profile", _model("ordinary", name), "--board", board)["verification"]["inputs"] > 1
    )


@pytest.mark.parametrize("name", FIELD)
def test_models_from_products_are_exact(name):
    is_onnx = name.endswith(".onnx")
    needs.package("onnxruntime" if is_onnx else "tflite_micro")
    board = "host" if name.startswith("face") else NUCLEO  # Its input alone is too large.
    found = microtune_json("profile", needs.shared(f"models/field/{name}"), "--board", board)
    runtime = "ONNX Runtime" if is_onnx else "TFLite Micro"
    assert found["verified"] and runtime in found["verification"]["references"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("person_detect_vela", "Vela"),
        ("mobilenet_v2_224", "2,097,152"),
    ],
)
def test_refusals(name, cause, tmp_path):
    assert cause in refusal("run", _model("refuse", name), "--board", NUCLEO, "--out", tmp_path)


def test_int8_weights_with_float_activations_open_as_float():
    found = _check("profile", _model("refuse", "kws_ref_model_float32"), "--board", "host")
    assert any("quantize" in note for note in found["notes"])


def test_mobilenet_runs_on_the_host():
    assert (
        _check("profile", _model("refuse", "mobilenet_v2_224"), "--board", "host")["build"]
        == "first_guess"
    )


def test_a_model_too_large_for_a_users_board(tmp_path):
    (tmp_path / "board.yaml").write_text(f"extends: {NUCLEO}\nname: my_board\nflash: 128K\n")
    message = refusal(
        "run",
        _model("benchmark", "ad01_int8"),
        "--board",
        tmp_path / "board.yaml",
        "--out",
        tmp_path,
    )
    assert "bytes of flash" in message and "my_board has 131,072" in message
