"""A profile's external flash, in any emulated chip. It is mapped from the start."""

from microtune.boards.profile import Board

# QEMU's machine has plain memory here, and neither chip has anything else.
EXTERNAL_START, LARGEST_EXTERNAL = 0x6400_0000, 64 * 2**20


def external_bytes(board: Board) -> int:
    return min(board.external_flash.size, LARGEST_EXTERNAL) if board.external_flash else 0


def external_settings(board: Board) -> dict[str, int]:
    """For external_flash.h."""
    flash = board.external_flash
    return {
        "external_start": EXTERNAL_START,
        "external_bytes": external_bytes(board),
        "external_wait_states": flash.wait_states if flash else 0,
        "external_row_bytes": flash.row_bytes if flash else 1,
    }
