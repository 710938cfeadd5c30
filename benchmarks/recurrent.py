"""Recurrent layers and a long 1-D network, as untuned first guesses on the emulated Nucleo."""

import sys
from pathlib import Path

import numpy as np
from common import print_table

import microtune

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.onnx_models import onnx_model

_GATES = {"GRU": 3, "LSTM": 4}


def recurrent(kind: str, steps: int, depth: int, units: int, layers: int = 1) -> bytes:
    """It returns the last layer's final state."""
    lines, weights, rows = ["x0 = Identity(x)"], {}, _GATES[kind] * units
    for n in range(layers):
        lines.append(f"y{n}, h{n} = {kind}<hidden_size={units}>(x{n}, w{n}, r{n}, b{n})")
        lines.append(f"x{n + 1} = Squeeze(y{n}, second)")
        weights[f"w{n}"], weights[f"r{n}"] = (1, rows, units if n else depth), (1, rows, units)
        weights[f"b{n}"] = (1, 2 * rows)
    text = f"(float[{steps},1,{depth}] x) => (float[] y) {{ {' '.join(lines)} y = Identity(h{n}) }}"
    return onnx_model(text, second=np.array([1]), **weights).SerializeToString()


def signal_network() -> bytes:
    text = """(float[1,1,2000] x) => (float[] y) {
        a = Conv<pads=[4,4]>(x, w1) b = Relu(a)
        c = Conv<pads=[1,1]>(b, w2) d = Relu(c)
        e = MaxPool<kernel_shape=[4], strides=[4]>(d)
        f = Conv<pads=[1,1]>(e, w3) g = Relu(f)
        y = GlobalAveragePool(g)
    }"""
    return onnx_model(text, w1=(16, 1, 9), w2=(16, 16, 3), w3=(32, 16, 3)).SerializeToString()


CASES = {
    "GRU, 40 to 32, 24 steps": (recurrent("GRU", 24, 40, 32), None),
    "the same, 240 steps": (recurrent("GRU", 240, 40, 32), None),
    "the same, `--max-ram 2K`": (recurrent("GRU", 240, 40, 32), 2048),
    "two LSTMs, 6 to 24, 32 steps": (recurrent("LSTM", 32, 6, 24, layers=2), None),
    "1-D network, 2,000 samples": (signal_network(), None),
    "the same, `--max-ram 16K`": (signal_network(), 16384),
}


def measure(model: bytes, max_ram: int | None) -> dict[str, str]:
    device = microtune.Device("nucleo_l4r5zi", hardware=False)
    found = microtune.profile(model, device, limits=microtune.Limits(max_ram))
    sizes = {"RAM, bytes": found.ram_bytes, "Flash, bytes": found.flash_bytes}
    return {name: f"{value:,}" for name, value in (sizes | {"Cycles": found.cycles}).items()}


if __name__ == "__main__":
    rows = {name: measure(*case) for name, case in CASES.items()}
    columns = next(iter(rows.values()))
    print_table({column: {name: row[column] for name, row in rows.items()} for column in columns})
