"""Asking a tracker for devices. TVM's own client waits for ever, so this one has deadlines."""

import select
import socket
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvm.rpc import base

from microtune.errors import DeviceError, InterruptedWorkError
from microtune.remote.address import Address

_ANSWER_SECONDS = 10.0
ABSENCE_SECONDS = 20.0  # How long a key may have no device, which gives one time to join or rejoin.


@dataclass(frozen=True)
class Pool:
    """The devices under one key."""

    key: str
    total: int
    free: int
    waiting: int  # Clients.


@dataclass(frozen=True)
class Lease:
    address: Address
    match_key: str


class Tracker:
    def __init__(self, address: Address) -> None:
        self.address = address

    def pools(self) -> list[Pool]:
        with self._connection() as link:
            base.sendjson(link, [base.TrackerCode.SUMMARY])
            summary: dict[str, Any] = base.recvjson(link)[1]
        totals = Counter(server["key"].removeprefix("server:") for server in summary["server_info"])
        queues = {key: summary["queue_info"].get(key, {}) for key in sorted(totals)}
        return [
            Pool(key, totals[key], queue.get("free", 0), queue.get("pending", 0))
            for key, queue in queues.items()
        ]

    def await_devices(self, key: str) -> int:
        """How many devices have the key, once any has."""
        deadline = time.monotonic() + ABSENCE_SECONDS
        while not (totals := {pool.key: pool.total for pool in self.pools()}).get(key):
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"No device is registered under the key {key!r} at {self.address}."
                    f" The keys there are: {', '.join(totals) or 'none'}.",
                    "Check --key, and that the device's server is running.",
                )
            time.sleep(0.25)
        return totals[key]

    def lease(self, key: str, interrupted: threading.Event) -> Lease:
        """Wait for a free device, for as long as the key has any that are only busy."""
        with self._connection() as link:
            base.sendjson(link, [base.TrackerCode.REQUEST, key, "", 1])
            while not select.select([link], [], [], 1.0)[0]:
                if interrupted.is_set():
                    raise InterruptedWorkError("The job was stopped.")
                self.await_devices(key)
            host, port, match_key = base.recvjson(link)[1]
        return Lease(Address(host, port), match_key)

    @contextmanager
    def _connection(self) -> Iterator[socket.socket]:
        magic = struct.pack("<i", base.RPC_TRACKER_MAGIC)
        try:
            with socket.create_connection(self.address, _ANSWER_SECONDS) as link:
                link.sendall(magic)
                if base.recvall(link, len(magic)) != magic:
                    raise OSError("something else is listening there")
                yield link
        except (OSError, UnicodeError) as error:
            raise DeviceError(
                f"No TVM tracker answers at {self.address}:"
                f" {getattr(error, 'strerror', None) or error}.",
                "Start one with `microtune tracker`, or check the address and the SSH tunnel.",
            ) from None
