"""What --yield-every costs, and the longest gap that it leaves, for first guesses."""

import argparse
from pathlib import Path

import microtune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--board", default="nucleo_l4r5zi", help="a board, a core or a profile")
    parser.add_argument("--every", type=int, nargs="+", default=[120_000, 12_000], help="cycles")
    given = parser.parse_args()
    device = microtune.Device(given.board)
    print("| Model | Interval | Longest gap | Calls | More time |")
    print("|---|" + "--:|" * 4)
    for model in given.models:
        plain = microtune.profile(model, device)
        for every in given.every:
            found = microtune.profile(model, device, limits=microtune.Limits(yield_every=every))
            counts = every, found.yields.longest_gap, found.yields.calls
            cells = *(f"{n:,}" for n in counts), f"{found.time_us / plain.time_us - 1:.1%}"
            print(f"| {model.stem} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
