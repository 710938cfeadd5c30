"""The options that every template takes."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board, Words
from microtune.boards.section import Section


def _load(board: Any) -> Any:
    return board if isinstance(board, dict) else load_board(board)


class Options(Section):
    """A template with options of its own subclasses this."""

    board: Annotated[Board, BeforeValidator(_load)] = Field("host", validate_default=True)
    toolchain: Literal["auto", "zig", "gcc", "cc"] = "auto"
    compile_definitions: Words = ()
    extra_files_tar: Path | None = None
    verbose: bool = False

    hardware: bool = False
    emulator: Literal["auto", "renode"] = "auto"
    # It goes into OpenOCD's scripts, so it may hold nothing that they would act on.
    serial_number: str | None = Field(None, coerce_numbers_to_str=True, pattern=r"^[\w.:-]+$")
    port: str | None = None
    baud: int | None = Field(None, gt=0)
    flasher: str | None = None

    @property
    def baud_rate(self) -> int:
        return self.baud or self.board.serial.baud
