"""Short ways to get code onto a device."""

import pytest

from microtune.boards.catalog import load_board
from microtune.device.executor import Executor
from microtune.program.harness import model_module
from microtune.project.choice import emulator_template
from microtune.project.generated import get_microtvm_template_projects
from microtune.project.loader import AutoTvmModuleLoader

NUCLEO = "nucleo_l4r5zi"
M4 = ("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")

# A board's lock holds for the whole machine, so tests that share made-up boards take turns.
locks_boards = pytest.mark.xdist_group("boards")


def loader_for(board, **options):
    template = emulator_template(load_board(board))
    return AutoTvmModuleLoader(
        get_microtvm_template_projects(template), {"board": board, **options}
    )


def device_outputs(loader, library, samples):
    module = model_module(library, compact=True)
    with loader(module) as connection:
        executor, results = Executor(module.programs[0], connection.session), []
        for sample in samples:
            for position, values in enumerate(sample):
                executor.set_input(position, values)
            executor.run()
            results.append([executor.get_output(i) for i in range(len(library.graph.outputs))])
        return results
