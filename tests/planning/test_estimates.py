"""Estimates are held to the emulator, and follow a board's own timing table."""

import pytest

import microtune
from microtune.boards.catalog import load_board
from microtune.frontend.load import load_model
from microtune.planning.planner import prepare
from tests.support import layers, models, needs

TIMED = [
    "nucleo_l4r5zi",
    "nucleo_u575zi_q",
    "nucleo_h7a3zi_q",
    "nucleo_g0b1re",
    "rpi_pico",
    "cortex-m55",
    "rv32imc",
]


def _network(dtype="int8"):
    chain = models.Chain((1, 12, 12, 8), dtype).layer(layers.conv, 16, activation="RELU")
    chain.layer(layers.depthwise, activation="RELU").layer(layers.conv, 24, kernel=1)
    return chain.pool("MAX_POOL_2D", 4).reshape(1, 216).layer(layers.dense, 10).softmax().tflite()


def _measured_within_a_tenth_of_inspect(model, board):
    needs.emulator_for(board)
    measured = microtune.profile(model, microtune.Device(board, hardware=False))
    assert microtune.inspect_model(model, board).time_us == pytest.approx(measured.time_us, rel=0.1)
    return measured


@pytest.mark.parametrize("board", ["nucleo_h7a3zi_q", "nucleo_g0b1re"])
def test_inspect_is_within_a_tenth_of_profile(board):
    _measured_within_a_tenth_of_inspect(_network(), board)


@pytest.mark.slow
@pytest.mark.parametrize("board", TIMED)
def test_inspect_is_within_a_tenth_on_every_timed_core(board):
    _measured_within_a_tenth_of_inspect(_network("float32"), board)
    model = needs.shared("models/benchmark/kws_ref_model.tflite")
    measured = _measured_within_a_tenth_of_inspect(model, board)
    # This chip caches next to nothing, but its prefetching keeps up with long unrolled loops.
    assert board != "nucleo_g0b1re" or measured.cycles <= 10_600_000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "board"), [("trained_lstm_int8", "nucleo_l4r5zi"), ("okay_nabu", "nucleo_h7a3zi_q")]
)
def test_inspect_is_within_a_tenth_for_recurrent_and_streaming_models(name, board):
    _measured_within_a_tenth_of_inspect(needs.shared(f"models/ordinary/{name}.tflite"), board)


def _corrected(board, tmp_path, **costs):
    (tmp_path / "board.yaml").write_text(f"extends: {board}\ncore: {costs}")
    return tmp_path / "board.yaml"


def test_the_estimate_follows_a_calibrated_cost(tmp_path):
    board, model = _corrected("cortex-m0plus", tmp_path, multiply_cycles=32), _network()
    slow = _measured_within_a_tenth_of_inspect(model, board)
    assert slow.time_us > 4 * microtune.inspect_model(model, "cortex-m0plus").time_us


def test_a_slow_multiplier_changes_the_first_guess(tmp_path):
    """Winograd's method saves products, which on so few channels pays only if they are slow."""
    graph = load_model(models.Chain((1, 8, 8, 4)).layer(layers.conv, 8).tflite())

    def family(**costs):
        board = load_board(_corrected("cortex-m4f", tmp_path, **costs))
        (config,) = prepare(graph, board).first_guess.configs.values()
        return config.schedule

    assert "winograd" in family(multiply_cycles=5) and "winograd" not in family()
