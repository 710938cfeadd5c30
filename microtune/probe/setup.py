"""Carrying out a profile's register steps through the probe."""

import time
from collections.abc import Iterable
from typing import Any

from pyocd.core.exceptions import TransferFaultError

from microtune.boards.registers import RegisterStep
from microtune.errors import BoardError

_WAIT_SECONDS = 2.0
_REMEDY = "Correct `setup` under `probe` in the board's profile."


def carry_out(target: Any, steps: Iterable[RegisterStep]) -> None:
    for step in steps:
        try:
            for address in step.addresses:
                _carry_out_at(target, step, address)
            target.flush()
        except TransferFaultError:
            raise BoardError(f"The chip refused the set-up step `{step}`.", _REMEDY) from None


def _carry_out_at(target: Any, step: RegisterStep, address: int) -> None:
    if step.value is not None:
        others = 0 if step.mask is None else target.read_memory(address, step.bits) & ~step.mask
        target.write_memory(address, others | step.value, step.bits)
        return
    deadline = time.monotonic() + _WAIT_SECONDS
    while (found := target.read_memory(address, step.bits)) & step.selected != step.until:
        if time.monotonic() > deadline:
            raise BoardError(
                f"The set-up step `{step}` never ended: the register reads {found:#x}.", _REMEDY
            )
