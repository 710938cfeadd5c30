"""For each operator, a function from a random generator and a type to a one-node graph."""

from tests.support.operator_cases import arithmetic, logic, movement, ranking, signal, stateful
from tests.support.operator_cases.drawing import CASES, fixed, fused, pick, random_window
from tests.support.operator_cases.types import types_of

__all__ = [
    "CASES",
    "arithmetic",
    "fixed",
    "fused",
    "logic",
    "movement",
    "pick",
    "random_window",
    "ranking",
    "signal",
    "stateful",
    "types_of",
]
