"""How import, planning and refusal grow with a model's size. Run it from the checkout."""

import sys
import time
from contextlib import suppress
from pathlib import Path

from common import print_table

import microtune
from microtune.errors import DoesNotFitError
from microtune.planning.planner import prepare

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import layers
from tests.support.models import Chain
from tests.support.onnx_models import onnx_model

BOARD = microtune.load_board("nucleo_l4r5zi")


def residual_network(operators: int) -> bytes:
    chain = Chain((1, 8, 8, 8))
    for _ in range(operators // 4):
        skipped = chain.last
        chain.layer(layers.conv, 8, kernel=1).layer(layers.depthwise).layer(
            layers.conv, 8
        ).residual(skipped)
    return chain.tflite()


def recurrent_layers(kind: str, count: int, steps: int) -> bytes:
    """Side by side. The reader unrolls each, and every step's output is kept."""
    rows = 8 * {"LSTM": 4, "GRU": 3}[kind]
    names = [f"y{number}" for number in range(count)]
    lines = "\n".join(f"{y} = {kind}<hidden_size=8>(x, w{y}, r{y})" for y in names)
    weights = {f"{matrix}{y}": (1, rows, 8) for y in names for matrix in "wr"}
    text = f"""(float[{steps},1,8] x) => (float[{steps},{count},1,8] y) {{
        {lines}
        joined = Concat<axis=1>({", ".join(names)})
        y = Neg(joined)
    }}"""
    return onnx_model(text, **weights).SerializeToString()


def measure(model: bytes, limits: microtune.Limits | None = None) -> str:
    start = time.process_time()
    graph = microtune.load_model(model)
    imported = time.process_time()
    with suppress(DoesNotFitError):
        prepare(graph, BOARD, limits)
    return f"{imported - start:.1f} + {time.process_time() - imported:.1f}"


def column(times: int) -> dict[str, str]:
    residual, too_little = residual_network(100 * times), microtune.Limits(max_ram=256)
    return {
        "100 residual operators": measure(residual),
        "The same, refused for RAM": measure(residual, too_little),
        "An LSTM of 32 steps": measure(recurrent_layers("LSTM", 1, 32 * times)),
        "The same LSTM, refused": measure(recurrent_layers("LSTM", 1, 32 * times), too_little),
        "3 GRUs of 8 steps": measure(recurrent_layers("GRU", 3 * times, 8)),
    }


if __name__ == "__main__":
    measure(residual_network(4))  # Python's own imports are not what is being timed.
    print("CPU seconds to import, and to rewrite, plan and lower.")
    print_table({"That size": column(1), "Ten times it": column(10)})
