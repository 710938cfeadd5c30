"""TVM's tracker and server, as threads of this process. This relies on TVM's private names.

TVM's own classes start a process that would outlive ours if it were killed, and fork for each
session, which would lose the board's lock and build folder, and cannot be done on Windows.
"""

import logging
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import tvm_ffi
from tvm.rpc import _ffi_api, base, server, tracker

from microtune.errors import DeviceError, InputError
from microtune.remote import messages
from microtune.remote.address import Address, warn_if_exposed
from microtune.remote.serve import ServedBoard

_SERVER_PORTS = range(9091, 9190)

_log = logging.getLogger(__name__)
_boards: dict[int, ServedBoard] = {}  # By the port that each is served on.
_session = threading.local()


def start_tracker(address: Address) -> None:
    warn_if_exposed(address.host)
    _listen(
        address, lambda: tracker.PopenTrackerServerState(*address, address.port + 1, silent=True)
    )


def start_server(
    board: ServedBoard, host: str, port: int | None, tracker_address: Address, key: str
) -> Address:
    """Without a port, it takes the first free one."""
    if not key or key != "".join(key.split()) or ":" in key:
        raise InputError(f"{key!r} cannot be a key.", "Leave out spaces and colons.")
    warn_if_exposed(host)
    server._serving, base.connect_with_retry = _serve_session, _connect_patiently
    for name, method in (
        (messages.DESCRIBE, "describe"),
        (messages.LOAD, "load"),
        (messages.ANSWER, "answer"),
    ):
        tvm_ffi.register_global_func(name, _for_this_session(method), override=True)
    ports = range(port, port + 1) if port else _SERVER_PORTS
    for number in ports:
        if number in _boards:
            continue
        _boards[number], address = board, Address(host, number)
        try:
            _listen(
                address,
                lambda at=address: server.PopenRPCServerState(
                    *at, at.port + 1, tracker_addr=tuple(tracker_address), key=key, silent=True
                ),
            )
            return address
        except DeviceError:
            del _boards[number]
            if number == ports[-1]:
                raise
    raise DeviceError(f"Port {port} is already in use.", "Leave out --listen-port.")


def _listen(address: Address, start: Callable[..., object]) -> None:
    """Start it from a daemon thread, so that its own threads are daemons and end with us."""
    outcome = queue.SimpleQueue[Exception | None]()

    def work() -> None:
        try:
            start()
            outcome.put(None)
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=work, daemon=True).start()
    if error := outcome.get():
        reason = getattr(error, "strerror", None) or "the port is already in use"
        raise DeviceError(
            f"Cannot listen on {address}: {reason}.", "Choose another port, or check --host."
        )


def _for_this_session(method: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(_session.board, method)(*arguments)


def _serve_session(link: socket.socket, client: Any, *_: Any) -> None:
    _session.board = _boards[link.getsockname()[1]]
    link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    try:
        _ffi_api.ServerLoop(link.fileno())
    except Exception as error:  # No error in a client's session may stop the server.
        _log.warning(
            "The session with %s ended badly: %s", client[0], str(error).strip().splitlines()[-1:]
        )
    finally:
        _session.board.release()
        link.detach()  # TVM has closed it.


def _connect_patiently(address: tuple[str, int]) -> socket.socket:
    """Retries for ever, so that the boards register again with a tracker that restarts."""
    while True:
        with suppress(OSError):
            return socket.create_connection(address)
        time.sleep(2)
