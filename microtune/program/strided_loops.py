"""Keeps clang from vectorising the loops in which Helium would need a gather or a scatter.

clang 22 can lose the exit of a loop around such a one. kernels.c.j2 defines the mark.
"""

import re

_LOOP = re.compile(r"(?ms)^( +)(?=for \(\w+ (\w+) = [^\n]*{\n(.*?)^\1})")
_ROUTINE_CALL = re.compile(r"(?m)^ +(?!mt_)\w+\(.*\);$")  # Helpers are inlined, and these are not.


def mark_strided_loops(body: str) -> str:
    """`body` is a function's, as TVM prints it."""

    def marked(loop: re.Match[str]) -> str:
        indent, counter, inside = loop.groups()
        # What is left is the uses that do not step through an array an element at a time.
        rest = re.sub(rf"(\[|\+ ){counter}(\)( \+ \d+\))?)?\]", "", _ROUTINE_CALL.sub("", inside))
        return f"{indent}MT_STRIDED " if re.search(rf"\b{counter}\b", rest) else indent

    return _LOOP.sub(marked, body)
