import logging
import threading
import time

from microtune import long_steps


def test_only_a_step_that_lasts_says_what_it_is_doing(monkeypatch):
    said, has_spoken = [], threading.Event()
    logger = logging.getLogger(long_steps.__name__)
    monkeypatch.setattr(logger, "info", lambda _, text: (said.append(text), has_spoken.set()))
    with long_steps.long_step("Quick"):
        pass
    monkeypatch.setattr(long_steps, "QUIET_SECONDS", 0.01)
    with long_steps.long_step("Slow"), long_steps.long_step("Slow"):
        has_spoken.wait(10)
        time.sleep(0.05)
    assert said == ["Slow"]
