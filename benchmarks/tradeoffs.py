"""What each amount of RAM buys, for each model."""

from common import model_files, model_parser, print_table

import microtune


def main() -> None:
    parser = model_parser(__doc__)
    parser.add_argument("--board", default="nucleo_l4r5zi", help="a board, a core or a profile")
    parser.add_argument("--io-in-arena", action="store_true", help="count inputs and outputs")
    given = parser.parse_args()
    device, columns, timing = microtune.Device(given.board, hardware=False), {}, ""
    for model in model_files(given):
        found = microtune.tradeoffs(model, device, io_in_arena=given.io_in_arena)
        columns[model.stem], timing = {}, found.timing
        for number, build in enumerate(found.builds, start=1):
            millions = (build.cycles or build.instructions or 0) / 1e6
            mark = "*" * bool(build.ram_weight_bytes)
            columns[model.stem][str(number)] = f"{build.ram_bytes:,} at {millions:.2f}M{mark}"
    print_table(columns)
    print(f"\nBytes of RAM, from the smallest build; * has weights in RAM. Times: {timing}.")


if __name__ == "__main__":
    main()
