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
_COUNTING = re.compile(r"[<>]|!=|--")
_CONTROL = re.compile(r"\s*(?:(for|while|if|switch)\s*(?=\()|(do)\b|(?=\{))")
_HELPER_CALL = re.compile(r"\b(mt_\w+)\(")
_FLOATING = re.compile(r"\bfloat\b|\df\b|\.value\b|\bmt_(?:product|\w+f)\(")
_ELSE = re.compile(r"\s*else\b")


def paced_c(source: str, target: Target, piece: float, reads_flash: bool) -> tuple[str, float]:
    """The source, and what its caller pays."""
    code = _Code(source, target, reads_flash)
    whole = code.loop(0, 1, 0, len(source))
    each_turn, on_entry = payments(whole, piece - _CALL_CYCLES, _PAYMENT_CYCLES)
    return _with_payments(source, each_turn), on_entry + _CALL_CYCLES


def paced_helpers(source: str, target: Target) -> str:
    """A slow helper pays for itself, and so does each loop that is not known to be short."""

    def paced(function: re.Match[str]) -> str:
        each_turn, on_entry = _helper_payments(function[0], target)
        text = _with_payments(function[0], each_turn)
        entry = f"{{ {SPEND}({math.ceil(on_entry)});"
        return text.replace("{", entry, 1) if on_entry > _HELPER_PIECE else text

    return _FUNCTION.sub(paced, source)


@cache
def helper_cycles(name: str, target: Target) -> float:
    """What the caller of an `mt_` function pays, for the slowest of its definitions."""
    found = (_helper_payments(source, target).on_entry for source in _helpers().get(name, ()))
    return max((_PAYMENT_CYCLES if x > _HELPER_PIECE else x for x in found), default=_MACRO_CYCLES)


def slowest_helper(text: str, target: Target) -> float:
    """The most that a helper which the text calls, or one that those call, pays at once."""
    names = set(_HELPER_CALL.findall(text))
    return max((_slowest_within(name, target) for name in names), default=0)


@cache
def _slowest_within(name: str, target: Target) -> float:
    return max(
        (
            max(_helper_payments(f, target).on_entry, slowest_helper(f[f.index("{") :], target))
            for f in _helpers().get(name, ())
        ),
        default=0,
    )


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
        declarations = " ".join(re.findall(r"\bfloat\b[^;{]*.", self._text))
        self._floats = set(re.findall(r"(?:float|,) \*?(\w+)(?= =|[,;\[)])", declarations))

    def loop(self, site: int, turns: float, start: int, end: int, heading: str = "") -> Loop:
        own, inner = [heading], []
        while found := _LOOP.search(self._text, start, end):
            own.append(self._text[start : found.start()])
            inner.append(self._loop_at(found))
            start = self._statement_end(found.start())
        cycles = self._cycles(";".join([*own, self._text[start:end]]))
        return Loop(site, turns, cycles + self._target.prices.branch, inner)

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
        loop = self.loop(site, turns, body, body_end, heading)
        # A loop that no counter ends follows links, as in a tree, so each turn may miss a row.
        follows_links = self._reads_flash and keyword[0] != "for" and not _COUNTING.search(heading)
        miss = follows_links * self._target.memory.flash_wait_states
        return loop._replace(cycles=loop.cycles + miss)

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
        counts = [self._count(statement) for statement in re.split(r"(?<=[;{}])", text)]
        cycles, operations = map(sum, zip(*counts, strict=True))
        fetches = operations * self._target.memory.miss_share(_BYTES_PER_OPERATION * operations)
        helpers = sum(helper_cycles(name, self._target) for name in _HELPER_CALL.findall(text))
        return self._target.prices.compiled * cycles + fetches + helpers

    def _count(self, statement: str) -> tuple[float, float]:
        """Its cycles and its operations. If it names a float, any operator may be on floats."""
        prices, memory = self._target.prices, self._target.memory
        has_longs = "int64_t" in self._text
        has_floats = bool(_FLOATING.search(statement)) or not self._floats.isdisjoint(
            re.findall(r"\w+", statement)
        )
        accesses = len(re.findall(r"\[|(?:^|[(=,+-]) *\*[\w(]", statement))
        outside = re.sub(r"\[[^\[\]]*\]", "", statement)  # Indices become stepped pointers.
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
            + prices.branch * len(re.findall(r"\bif\b|\?", statement))
        )
        return cycles, 2 * accesses + sums + products + others / 2
