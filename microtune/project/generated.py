"""A project folder: generated from a template and a module, then built, flashed and reached."""

import json
import os
import runpy
import shutil
import tarfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from microtune.boards.section import explain, suggestion
from microtune.device.session import PROTOCOL_VERSION
from microtune.device.transport import Transport
from microtune.errors import BuildError, InputError
from microtune.files import digest, write_atomically
from microtune.processes import show_commands
from microtune.program.module import Module, Program
from microtune.project.options import Options
from microtune.project.template import Template
from microtune.resources import data_folder

FORMAT = 1
MANIFEST = "microtune.json"
_RUNTIME = Path(__file__).parents[1] / "runtime"
_RUNTIME_STACK_BYTES = 768
_LOADING = threading.Lock()  # runpy borrows an entry of sys.modules.

AnyPath = str | os.PathLike[str]


class _Manifest(BaseModel):
    format: int = FORMAT
    options: dict[str, Any]
    programs: tuple[Program, ...] = ()
    files: tuple[str, ...] = ()  # In model/.
    stack_bytes: int = 0
    build_id: int = 0


def get_microtvm_template_projects(platform: str) -> str:
    """The folder of `crt`, `probe`, `baremetal`, `zephyr`, `arduino` or `emulated`."""
    folders = {
        path.parent.name: path.parent
        for path in data_folder("project_templates").glob("*/template.py")
    }
    if platform not in folders:
        raise InputError(f"There is no template {platform!r}. {suggestion(platform, folders)}")
    return str(folders[platform])


def open_template(
    folder: AnyPath, options: Mapping[str, Any] | None, stack_bytes: int = 0
) -> Template[Any]:
    """Run a template's or a project's `template.py`, and check the options against it."""
    script = Path(folder, "template.py").resolve()
    if not script.is_file():
        raise InputError(
            f"{folder} is not a template: it has no template.py.",
            "Start from a copy of a built-in one.",
        )
    try:
        with _LOADING:
            defined = runpy.run_path(str(script), run_name="microtune_template").values()
    except Exception as error:  # It is the user's own code.
        raise InputError(f"{script} failed: {type(error).__name__}: {error}") from error
    kinds = [kind for kind in defined if getattr(kind, "__module__", "") == "microtune_template"]
    kinds = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Template)]
    if len(kinds) != 1:
        raise InputError(f"{script} must define one subclass of Template, not {len(kinds)}.")
    try:
        return kinds[0](
            script.parent, kinds[0].options_type.model_validate(dict(options or {})), stack_bytes
        )
    except ValidationError as error:
        raise InputError(
            f"The options for the {kinds[0].name} template are invalid:\n{explain(error)}"
        ) from None


class GeneratedProject:
    def __init__(self, folder: Path, manifest: _Manifest) -> None:
        self.folder = folder.resolve()
        self._manifest = manifest
        self.options = manifest.options

    @classmethod
    def from_directory(cls, project_dir: AnyPath, options: Mapping[str, Any] | None = None) -> Self:
        """Open a project again. `options` are laid over those that it was generated with."""
        path = Path(project_dir, MANIFEST)
        try:
            stored = json.loads(path.read_bytes())
            if stored["format"] != FORMAT:
                raise InputError(
                    f"{project_dir} has format {stored['format']}, not {FORMAT}.",
                    "Upgrade microtune.",
                )
            manifest = _Manifest.model_validate(stored)
        except (OSError, KeyError, TypeError, json.JSONDecodeError, ValidationError):
            raise InputError(
                f"{project_dir} is not a project: its {MANIFEST} is missing or damaged.",
                "Make one with `microtune project create`.",
            ) from None
        manifest.options |= options or {}
        return cls(Path(project_dir), manifest)

    @property
    def options(self) -> dict[str, Any]:
        return self._manifest.options

    @options.setter
    def options(self, options: Mapping[str, Any]) -> None:
        self.template = open_template(self.folder, options, self._manifest.stack_bytes)
        self._manifest.options = self.template.options.model_dump(mode="json")

    @property
    def programs(self) -> tuple[Program, ...]:
        return self._manifest.programs

    def info(self) -> dict[str, Any]:
        return {
            "platform_name": self.template.name,
            "is_template": False,
            "project_options": list(self.template.options_type.model_fields),
            "protocol_version": PROTOCOL_VERSION,
        }

    def replace_model(self, module: Module) -> None:
        """Put other code in the project, and keep what has been built of the rest."""
        board, manifest = self.template.board, self._manifest
        if module.cpu.name != board.cpu.name:
            raise InputError(
                f"The module was built for {module.cpu.name}, and {board.name} has"
                f" {board.cpu.name}.",
                "Give the same board to the build and to the project.",
            )
        self.template.check_external_flash(module.external_flash_bytes)
        manifest.programs = module.programs
        manifest.stack_bytes = self.template.stack_bytes = (
            -(-(module.stack_bytes + _RUNTIME_STACK_BYTES) // 256) * 256
        )
        manifest.build_id = int(digest(self.template.name, *module.files.values())[:8], 16)
        identity = (
            '#include "mt_platform.h"\n\n'
            f"const uint32_t mt_build_id = {manifest.build_id:#010x}u;\n"
            f"const uint32_t mt_stack_bytes = {manifest.stack_bytes};\n"
        )
        files = {**module.files, "mt_build.c": identity}
        for name in set(manifest.files) - files.keys():
            (self.folder / "model" / Path(name).name).unlink(missing_ok=True)
        for name, text in files.items():
            write_atomically(self.folder / "model" / Path(name).name, text)
        manifest.files = tuple(files)
        self.template.generate()
        # Whether to touch hardware is asked each time, so a project never remembers it.
        write_atomically(
            self.folder / MANIFEST,
            manifest.model_dump_json(indent=1, exclude={"options": {"hardware"}}),
        )

    def build(self) -> None:
        if self.template.options.verbose:
            show_commands()
        self.template.generate()
        self.template.build()

    def flash(self) -> None:
        """Write the image to the board. A process or an emulator needs nothing."""
        self._require_image()
        self.template.flash()

    def transport(self) -> Transport:
        """An unopened channel to the firmware, for a `Session`."""
        self._require_image()
        transport = self.template.transport()
        transport.build_id = self._manifest.build_id
        return transport

    def _require_image(self) -> None:
        if not self.template.image.exists():
            raise BuildError(
                f"{self.folder} has not been built.",
                "Run `microtune project build` on it, or call build().",
            )


def generate_project(
    template_project_dir: AnyPath,
    module: Module,
    generated_project_dir: AnyPath,
    options: Mapping[str, Any] | None = None,
) -> GeneratedProject:
    """Copy a template to a new or empty folder, and add the runtime and the module."""
    folder = Path(generated_project_dir)
    checked: Options = open_template(template_project_dir, options).options
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is not empty.", "Choose a new folder.")
    try:
        for source, target in ((template_project_dir, folder), (_RUNTIME, folder / "runtime")):
            # Not their permissions too: an installed package may be read-only.
            for file in Path(source).rglob("*"):
                if file.is_file() and "__pycache__" not in file.parts:
                    write_atomically(target / file.relative_to(source), file.read_bytes())
        if checked.extra_files_tar:
            _unpack(checked.extra_files_tar, folder)
        project = GeneratedProject(folder, _Manifest(options=checked.model_dump(mode="json")))
        project.replace_model(module)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # It holds nothing but what was just written.
        raise
    return project


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                target = (folder / member.name).resolve()
                if not target.is_relative_to(folder.resolve()) or not (
                    member.isfile() or member.isdir()
                ):
                    raise tarfile.TarError(f"{member.name} is a link, or lies outside the project")
                if contents := tar.extractfile(member):
                    write_atomically(target, contents.read())
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"Cannot unpack extra_files_tar {archive}: {error}") from None
