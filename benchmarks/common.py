"""What the benchmarks share."""

import argparse
from pathlib import Path


def model_files(description: str) -> list[Path]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("models", nargs="+", type=Path, help=".tflite files, or folders of them")
    paths: list[Path] = parser.parse_args().models
    return [
        file
        for path in paths
        for file in (sorted(path.glob("*.tflite")) if path.is_dir() else [path])
    ]


def print_table(columns: dict[str, dict[str, str]]) -> None:
    """As Markdown, with a column for each key."""
    print("| |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in dict.fromkeys(row for column in columns.values() for row in column):
        print("|", row, "|", " | ".join(column.get(row, "") for column in columns.values()), "|")
