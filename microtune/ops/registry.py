"""The supported operators, by kind."""

from microtune.ops.operator import Operator

OPERATORS: dict[str, Operator] = {}
