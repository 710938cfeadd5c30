"""Where to listen, and where to connect."""

import ipaddress
import logging
from contextlib import suppress
from typing import NamedTuple

from microtune.errors import InputError

LOOPBACK = "127.0.0.1"
TRACKER_PORT = 9190

_log = logging.getLogger(__name__)


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """A HOST:PORT to connect to."""
    host, _, port = text.strip().rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(
            f"{text!r} is not a HOST:PORT.", f"Give one such as {LOOPBACK}:{TRACKER_PORT}."
        )
    host = host.strip("[]")
    # "Every interface" is somewhere to listen, and Windows refuses to connect to it. And
    # `localhost` may resolve to IPv6 first, where the tracker is not listening.
    return Address(LOOPBACK if host in ("0.0.0.0", "::", "localhost") else host, int(port))


def warn_if_exposed(host: str) -> None:
    with suppress(ValueError):
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    _log.warning(
        "Listening on %s. TVM RPC has no authentication: anyone who can reach this address can run"
        " code on this computer and its devices. An SSH tunnel to %s is safer.",
        host,
        LOOPBACK,
    )
