"""Writes the lists in operators.md and onnx.md from the operators' own declarations."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from microtune.frontend.relax.operators import CONVERTERS
from microtune.frontend.tflite import complex_numbers
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.ops.operator import ALL_TYPES
from microtune.ops.registry import OPERATORS


def _paragraph(title: str, names: Iterable[str]) -> str:
    return textwrap.fill(f"{title}: {', '.join(sorted(names))}.", 100)


def _tflite_and_relax() -> str:
    by_types = defaultdict(list)
    for kind, operator in sorted(OPERATORS.items()):
        lacking = CONTRACTS[kind].lacks.split() if kind in CONTRACTS else []
        dtypes = set(operator.dtypes).difference(lacking)
        types = "any" if dtypes == set(ALL_TYPES) else ", ".join(sorted(dtypes))
        if lacking and set(operator.dtypes) == set(ALL_TYPES):
            types = f"any but {', '.join(sorted(lacking))}"
        if kind in CONTRACTS:
            by_types[types if operator.compute or operator.expand else "folded when read"].append(
                f"`{kind}`"
            )
    by_types["float32, complex64"] = [f"`{kind}`" for kind in sorted(complex_numbers.KINDS)]
    rows = (f"| {types} | {', '.join(kinds)} |" for types, kinds in sorted(by_types.items()))
    relax = _paragraph("Relax", CONVERTERS)
    return "\n".join(["| Input type | Operators |", "|---|---|", *rows, "", relax])


def _onnx() -> str:
    from microtune.frontend.onnx import operators

    by_domain = defaultdict(list)
    for name in (*operators.CONVERTERS, *operators.BY_DEFINITION):
        domain, _, kind = name.rpartition(".")
        by_domain[domain or "Standard"].append(kind)
    return "\n\n".join(_paragraph(*entry) for entry in sorted(by_domain.items()))


LISTS = {"operators.md": _tflite_and_relax, "onnx.md": _onnx}


def current_page(name: str) -> str:
    text = Path(__file__).with_name(name).read_text("utf-8")
    return re.sub(r"(?s)(<!-- start -->\n).*(<!-- end -->)", rf"\1{LISTS[name]()}\n\2", text)


if __name__ == "__main__":
    for page in LISTS:
        Path(__file__).with_name(page).write_text(current_page(page), "utf-8")
