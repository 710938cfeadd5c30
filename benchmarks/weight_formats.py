"""What pruning and 4-bit weights gain, as untuned first guesses on an emulated board.

With --variants, each int8 model is also pruned by magnitude and rounded to 4 bits, without
retraining. That ruins its accuracy, but gives the rows of unequal length that real pruning does.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from common import model_files, model_parser

import microtune
from microtune.model.graph import Graph

_FEWEST_WEIGHTS = 2048  # Smaller layers are left as they are, as is usual.


def pruned(weights: np.ndarray, share: float) -> np.ndarray:
    smallest = np.argsort(np.abs(weights.astype(int)), None, "stable")[: int(share * weights.size)]
    return np.where(np.isin(np.arange(weights.size), smallest), 0, weights.ravel())


VARIANTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "75% zeros": partial(pruned, share=0.75),
    "90% zeros": partial(pruned, share=0.9),
    "4-bit": lambda weights: np.rint(weights * (7 / 127)),
}


def changed(graph: Graph, change: Callable[[np.ndarray], np.ndarray]) -> Graph:
    layers = (node for node in graph.nodes if node.kind in ("CONV_2D", "FULLY_CONNECTED"))
    new = {
        old: replace(old, data=change(old.data).reshape(old.shape).astype(np.int8))
        for old in (node.inputs[1] for node in layers)
        if old.dtype == "int8" and old.size >= _FEWEST_WEIGHTS
    }
    return Graph(graph.inputs, graph.outputs, tuple(node.substitute(new) for node in graph.nodes))


def measure(name: str, graph: Graph, board: str, limits: microtune.Limits) -> None:
    found = microtune.profile(graph, microtune.Device(board, hardware=False), limits=limits)
    formats = Counter(layer.weight_format for layer in found.operators if layer.weight_format)
    listed = ", ".join(f"{count} {format}" for format, count in formats.most_common())
    figures = found.cycles or found.instructions, found.flash_bytes, found.ram_bytes
    print("|", name, "|", " | ".join(f"{figure:,}" for figure in figures), "|", listed, "|")


if __name__ == "__main__":
    parser = model_parser(__doc__)
    parser.add_argument("--board", default="nucleo_l4r5zi")
    parser.add_argument("--max-ram", type=int)
    parser.add_argument("--max-flash", type=int)
    parser.add_argument("--variants", action="store_true")
    given = parser.parse_args()
    limits = microtune.Limits(given.max_ram, given.max_flash)
    print("| | Cycles | Flash, bytes | RAM, bytes | Layers |\n|---|--:|--:|--:|---|")
    for file in model_files(given):
        measure(file.stem, graph := microtune.load_model(file), given.board, limits)
        for variant, change in VARIANTS.items() if given.variants else ():
            measure(f"{file.stem}, {variant}", changed(graph, change), given.board, limits)
