"""The builds' operators side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from microtune.report.schema import BuildReport, OperatorTime


@dataclass(frozen=True)
class Row:
    name: str
    times_us: list[float | None]  # None where a build has nothing to run for it.
    spread: float | None  # Of the last build.
    schedule: str | None


def lined_up(builds: Sequence[BuildReport | None]) -> list[Row]:
    """Operators that any build has fused share a row, which is named as in the last build."""
    groups: dict[int, set[int]] = {}
    for operator in (operator for build in builds if build for operator in build.operators):
        indices = operator.indices or [-1]
        merged = set(indices).union(*(groups.get(index, ()) for index in indices))
        groups |= dict.fromkeys(merged, merged)

    members: dict[int, list[list[OperatorTime]]] = {
        min(group): [[] for _ in builds] for group in groups.values()
    }
    for column, build in enumerate(builds):
        for operator in build.operators if build else ():
            members[min(groups[(operator.indices or [-1])[0]])][column].append(operator)

    rows = []
    for _, columns in sorted(members.items()):
        named = next(operators for operators in reversed(columns) if operators)[-1]
        times = [
            sum(operator.time_us for operator in operators) if operators else None
            for operators in columns
        ]
        rows.append(Row(named.name, times, named.spread, named.schedule))
    return rows


def duration(microseconds: float | None) -> str:
    if microseconds is None:
        return "-"
    if 0 < microseconds < 1:
        return f"{microseconds * 1e3:.0f} ns"
    if microseconds >= 1e6:
        return f"{microseconds / 1e6:.3f} s"
    return f"{microseconds / 1e3:.3f} ms" if microseconds >= 1e3 else f"{microseconds:.1f} us"


def speed_up(before: float | None, after: float | None) -> str:
    return f"{before / after:.2f}x" if before and after else "-"
