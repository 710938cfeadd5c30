"""What `microtune serve` and its clients say to each other, beside the byte channel."""

from pydantic import BaseModel

from microtune.device.transport import Timeouts
from microtune.project.conditions import ChipSetup, Conditions

VERSION = 1
DESCRIBE, LOAD, ANSWER = (f"microtune.{name}" for name in ("describe", "load", "answer"))


class Offer(BaseModel):
    version: int = VERSION
    template: str
    baud: int
    prefers_full_images: bool
    conditions: Conditions


class Upload(BaseModel):
    """A module. Its image comes too, if the client could build it."""

    files: dict[str, str]
    stack_bytes: int


class Failure(BaseModel):
    kind: str  # A class in microtune.errors.
    problem: str
    remedy: str


class Loaded(BaseModel):
    conditions: Conditions
    tick_scale: float
    build_id: int | None
    timeouts: Timeouts
    is_throttled: bool
    chip_setup: ChipSetup | None = None


class LoadReply(BaseModel):
    outcome: Loaded | Failure
