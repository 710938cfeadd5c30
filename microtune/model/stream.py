"""What is known of a model that takes a hop at a time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stream:
    hop: int  # Elements along the input's time axis.
    window: int
    axis: int
    hop_seconds: float | None = None

    # The rest is filled in by the rewrite that reuses rows. Operators are the user's own, by index.
    reused: tuple[int, ...] = ()
    ends_at: int | None = None
    reason: str = "this build has no room for rings, or is untuned, so it keeps only the window"
    work: float = 1.0  # The share of a window's multiply-accumulates that a hop takes.
    stride: int = 1  # Every layer lines up with a hop that is a multiple of this.

    @property
    def hops_to_fill(self) -> int:
        return -(-self.window // self.hop)

    @property
    def better_hop(self) -> int | None:
        nearest = max(round(self.hop / self.stride), 1) * self.stride
        return nearest if nearest != self.hop and nearest < self.window else None
