"""Writes the README's table of figures from those in benchmarks.md and emulator.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parent
README = DOCS.parent / "README.md"
_NUCLEO, _BOARDS, _CORES = "NUCLEO-L4R5ZI", "Cortex-M33 and M7", "Cortex-M0+, M55 and RV32IMC"
_VENDORS = "The M33 and M7 against published times"
# For each row: its section of benchmarks.md, its name there, and what its count is.
_ROWS = {
    "Cortex-M0+": (_CORES, "`cortex-m0plus`", "Cycles from the manual, with no flash waits"),
    "Cortex-M4, STM32L4R5": (_NUCLEO, "", "Modelled cycles"),
    "Cortex-M33, STM32U575": (_BOARDS, "`nucleo_u575zi_q`", "Modelled cycles"),
    "Cortex-M7, STM32H7A3": (_BOARDS, "`nucleo_h7a3zi_q`", "Modelled cycles"),
    "Cortex-M55": (_CORES, "`cortex-m55`", "Estimated cycles, with no memory waits"),
    "RV32IMC": (_CORES, "`rv32imc`", "Instructions, which are not a time"),
}
_PEERS = {"ST": "ST", "Bosch": "Bosch", "CMSIS-NN": "CMSIS-NN", "Best library": "CMSIS-NN"}
_UNITS = {"M": 1, "k": 1e-3, "": 1e-6}


def _table(page: str, heading: str, name: str) -> dict[str, list[str]]:
    """The cells of KWS, VWW, IC and AD in a section's first table, for one board or core."""
    section = (DOCS / page).read_text("utf-8").split(f"## {heading}\n")[1]
    head, _, *lines = re.findall(r"(?m)(?:^\|.*\n)+", section)[0].splitlines()
    first, rows, group = head.split("|").index(" KWS "), {}, ""
    for line in lines:
        cells = [cell.strip() for cell in line.split("|")]
        group = cells[1] or group
        if group.startswith(name):
            rows[cells[first - 1]] = cells[first : first + 4]
    return rows


def _millions(cell: str) -> float:
    if " / " in cell:  # Modelled and published, in millions.
        return float(cell.split(" / ")[0])
    number, unit = re.fullmatch(r"\**([\d,.]+)([Mk]?)\**", cell).groups()
    return float(number.replace(",", "")) * _UNITS[unit]


def _short(millions: float) -> str:
    return f"{millions:.3f}" if millions < 1 else f"{millions:#.3g}".removesuffix(".")


def _row(title: str, heading: str, name: str, count: str) -> str:
    rows = _table("benchmarks.md", heading, name) | _table("emulator.md", _VENDORS, name or "none")
    peers = [
        ("muRISCV-NN" if "rv32" in name else peer, list(map(_millions, cells)))
        for label, cells in rows.items()
        for start, peer in _PEERS.items()
        if label.startswith(start) and "own figure" not in label
    ]
    best = [min((figures[model], peer) for peer, figures in peers) for model in range(4)]
    ours = map(_millions, rows["**Tuned**"])
    cells = (f"**{_short(x)}** / {_short(y)}" for x, (y, _) in zip(ours, best, strict=True))
    names = ", ".join(dict.fromkeys(peer for _, peer in best))
    return f"| {title} | {' | '.join(cells)} | {names} | {count} |"


def _records() -> str:
    rows = _table("benchmarks.md", _NUCLEO, "")
    models = "keywords", "wake words", "images", "anomalies"
    figures = (map(_millions, rows[label]) for label in ("**Tuned**", "Best published, on silicon"))
    ahead = [f"{m} ({_short(y)})" for m, x, y in zip(models, *figures, strict=True) if y < x]
    if not ahead:
        return "Our four emulated STM32L4R5 times are also under the best published from silicon."
    return f"The best published STM32L4R5 time is ahead of our emulated one for {', '.join(ahead)}."


def current_readme() -> str:
    head = "| Core | Keywords | Wake words | Images | Anomalies | Peer | Counted as |"
    rows = (_row(title, *row) for title, row in _ROWS.items())
    text = "\n".join([head, "|---|--:|--:|--:|--:|---|---|", *rows, "", _records()])
    pattern = r"(?s)(<!-- start -->\n).*(<!-- end -->)"
    return re.sub(pattern, rf"\1{text}\n\2", README.read_text("utf-8"))


if __name__ == "__main__":
    README.write_text(current_readme(), "utf-8")
