"""A step that turns out to be slow says what it is doing. A quick one stays quiet."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)
QUIET_SECONDS = 1.5
_under_way: list[str] = []


@contextmanager
def long_step(description: str) -> Iterator[None]:
    """It also serves as a decorator. A step within one of the same kind adds nothing."""
    timer = threading.Timer(QUIET_SECONDS, _log.info, ["%s...", description])
    timer.daemon = True
    if description not in _under_way:
        timer.start()
    _under_way.append(description)
    try:
        yield
    finally:
        timer.cancel()
        _under_way.remove(description)
