"""The first guess for each model on one board or core, with gcc and with the bundled clang."""

from pathlib import Path

from common import model_files, model_parser, print_table

import microtune


def measure(model: Path, board: str, toolchain: str) -> str:
    device = microtune.Device(board, hardware=False, options={"toolchain": toolchain})
    found = microtune.profile(model, device)
    return f"{found.cycles or found.instructions:,}"


if __name__ == "__main__":
    parser = model_parser(__doc__)
    parser.add_argument("--board", default="cortex-m0plus")
    given = parser.parse_args()
    print_table(
        {
            name: {file.stem: measure(file, given.board, toolchain) for file in model_files(given)}
            for name, toolchain in (("gcc", "gcc"), ("clang", "zig"))
        }
    )
