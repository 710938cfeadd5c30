"""The options that every template takes."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from microtune.boards.catalog import load_board
from microtune.boards.profile import Board, Words
from microtune.boards.section import Section


def _load(board: Any) -> Any:
    return board if isinstance(board, dict) else load_board(board)


class Options(Section):
    """A template with options of its own subclasses this."""

    board: Annotated[Board, BeforeValidator(_load)]
    toolchain: Literal["auto", "zig", "gcc", "cc"] = "auto"
    compile_definitions: Words = ()
    verbose: bool = False

    hardware: bool = False
    serial_number: str | None = Field(None, coerce_numbers_to_str=True)
    port: str | None = None
    baud: int | None = Field(None, gt=0)
    flasher: str | None = None

    @property
    def baud_rate(self) -> int:
        return self.baud or self.board.serial.baud
