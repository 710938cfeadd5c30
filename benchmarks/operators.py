"""What every operator and type costs on every core, so that a cliff shows.

From the repository's root: `python -m benchmarks.operators`. Each core runs all the layers' first
guesses in one image, a step at a time, on random inputs. Outputs are not checked here.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import microtune
from benchmarks.common import print_table
from benchmarks.operator_layers import KINDS, every_layer
from microtune.device.executor import Executor
from microtune.frontend.load import load_model
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node
from microtune.planning.planner import prepare
from microtune.program.harness import model_layers, model_module
from microtune.report.cliffs import CLIFF, elements, macs, ordinary_cycles, slowness
from tests.support.layers import side_by_side

# Any other core has the kernels of one of these, and the same timing or only a count.
_CORES = "cortex-m0plus cortex-m4f cortex-m33 cortex-m7 cortex-m55 rv32imc"


@dataclass(frozen=True, eq=False)
class Row:
    label: str
    graph: Graph
    work: int  # In the unit that the label names.


def rows_for(kinds: Sequence[str]) -> list[Row]:
    rows = []
    for name, dtype, written in every_layer(kinds):
        graph = load_model(to_tflite(written))
        products = sum(map(macs, graph.nodes))
        label = f"`{name}`, {dtype}: {'MAC' if products else 'element'}"
        rows.append(Row(label, graph, products or max(map(elements, written.nodes))))
    return rows


def measure(rows: Sequence[Row], board: str) -> dict[str, str]:
    """A cliff is in bold, with its multiple of the ordinary time."""
    device = microtune.Device(board, hardware=False)
    library = prepare(side_by_side(row.graph for row in rows), device.profile).first_guess.library
    module, row_of = model_module(library, compact=True), [r for r in rows for _ in r.graph.nodes]
    cycles, nodes = defaultdict[Row, float](float), defaultdict[Row, list[Node]](list)
    with device.loader() as loader, loader(module) as connection:
        for number, tensor in enumerate(library.graph.inputs):
            connection.session.fill(0, number, number + 1, tensor.dtype)
        runs = Executor(module.programs[0], connection.session).walk()
        for node, run in zip(model_layers(library), runs, strict=True):
            if node.indices:  # Otherwise it copies state or an output, for the whole library.
                row = row_of[node.indices[0]]
                cycles[row] += sum(timing.ticks for timing in run.timings.values())
                nodes[row].append(node)
    usual = ordinary_cycles(library.target)
    cells = {"Ordinary: MAC": _figure(usual.mac), "Ordinary: element": _figure(usual.element)}
    for row in (row for row in rows if row in cycles):
        each, times = (
            _figure(cycles[row] / row.work),
            slowness(nodes[row], cycles[row], library.target),
        )
        cells[row.label] = f"**{each}** ({times:.0f}x)" if times >= CLIFF else each
    return cells


def _figure(cycles: float) -> str:
    return f"{cycles:,.0f}" if cycles >= 100 else f"{cycles:.3g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", help="such as SOFTMAX; all by default")
    parser.add_argument("--boards", nargs="+", default=_CORES.split())
    given = parser.parse_args()
    if unknown := set(given.operators).difference(KINDS):
        parser.error(f"{min(unknown)} is not one of these: {', '.join(sorted(KINDS))}")
    rows = rows_for(given.operators or KINDS)
    print_table({board: measure(rows, board) for board in given.boards})


if __name__ == "__main__":
    main()
