"""Which rows of each tensor are rows that an earlier hop has already made.

When the window moves on, so does every layer's output, except where padding reaches it. After two
padded layers of three taps, with a hop of one row:

    before    L L a b c d R R        L, R: padding reaches them, so they are made on every hop
    now       L L b c d e R R        b c d: kept        e: new

A hop that is no multiple of a layer's stride lines up with the one before only every few hops. That
is the period, and each hop of it keeps rows of its own.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from microtune.model.graph import Graph, Node, Tensor
from microtune.model.window import Axis
from microtune.ops.operator import UnsupportedError, require
from microtune.ops.registry import OPERATORS
from microtune.streaming.rules import Rule, rule_for

_LONGEST_PERIOD = 8  # State grows with it.


@dataclass(frozen=True)
class Timeline:
    axis: int
    rows: int
    shift: int  # How far the rows move in a period. So many are new on each hop.
    period: int = 1
    left: int = 0
    right: int = 0

    @property
    def kept(self) -> range:
        return range(self.left, self.rows - self.right - self.shift)

    @property
    def newest(self) -> range:
        """The new rows, and those after them."""
        return range(self.kept.stop, self.rows)


class Timelines:
    """For a graph that has been given a sliding window."""

    def __init__(self, graph: Graph) -> None:
        self.of: dict[Tensor, Timeline] = {}
        self.rules: dict[Node, Rule] = {}  # Also for some nodes that keep nothing.
        self.ends: dict[Node, str] = {}  # Why each node that reads a timeline does not give one.
        self.stride = 1  # The least hop that gives every layer a period of 1.
        self.hop, self._nodes = 1, graph.nodes
        for node in graph.nodes:
            if node.kind == "CIRCULAR_PUSH" and "time_axis" in node.options:
                self._start(node)
            elif sliding := {t: self.of[t] for t in node.inputs if t in self.of}:
                try:
                    self._follow(node, sliding)
                except UnsupportedError as reason:
                    self.ends[node] = str(reason)

    def _start(self, push: Node) -> None:
        axis = push.options["time_axis"]
        self.hop = push.inputs[0].shape[axis]
        if (line := Timeline(axis, push.output.shape[axis], self.hop)).kept:
            self.of[push.output] = line

    def _follow(self, node: Node, sliding: dict[Tensor, Timeline]) -> None:
        rule = rule_for(node, {tensor: line.axis for tensor, line in sliding.items()})
        paces = {(line.shift, line.period) for line in sliding.values()}
        require(len(paces) == 1, "its operands move at different rates")
        self.rules[node] = rule
        left, right = (max(getattr(x, end) for x in sliding.values()) for end in ("left", "right"))
        line = _through(rule, replace(next(iter(sliding.values())), left=left, right=right))
        if line.left + line.right + 1 < line.rows:
            step = Fraction(self.hop * line.period, line.shift).numerator
            self.stride = math.lcm(self.stride, step)
        require(rule.window.output > 1, "it takes the whole window at once")
        require(line.period <= _LONGEST_PERIOD, "the hop does not line up with its stride")
        require(line.kept, "each of its rows is new or reaches padding")
        self.of |= dict.fromkeys(node.outputs, line)

    @property
    def work(self) -> float:
        """The share of a window's multiply-accumulates that a hop takes, at the most."""
        macs = {node: OPERATORS[node.kind].macs(node) for node in self._nodes}
        lines = {node: self.of[node.output] for node in macs if node.output in self.of}
        saved = sum(macs[node] * len(line.kept) / line.rows for node, line in lines.items())
        return 1 - saved / (sum(macs.values()) or 1)


def _through(rule: Rule, line: Timeline) -> Timeline:
    window, spread = rule.window, rule.spread
    left = max(line.left, rule.margin) if window.before > 0 else line.left
    right = max(line.right, rule.margin) if window.after else line.right
    first = max(-(-(left + window.before) // window.stride), 0)
    last = (line.rows - right - window.span + window.before) // window.stride
    hops = window.stride // math.gcd(line.shift, window.stride)
    return Timeline(
        rule.axis,
        rows=window.output * spread,
        shift=line.shift * hops // window.stride * spread,
        period=line.period * hops,
        left=first * spread,
        right=max(window.output - 1 - last, 0) * spread,
    )


def rows_under(window: Axis, made: range) -> range:
    """The input rows that some output rows read. There is one, even if they read only padding."""
    start = made.start * window.stride - window.before
    stop = (made.stop - 1) * window.stride - window.before + window.span
    start = min(max(start, 0), window.input - 1)
    return range(start, max(min(stop, window.input), start + 1))
