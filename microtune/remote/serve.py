"""One local board, as `microtune serve` offers it."""

import struct
from contextlib import ExitStack

from microtune import errors
from microtune.device.transport import Transport
from microtune.errors import DeviceError, MicrotuneError
from microtune.files import write_atomically
from microtune.program.module import Module
from microtune.project.linux_status import processor_status
from microtune.project.loader import AutoTvmModuleLoader, describe
from microtune.remote import messages
from microtune.remote.rpc import ALIVE, RESTART, STOPPED


class ServedBoard:
    def __init__(self, loader: AutoTvmModuleLoader) -> None:
        self._loader = loader
        self._loaded = ExitStack()
        self._transport: Transport | None = None

    def describe(self) -> str:
        template = self._loader.template
        return messages.Offer(
            template=template.name,
            baud=template.options.baud_rate,
            prefers_full_images=self._loader.prefers_full_images,
            conditions=describe(template),
        ).model_dump_json()

    def load(self, upload: str, image: bytes) -> str:
        outcome: messages.Loaded | messages.Failure
        try:
            outcome = self._load(messages.Upload.model_validate_json(str(upload)), bytes(image))
        except MicrotuneError as error:
            self.release()
            kind = next(
                kind.__name__ for kind in type(error).__mro__ if hasattr(errors, kind.__name__)
            )
            outcome = messages.Failure(kind=kind, problem=error.problem, remedy=error.remedy)
        return messages.LoadReply(outcome=outcome).model_dump_json()

    def answer(self, request: bytes) -> bytes:
        request = bytes(request)
        (milliseconds,), data = struct.unpack_from("<I", request, 1), request[5:]
        try:
            if not self._transport:
                raise DeviceError("No image is loaded.")
            if request[:1] == RESTART:
                self._transport.reset()
                return ALIVE
            if data:
                self._transport.write(data, 10.0)
            return ALIVE + self._transport.read(65536, milliseconds / 1000)
        except DeviceError as error:
            return STOPPED + error.problem.encode()

    def release(self) -> None:
        """The client has gone."""
        self._transport = None
        self._loaded.close()

    def _load(self, upload: messages.Upload, image: bytes) -> messages.Loaded:
        self.release()
        module = Module(self._loader.board.cpu, upload.files, (), upload.stack_bytes)
        project = self._loaded.enter_context(self._loader.project_for(module))
        template = project.template
        if image:
            write_atomically(template.image, image)
            template.image.chmod(0o700)
        else:
            project.build()
        project.flash()
        self._transport = transport = self._loaded.enter_context(project.transport())
        return messages.Loaded(
            conditions=describe(template),
            tick_scale=template.tick_scale,
            chip_setup=template.chip_setup(),
            build_id=transport.build_id,
            timeouts=transport.timeouts(),
            is_throttled=template.timing == "wall" and processor_status().is_throttled,
        )
