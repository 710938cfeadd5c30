"""How far `inspect`'s time for the first guess is from the emulator's, on random inputs."""

from common import model_files, model_parser, print_table

import microtune
from microtune.errors import DoesNotFitError
from microtune.jobs.inspection import estimated_cycles
from microtune.planning.planner import prepare
from microtune.program.harness import model_module

_BOARDS = "nucleo_l4r5zi nucleo_u575zi_q nucleo_h7a3zi_q nucleo_g0b1re rpi_pico cortex-m55 rv32imc"


def main() -> None:
    parser = model_parser(__doc__)
    parser.add_argument("--boards", nargs="+", default=_BOARDS.split())
    given = parser.parse_args()
    columns: dict[str, dict[str, str]] = {board: {} for board in given.boards}
    for model in model_files(given):
        graph = microtune.load_model(model)
        for board, column in columns.items():
            device = microtune.Device(board, hardware=False)
            try:
                build = prepare(graph, device.profile).first_guess
            except DoesNotFitError:
                continue
            module = model_module(build.library, compact=True)
            with device.loader() as loader, loader(module) as connection:
                for number, tensor in enumerate(build.library.graph.inputs):
                    connection.session.fill(0, number, number + 1, tensor.dtype)
                measured = connection.time(0, None, 1, 600).ticks
            column[model.stem] = f"{estimated_cycles(build) / measured - 1:+.0%}"
    print_table(columns)


if __name__ == "__main__":
    main()
