"""What a build that takes a hop at a time reuses, for JSON and in words."""

from collections.abc import Iterator

from pydantic import BaseModel

from microtune.model.graph import Graph


class Streaming(BaseModel):
    hop: int
    window: int
    axis: int
    reused_operators: list[int]
    ends_at: str | None  # The first operator that is computed whole on every hop.
    reason: str | None
    work: float  # The share of a window's multiply-accumulates that a hop takes.
    better_hop: int | None
    cpu_share: float | None  # If the user said how long a hop lasts.

    @classmethod
    def of(cls, graph: Graph, time_us: float | None) -> "Streaming | None":
        """The graph is the one that was built."""
        if not (stream := graph.stream):
            return None
        end, seconds = stream.ends_at, stream.hop_seconds
        return cls(
            hop=stream.hop,
            window=stream.window,
            axis=stream.axis,
            reused_operators=list(stream.reused),
            ends_at=None if end is None else f"{end} {graph.kinds[end]}",
            reason=stream.reason or None,
            work=round(stream.work, 4),
            better_hop=stream.better_hop,
            cpu_share=round(time_us / 1e6 / seconds, 5) if seconds and time_us else None,
        )

    def sentences(self) -> Iterator[str]:
        yield (
            f"Each run takes a hop of {self.hop} on axis {self.axis}, in a window of {self.window}."
            " Times are for one hop."
        )
        where = f" at {self.ends_at}" if self.ends_at else ""
        if count := len(self.reused_operators):
            yield (
                f"{count} operator{'s' * (count > 1)} reuse rows from earlier hops, so a hop has"
                f" {self.work:.0%} of a window's multiply-accumulates."
                + (f" Reuse ends{where}: {self.reason}." if self.reason else "")
            )
        else:
            yield f"Nothing is reused{where}: {self.reason}."
        if self.better_hop:
            yield (
                f"A hop of {self.better_hop} would line up with every layer's stride, and so need"
                " less state or less work."
            )
        if self.cpu_share is not None:
            late = " That cannot keep up with the signal." if self.cpu_share > 1 else ""
            yield f"It takes {self.cpu_share:.1%} of the CPU.{late}"
