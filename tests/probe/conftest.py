import logging
import uuid
from unittest import mock

import pytest
from pyocd.core.options import OPTIONS_INFO
from pyocd.probe.aggregator import PROBE_CLASSES

from microtune.probe import transport
from tests.support.probes import BenchProbe


@pytest.fixture(autouse=True)
def attach(monkeypatch, tmp_path):
    """A function that plugs in a probe. pyOCD sees no others, so no real board is touched."""
    monkeypatch.setenv("MICROTUNE_BACKUPS", str(tmp_path / "backups"))
    monkeypatch.setattr(BenchProbe, "attached", [])
    monkeypatch.setattr(transport, "_CLOCK_SECONDS", 0.001)
    for name in ("reset.post_delay", "reset.hold_time"):
        monkeypatch.setitem(OPTIONS_INFO, name, OPTIONS_INFO[name]._replace(default=0))

    def plug_in(board, name=None, **options):
        BenchProbe.attached.append(BenchProbe(board, name or uuid.uuid4().hex, **options))
        return BenchProbe.attached[-1]

    with mock.patch.dict(PROBE_CLASSES, {"bench": BenchProbe}, clear=True):
        yield plug_in


@pytest.fixture
def said(monkeypatch, caplog):
    """What microtune logs. The command line, if it has run, keeps that from pytest."""
    monkeypatch.setattr(logging.getLogger("microtune"), "propagate", True)
    caplog.set_level(logging.INFO, "microtune")
    return caplog
