"""report.html: one page, with its charts as inline SVG."""

import math
from dataclasses import dataclass

import jinja2

from microtune.report.rows import duration, lined_up, speed_up
from microtune.report.schema import Report
from microtune.version import __version__

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_PAGES.filters.update(duration=duration, grouped="{:,}".format)


@dataclass(frozen=True)
class Scale:
    """An axis with round ticks."""

    low: float
    step: float
    steps: int

    @classmethod
    def covering(cls, low: float, high: float) -> "Scale":
        rough = (high - low) / 4 or abs(high) / 100 or 1
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        start = math.floor(low / step) * step
        return cls(start, step, max(math.ceil((high - start) / step), 1))

    @property
    def ticks(self) -> list[float]:
        return [self.low + number * self.step for number in range(self.steps + 1)]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.step * self.steps)


def report_page(report: Report) -> str:
    return _PAGES.get_template("report.html.j2").render(
        report=report,
        rows=lined_up(list(report.builds.values())),
        scale=Scale.covering,
        speed_up=speed_up,
        version=__version__,
    )
