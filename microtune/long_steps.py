"""A step that turns out to be slow says what it is doing. A quick one stays quiet."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)
QUIET_SECONDS = 1.5


@contextmanager
def long_step(description: str) -> Iterator[None]:
    """It also serves as a decorator."""
    timer = threading.Timer(QUIET_SECONDS, _log.info, ["%s...", description])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
