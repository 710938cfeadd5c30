"""Trackers and servers on loopback."""

import socket
import subprocess
import sys
import time

from microtune.errors import DeviceError
from microtune.processes import end_process
from microtune.remote.address import parse_address
from microtune.remote.tracker import Tracker
from tests.support.cli import MICROTUNE


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while True:
        try:
            if condition():
                return
        except (DeviceError, OSError):
            pass
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Farm:
    def __init__(self, stock=False):
        self.port, self.processes = free_port(), []
        self.address = f"127.0.0.1:{self.port}"
        self.tracker = Tracker(parse_address(self.address))
        self._command = (
            self._stock("rpc_tracker", self.port)
            if stock
            else (*MICROTUNE, "tracker", "--port", self.port)
        )

    def __enter__(self):
        self.start(*self._command)
        wait_until(lambda: self.tracker.pools() is not None)
        return self

    def __exit__(self, *exception):
        for process in reversed(self.processes):
            end_process(process)

    def start(self, *words):
        self.processes.append(
            subprocess.Popen(
                list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            )
        )
        return self.processes[-1]

    def stock_server(self, key):
        return self.start(
            *self._stock("rpc_server", free_port()), "--tracker", self.address, "--key", key
        )

    def serve(self, board, key, *options):
        return self.start(
            *MICROTUNE,
            "serve",
            "--board",
            board,
            "--tracker",
            self.address,
            "--key",
            key,
            "--listen-port",
            free_port(),
            *options,
        )

    def await_free(self, **counts):
        wait_until(
            lambda: counts.items() <= {pool.key: pool.free for pool in self.tracker.pools()}.items()
        )

    def options(self, key):
        return "--tracker", self.address, "--key", key

    @staticmethod
    def _stock(program, port):
        return (
            sys.executable,
            "-m",
            f"tvm.exec.{program}",
            "--host",
            "127.0.0.1",
            "--port",
            port,
            "--port-end",
            port + 1,
        )
