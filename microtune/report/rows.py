"""The builds' operators side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from microtune.report.schema import Budget, BuildReport, ComparedRun, OperatorTime

_PLACES = {"flash": "flash", "ram": "RAM", "external_flash": "ext."}


@dataclass(frozen=True)
class Row:
    times_us: list[float | None]  # None where a build has nothing to run for it.
    operators: list[OperatorTime]  # Of the last build that has any for it.
    repeats: int = 1

    @property
    def first(self) -> OperatorTime:
        return self.operators[0]

    @property
    def name(self) -> str:
        return self.first.name + f" (x{self.repeats})" * (self.repeats > 1)

    @property
    def weights(self) -> str:
        """Their formats and their memories, as in "sparse, RAM"."""
        formats = (each.weight_format for each in self.operators if each.weight_format)
        places = (_PLACES[each.memory] for each in self.operators if each.memory)
        return ", ".join(dict.fromkeys([*formats, *places]))

    def total(self, key: str) -> int:
        return sum(getattr(operator, key) or 0 for operator in self.operators)

    def __add__(self, other: Self) -> "Row":
        times = [
            None if one is None and two is None else (one or 0) + (two or 0)
            for one, two in zip(self.times_us, other.times_us, strict=True)
        ]
        return Row(times, self.operators + other.operators, self.repeats + other.repeats)


def lined_up(builds: Sequence[BuildReport | None]) -> list[Row]:
    """Operators that any build has fused share a row, as do the steps of an unrolled layer."""
    rows: dict[object, Row] = {}
    for position, row in enumerate(_fused_rows(builds)):
        group = row.first.repeat_group
        ran = tuple(time is not None for time in row.times_us)  # Each build numbers its own groups.
        key = position if group is None else (group, max(i for i, has in enumerate(ran) if has))
        rows[key] = rows[key] + row if key in rows else row
    return list(rows.values())


def _fused_rows(builds: Sequence[BuildReport | None]) -> list[Row]:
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
        times = [
            sum(operator.time_us for operator in operators) if operators else None
            for operators in columns
        ]
        rows.append(Row(times, next(filter(None, reversed(columns)))))
    return rows


def shared_rows(builds: Sequence[ComparedRun]) -> list[Row]:
    """The rows of builds of one model, and none if the models differ or one has no times."""
    kinds: dict[int, set[str]] = {}
    for operator in (operator for build in builds for operator in build.operators):
        for index, kind in zip(
            operator.indices, operator.name.split()[-1].split("+"), strict=False
        ):
            kinds.setdefault(index, set()).add(kind)
    ends = {max(i for each in build.operators for i in (0, *each.indices)) for build in builds}
    is_one_model = len(ends) == 1 and all(len(found) == 1 for found in kinds.values())
    return lined_up(builds) if is_one_model and all(build.has_timing for build in builds) else []


def budget_words(budget: Budget) -> str:
    limits = {"--max-ram": budget.max_ram, "--max-flash": budget.max_flash}
    limits["--yield-every"] = budget.yield_every
    words = [f"{flag} {limit}" for flag, limit in limits.items() if limit]
    return " ".join(words + ["--io-in-arena"] * budget.io_in_arena) or "no limits"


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
