"""One error for all the operators that cannot be compiled, in the terms of the user's own file."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from microtune.errors import ModelError
from microtune.frontend.cuts import Dataflow

_SHOWN_OPERATORS = 12
_SHOWN_NAME = 100  # Characters.


class Problem(NamedTuple):
    position: int  # Among the file's operators.
    kind: str
    reason: str
    name: str = ""


def unsupported_operators(
    problems: Iterable[Problem], page: str = "operators", flow: Dataflow | None = None
) -> ModelError:
    problems = set(problems)
    grouped = defaultdict[tuple[str, str], list[str]](list)
    for position, kind, reason, name in sorted(problems):
        grouped[kind, reason].append(
            f"{position} {name[-_SHOWN_NAME:]!r}" if name else f"{position}"
        )
    lines = []
    for (kind, reason), places in grouped.items():
        shown, hidden = ", ".join(places[:_SHOWN_OPERATORS]), len(places) - _SHOWN_OPERATORS
        more = f" and {hidden} more" if hidden > 0 else ""
        lines.append(f"  {kind} (operator{'s' * (len(places) > 1)} {shown}{more}): {reason}")
    ends = flow.cut_before({problem.position for problem in problems}) if flow else []
    options = " ".join(f"--cut {shlex.quote(name)}" for name in ends)
    way_out = f", or end the model before them with `{options}`" if ends else ""
    return ModelError(
        "\n".join(["The model has unsupported operators:", *lines]),
        f"Replace them in the network{way_out}. docs/{page}.md lists what works.",
    )
