"""Bounds the time of C that is written as text, and makes its long loops pay for each turn.

Only the loops are parsed. The rest is priced by counting its operators and calls.
"""

import math
import re
from collections import defaultdict
from functools import cache
from pathlib import Path

from microtune.targets.target import Target
from microtune.yielding.loops import SPEND, Loop, Payments, payments

_PAYMENT_CYCLES, _CALL_CYCLES, _BYTES_PER_OPERATION = 12, 60, 3
_MACRO_CYCLES, _HELPER_PIECE = 8, 600
# A helper takes one line, or ends with a brace at the start of one.
_FUNCTION = re.compile(r"^static [^(;]*\b(mt_\w+)\([^{;]*\{(?:[^\n]*\}$|.*?^\})", re.S | re.M)
_NOT_CODE = re.compile(r"/\*.*?\*/|//[^\n]*|^[ \t]*#(?:\\\n|[^\n])*", re.DOTALL | re.MULTILINE)
_LOOP = re.compile(r"\b(?:for|while|do)\b")
_COUNTED = re.compile(r"\(\w+ (\w+) = (\d+); \1 <(=?) (\d+); \1(?:\+\+| \+= (\d+))[,)]")
_CONTROL = re.compile(r"\s*(?:(for|while|if|switch)\s*(?=\()|(do)\b|(?=\{))")
_ELSE = re.compile(r"\s*else\b")


def paced_c(source: str, target: Target, piece: float, reads_flash: bool) -> tuple[str, float]:
    """The source, and what its caller pays."""
    code = _Code(source, target, reads_flash)
    whole = code.loop(0, 1, 0, len(source))
    each_turn, on_entry = payments(whole, piece - _CALL_CYCLES, _PAYMENT_CYCLES)
    return _with_payments(source, each_turn), on_entry + _CALL_CYCLES


def paced_helpers(source: str, target: Target) -> str:
    """Each of their loops pays for itself, unless it is known to be short."""

    def paced(function: re.Match[str]) -> str:
        return _with_payments(function[0], _helper_payments(function[0], target).each_turn)

    return _FUNCTION.sub(paced, source)


@cache
def helper_cycles(name: str, target: Target) -> float:
    """What the caller of an `mt_` function pays, for the slowest of its definitions."""
    found = (_helper_payments(source, target).on_entry for source in _helpers().get(name, ()))
    return max(found, default=_MACRO_CYCLES)


def _helper_payments(function: str, target: Target) -> Payments:
    reads_flash = bool(re.search(r"const \w+ \*", function))
    whole = _Code(function, target, reads_flash).loop(0, 1, function.index("{"), len(function))
    return payments(whole, _HELPER_PIECE, _PAYMENT_CYCLES)


@cache
def _helpers() -> dict[str, list[str]]:
    package, sources = Path(__file__).parents[1], defaultdict[str, list[str]](list)
    for path in (*package.glob("ops/**/*.h"), *package.glob("kernels/**/*.h")):
        for function in _FUNCTION.finditer(path.read_text("utf-8")):
            sources[function[1]].append(function[0])
    return sources


def _with_payments(source: str, each_turn: dict[int, float]) -> str:
    for site, cycles in sorted(each_turn.items(), reverse=True):
        space, comma = " " * (source[site - 1] == ";"), "," * (source[site] != ")")
        after = source[site:] if space else f" {source[site:]}"
        source = f"{source[:site]}{space}{SPEND}({math.ceil(cycles)}){comma}{after}"
    return source


class _Code:
    def __init__(self, source: str, target: Target, reads_flash: bool) -> None:
        self._text = _NOT_CODE.sub(lambda found: " " * len(found[0]), source)
        self._target, self._reads_flash = target, reads_flash

    def loop(self, site: int, turns: float, start: int, end: int, heading: str = "") -> Loop:
        own, inner = [heading], []
        while found := _LOOP.search(self._text, start, end):
            own.append(self._text[start : found.start()])
            inner.append(self._loop_at(found))
            start = self._statement_end(found.start())
        return Loop(site, turns, self._cycles("".join([*own, self._text[start:end]])), inner)

    def _loop_at(self, keyword: re.Match[str]) -> Loop:
        """A payment goes first in a `for`'s step, or in a `while`'s condition."""
        text, end = self._text, self._statement_end(keyword.start())
        body_end = self._statement_end(keyword.end()) if keyword[0] == "do" else end
        opening = text.index("(", body_end if keyword[0] == "do" else keyword.end())
        heading = text[opening : self._past(opening, ")")]
        body = keyword.end() if keyword[0] == "do" else opening + len(heading)
        site, turns = opening + 1 + max(heading.rfind(";"), 0), math.inf
        if counted := _COUNTED.match(heading):
            span = int(counted[4]) + bool(counted[3]) - int(counted[2])
            turns = max(math.ceil(span / int(counted[5] or 1)), 0)
        return self.loop(site, turns, body, body_end, heading)

    def _statement_end(self, start: int) -> int:
        if not (control := _CONTROL.match(self._text, start)):
            return self._past(start, ";")
        if control[2]:
            return self._past(self._statement_end(control.end()), ";")
        if not control[1]:
            return self._past(control.end(), "}")
        end = self._statement_end(self._past(control.end(), ")"))
        other = _ELSE.match(self._text, end) if control[1] == "if" else None
        return self._statement_end(other.end()) if other else end

    def _past(self, start: int, mark: str) -> int:
        """Just after the first such mark that leaves no bracket open."""
        depth = 0
        for at in range(start, len(self._text)):
            depth += (self._text[at] in "({") - (self._text[at] in ")}")
            if not depth and self._text[at] == mark:
                return at + 1
        raise ValueError(f"No {mark!r} ends {self._text[start : start + 40]!r}.")

    def _cycles(self, text: str) -> float:
        """Any operator may be on the widest type that the source names."""
        prices, memory = self._target.prices, self._target.memory
        has_floats, has_longs = "float" in self._text, "int64_t" in self._text
        accesses = len(re.findall(r"\[|[(=,;{+-] ?\*[\w(]", text))
        outside = re.sub(r"\[[^\[\]]*\]", "", text)  # Indices become stepped pointers.
        sums, products, quotients, others = (
            len(re.findall(pattern, outside))
            for pattern in (r" [-+<>]=? ", r" \*=? ", r" [/%]=? ", r"[&|^~=?;]|<<|>>|\+\+|--")
        )
        floating = prices.floating * has_floats
        cycles = (
            accesses * (2 + prices.load + 4 * memory.wait_per_byte * self._reads_flash)
            + sums * max(1 + has_longs, floating)
            + products * max(prices.high_multiply if has_longs else prices.multiply, floating, 1)
            + quotients * max(prices.divide * (1 + 9 * has_longs), prices.float_divide * has_floats)
            + others * (1 + has_longs) / 2
            + prices.branch * (1 + len(re.findall(r"\bif\b|\?", text)))
        )
        operations = 2 * accesses + sums + products + others / 2
        fetches = operations * memory.miss_share(_BYTES_PER_OPERATION * operations)
        calls = re.findall(r"\b(mt_\w+)\(", text)
        return (
            prices.compiled * cycles + fetches + sum(helper_cycles(x, self._target) for x in calls)
        )
