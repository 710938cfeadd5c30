"""Which of the attached debug probes was asked for."""

from collections.abc import Sequence
from typing import Any

from pyocd.core.session import Session
from pyocd.probe.aggregator import DebugProbeAggregator

from microtune.boards.profile import is_same_family
from microtune.errors import DeviceError
from microtune.hardware.discovery import is_same_serial
from microtune.probe.connection import reporting, safe_options

DebugProbe = Any  # pyOCD has no types.


def attached_probes() -> list[DebugProbe]:
    """Those on USB, and those of plug-ins. pyOCD gets no id, since one could name a host."""
    # Without a current session, pyOCD makes one from whatever settings are in the working folder.
    current = Session(None, options=safe_options())
    with reporting("The debug probes could not be listed"):
        probes = DebugProbeAggregator.get_all_connected_probes()
    current.close()
    return sorted(probes, key=lambda probe: probe.unique_id)


def choose_probe(probes: Sequence[DebugProbe], serial_number: str | None) -> DebugProbe:
    """Never guesses: with several attached, a choice has to be given."""
    if not probes:
        raise DeviceError(
            "No debug probe is attached.",
            "Plug in an ST-LINK, a J-Link or a CMSIS-DAP probe with a data cable. On Linux it needs"
            " a udev rule, and a J-Link needs SEGGER's software. To use the emulator instead, unset"
            " TVM_MICRO_USE_HW and leave out --hardware.",
        )
    listing = "\n".join(f"  {each.description}, serial number {each.unique_id}" for each in probes)
    chosen = [
        each
        for each in probes
        if not serial_number or is_same_serial(each.unique_id, serial_number)
    ]
    if not chosen:
        raise DeviceError(
            f"No attached debug probe has the serial number {serial_number}. There is:\n{listing}",
            "Check --serial-number or TVM_MICRO_SERIAL.",
        )
    if len(chosen) > 1:
        raise DeviceError(
            f"Several debug probes are attached:\n{listing}", "Choose with --serial-number."
        )
    return chosen[0]


def probes_for(target: str) -> list[DebugProbe]:
    """The attached probes, but for those that are part of a board with another kind of chip."""
    return [probe for probe in attached_probes() if may_reach(probe, target)]


def may_reach(probe: DebugProbe, target: str) -> bool:
    own = built_in_target(probe)
    return not own or is_same_family(own, target)


def built_in_target(probe: DebugProbe) -> str | None:
    """The chip on the probe's own board, if it is part of one that pyOCD knows."""
    with reporting("The debug probe could not be read"):
        board = probe.associated_board_info
    return board.target if board else None
