"""Everything that the compiler generates for a fixed set of cases, as text by name.

`python -m tests.replay.generated DIR` writes it out, which is how `diff.py` compares two commits.
"""

import json
import sys
import tempfile
from pathlib import Path

import microtune
from microtune.boards.profile import Board
from tests.replay.families import POINTS, kernels
from tests.support import models

_TASK_CPUS = [f"cortex-{core}" for core in "m0plus m3 m4f m7 m33 a72 a76".split()] + ["host"]
_EXPORTS = {
    "nucleo_l4r5zi": ("c", "zephyr", "mlf"),
    "nucleo_f746zg": ("c",),
    "rpi4": ("c",),
    "host": ("c",),
}


def task_ids(cpu):
    tasks = microtune.extract_tasks(models.every_family(), Board(name="board", cpu=cpu))
    return "".join(f"{task.id} {json.dumps(task.workload, sort_keys=True)}\n" for task in tasks)


def exports(board):
    for kind in _EXPORTS[board]:
        with tempfile.TemporaryDirectory() as folder:
            for path in microtune.export(
                models.every_family(), board, folder, format=kind, verify=False
            ):
                yield f"{kind}/{path.relative_to(folder).as_posix()}", path.read_text("latin-1")


GROUPS = {
    **{f"tasks/{cpu}": lambda cpu=cpu: [("ids", task_ids(cpu))] for cpu in _TASK_CPUS},
    **{f"kernels/{cpu}": lambda cpu=cpu: kernels(cpu) for cpu in POINTS},
    **{f"exports/{board}": lambda board=board: exports(board) for board in _EXPORTS},
}


if __name__ == "__main__":
    for group, generate in GROUPS.items():
        for name, text in generate():
            path = Path(sys.argv[1], group, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
