"""Pareto pruning, for choices that each have several costs."""

from collections.abc import Callable, Iterable
from operator import le
from typing import TypeVar

_Item = TypeVar("_Item")


def unbeaten(
    items: Iterable[_Item],
    costs: Callable[[_Item], tuple[float, ...]],
    counts: Callable[[_Item], bool] = lambda item: True,
) -> list[_Item]:
    """The items that no other matches in every cost, in order of their costs.

    `counts` can rule one out. It is asked only about those that would otherwise stay.
    """
    kept: dict[tuple[float, ...], _Item] = {}
    for its, item in sorted(((costs(item), item) for item in items), key=lambda pair: pair[0]):
        if not any(all(map(le, other, its)) for other in kept) and counts(item):
            kept[its] = item
    return list(kept.values())
