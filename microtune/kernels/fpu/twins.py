"""Each float routine has a twin in C, for firmware that is compiled for software floats."""

from dataclasses import replace
from typing import Any

from microtune.c_text import render
from microtune.tir.kernel import Routine


def with_twin(routine: Routine, template: str, **values: Any) -> Routine:
    """The template has the twin's body."""
    body = render(__package__, f"{template}.c", **values)
    return replace(routine, without_fpu=f"static {routine.prototype[:-1]} {{\n{body}}}\n")
