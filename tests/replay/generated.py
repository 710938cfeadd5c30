"""Everything that the compiler generates for a fixed set of cases, as text by name.

`python -m tests.replay.generated DIR` writes it out, which is how `diff.py` compares two commits.
"""

import json
import sys
import tempfile
from pathlib import Path

import microtune
from microtune.boards.profile import Board
from microtune.planning.task import tasks_of
from microtune.program.harness import trial_module
from microtune.targets.catalog import TARGETS
from tests.support import models

# For each CPU, kernels as [the node's position in `every_family`, the family, its knobs].
POINTS = json.loads(Path(__file__).with_name("points.json").read_text())
_EXPORTS = {
    "nucleo_l4r5zi": ("c", "zephyr", "mlf"),
    "nucleo_f746zg": ("c",),
    "rpi4": ("c",),
    "host": ("c",),
}


def task_ids(cpu):
    tasks = microtune.extract_tasks(models.every_family(), Board(name="board", cpu=cpu))
    return "".join(f"{task.id} {json.dumps(task.workload, sort_keys=True)}\n" for task in tasks)


def kernels(cpu):
    graph = microtune.load_model(models.every_family())
    task_of = {node: task for task in tasks_of(graph, TARGETS[cpu]) for node in task.nodes}
    for number, (position, family, knobs) in enumerate(POINTS[cpu]):
        node = graph.nodes[position]
        module = trial_module(
            [task_of[node].call(task_of[node].config_for(family, knobs), node)], TARGETS[cpu]
        )
        code = [text for name, text in module.files.items() if not name.endswith(".h")]
        yield f"{number:02}-{family}", "".join(code)


def exports(board):
    for kind in _EXPORTS[board]:
        with tempfile.TemporaryDirectory() as folder:
            for path in microtune.export(models.every_family(), board, folder, format=kind):
                yield f"{kind}/{path.relative_to(folder).as_posix()}", path.read_text("latin-1")


GROUPS = {
    **{f"tasks/{cpu}": lambda cpu=cpu: [("ids", task_ids(cpu))] for cpu in POINTS},
    **{f"kernels/{cpu}": lambda cpu=cpu: kernels(cpu) for cpu in POINTS},
    **{f"exports/{board}": lambda board=board: exports(board) for board in _EXPORTS},
}


if __name__ == "__main__":
    for group, generate in GROUPS.items():
        for name, text in generate():
            path = Path(sys.argv[1], group, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
