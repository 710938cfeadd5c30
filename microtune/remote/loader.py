"""AutoTvmModuleLoader for the devices under one key of a tracker."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from microtune import errors
from microtune.device.session import Session
from microtune.errors import DeviceError, InputError
from microtune.program.module import Module
from microtune.project.conditions import Conditions
from microtune.project.generated import AnyPath, GeneratedProject
from microtune.project.linux_status import ProcessorStatus, processor_status
from microtune.project.loader import AutoTvmModuleLoader, Connection
from microtune.remote import messages
from microtune.remote.address import parse_address
from microtune.remote.rpc import RemoteCallError, RemoteSession, RemoteTransport
from microtune.remote.stock import StockServer
from microtune.remote.tracker import Tracker
from microtune.toolchain.processor import processor_in


class RemoteModuleLoader(AutoTvmModuleLoader):
    """A device is held only while an image is on it, so that a team can share the farm."""

    reconnections = 5

    def __init__(
        self,
        template_project_dir: AnyPath,
        project_options: Mapping[str, Any],
        tracker: str,
        key: str,
        hardware: bool = False,
    ) -> None:
        super().__init__(
            template_project_dir, {**project_options, "hardware": False, "serial_number": None}
        )
        self._tracker, self._key, self._wants_hardware = (
            Tracker(parse_address(tracker)),
            key,
            hardware,
        )
        self._offer: messages.Offer | None = None  # None for stock servers.
        self._devices = 0

    @property
    def capacity(self) -> int:
        self.check()
        return self._devices + 1  # One more, so that an image is being built while all are busy.

    @property
    def prefers_full_images(self) -> bool:
        self.check()
        return bool(self._offer and self._offer.prefers_full_images)

    def check(self) -> None:
        """Connect to one of the devices, to learn what to build for."""
        if self._devices:
            return
        self._tracker.await_devices(self._key)
        with self._lease() as remote:
            self._offer = self._offer_of(remote)
            if not self._offer:
                target = StockServer(remote, self.board).linux_target
                if self.board.cpu.is_host:
                    self._device_options[0]["linux_target"] = target
        self._devices = self._tracker.await_devices(self._key)

    @contextmanager
    def __call__(self, module: Module) -> Iterator[Connection]:
        with self.project_for(module) as project:
            builds_here = self._can_build_for(self._offer)
            if builds_here:
                project.build()
            image = project.template.image.read_bytes() if builds_here else b""
            with self._lease() as remote:
                if self._offer:
                    yield from self._on_served(remote, project, module, image)
                else:
                    yield from self._on_stock(remote, project, image)

    def _lease(self) -> RemoteSession:
        return RemoteSession(self._tracker.lease(self._key, self._interrupted))

    def _offer_of(self, remote: RemoteSession) -> messages.Offer | None:
        try:
            offer = messages.Offer.model_validate_json(
                remote.call(lambda session: str(session.get_function(messages.DESCRIBE)()))
            )
        except RemoteCallError:
            return None
        theirs = offer.conditions
        if offer.version != messages.VERSION:
            raise DeviceError(
                f"The server at {remote.address} runs another version of microtune.",
                "Upgrade the older one.",
            )
        if theirs.cpu != self.board.cpu.name:
            raise InputError(
                f"Wrong architecture: {self.board.name} has {self.board.cpu.name}, and the key"
                f" {self._key!r} has a {theirs.board}, with {theirs.cpu}.",
                "Check --board and --key.",
            )
        if self._wants_hardware and theirs.measured_on == "emulator":
            raise DeviceError(
                f"Hardware was asked for, and the {theirs.board} at {remote.address} is emulated.",
                "Serve it with --hardware.",
            )
        return offer

    def _can_build_for(self, offer: messages.Offer | None) -> bool:
        """Or the server builds: it has the Zephyr workspace, or the CPU that `host` means."""
        if not offer:
            return True
        ours = self.template.name, self.template.options.baud_rate, self.board.name
        is_alike = ours == (offer.template, offer.baud, offer.conditions.board)
        return is_alike and not self.template.has_slow_builds and not self.board.cpu.is_host

    def _on_stock(
        self, remote: RemoteSession, project: GeneratedProject, image: bytes
    ) -> Iterator[Connection]:
        server = StockServer(remote, self.board)
        server.upload("firmware", image)
        server.transport.reset()
        conditions = Conditions(
            board=self.board.name,
            cpu=self.board.cpu.name,
            processor=processor_in(server.cpu_facts),
            measured_on="host" if self.board.cpu.is_host else "hardware",
            timing="wall",
            compiler=project.template.compiler,
            governor=processor_status(server.read_file).governor,
        )
        self.flashes += 1
        with Session(server.transport, interrupted=self._interrupted) as session:
            self._warn_of_throttling(processor_status(server.read_file))
            yield self._connection(project, session, conditions, 1.0)

    def _on_served(
        self, remote: RemoteSession, project: GeneratedProject, module: Module, image: bytes
    ) -> Iterator[Connection]:
        self._offer_of(remote)  # Each device under the key has to be the right kind.
        upload = messages.Upload(
            files=dict(module.files), stack_bytes=module.stack_bytes
        ).model_dump_json()
        reply = remote.call(
            lambda session: str(session.get_function(messages.LOAD)(upload, image)), 1200.0
        )
        loaded = messages.LoadReply.model_validate_json(reply).outcome
        if isinstance(loaded, messages.Failure):
            kind = getattr(errors, loaded.kind, DeviceError)
            raise kind(f"On the server at {remote.address}: {loaded.problem}", loaded.remedy)
        transport = RemoteTransport(
            remote,
            remote.call(lambda session: session.get_function(messages.ANSWER)),
            loaded.timeouts,
        )
        transport.build_id = loaded.build_id
        conditions = loaded.conditions.model_copy(
            update={"compiler": project.template.compiler} if image else {}
        )
        self.flashes += 1
        self._warn_of_throttling(ProcessorStatus(None, loaded.is_throttled))
        with Session(transport, interrupted=self._interrupted) as session:
            connection = self._connection(project, session, conditions, loaded.tick_scale)
            yield replace(connection, chip_setup=loaded.chip_setup)
