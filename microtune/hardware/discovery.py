"""Which probe and which serial port belong to the board that was asked for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from os.path import realpath

from microtune.boards.profile import Board
from microtune.errors import DeviceError


@dataclass(frozen=True)
class UsbPort:
    device: str
    usb_id: str
    serial_number: str | None
    location: str = ""


@dataclass(frozen=True)
class Attachment:
    """One attached board."""

    port: str
    serial_number: str | None  # The probe's.

    def __str__(self) -> str:
        return f"{self.port} (probe {self.serial_number})" if self.serial_number else self.port


def usb_ports() -> list[UsbPort]:
    try:
        from serial.tools import list_ports  # It fails to import under Wine.
    except (AttributeError, ImportError):
        return []
    return [
        UsbPort(
            port.device, f"{port.vid:04X}:{port.pid:04X}", port.serial_number, port.location or ""
        )
        for port in list_ports.comports()
        if port.vid is not None
    ]


def attached_serial_numbers(board: Board) -> list[str]:
    return sorted(
        {
            port.serial_number
            for port in usb_ports()
            if port.serial_number and port.usb_id in board.probe.usb_ids
        }
    )


def find_board(board: Board, serial_number: str | None, port: str | None) -> Attachment:
    """Never guesses: with several boards attached, a choice has to be given."""
    ports = sorted(usb_ports(), key=lambda found: (found.location, found.device))
    probes = [found for found in ports if found.usb_id in board.probe.usb_ids]
    if port:
        named = [found for found in probes if _same_device(found.device, port)]
        if named and serial_number and not _has_serial(named[0], serial_number):
            raise DeviceError(
                f"{port} belongs to probe {named[0].serial_number}, not {serial_number}.",
                "Give only one of --port and --serial-number.",
            )
        if named:
            return Attachment(port, named[0].serial_number)
        if not serial_number and probes and board.serial.usb_ids:  # The port is an adapter's.
            serial_number = _only_device(board, probes)[0].serial_number
        unlisted = (found for found in ports if _same_device(found.device, port))
        if not serial_number and probes:
            known = "".join(f"\n{_listed([found])}" for found in unlisted)
            raise DeviceError(
                f"{port} is not the port of a known probe, so it is unclear which board to flash:"
                f"\n{_listed(probes)}{known}",
                "Give --serial-number too.",
            )
        return Attachment(port, serial_number)

    if board.serial.usb_ids:  # An adapter apart from the probe.
        adapters = [found for found in ports if found.usb_id in board.serial.usb_ids]
        if not serial_number and probes:
            serial_number = _only_device(board, probes)[0].serial_number
        return Attachment(_interface(board, _only_device(board, adapters, "--port")), serial_number)

    chosen = [found for found in probes if not serial_number or _has_serial(found, serial_number)]
    if probes and not chosen:
        raise DeviceError(
            f"No attached {board.name} has the serial number {serial_number}. There is:\n"
            f"{_listed(probes)}",
            "Check --serial-number or TVM_MICRO_SERIAL.",
        )
    device = _only_device(board, chosen)
    return Attachment(_interface(board, device), device[0].serial_number)


def _only_device(
    board: Board, ports: list[UsbPort], flag: str = "--serial-number"
) -> list[UsbPort]:
    """The ports, provided that they all belong to one USB device."""
    if not ports:
        wanted = ", ".join(board.serial.usb_ids or board.probe.usb_ids) or "none in its profile"
        raise DeviceError(
            f"No {board.name} board is attached: no serial port has its USB id ({wanted}).",
            f"{board.probe.wiring} Plug it in with a data cable, or give --port. To use the"
            " emulator instead, unset TVM_MICRO_USE_HW and leave out --hardware.".lstrip(),
        )
    if len({found.serial_number or found.device for found in ports}) > 1:
        raise DeviceError(
            f"Several boards could be the {board.name}:\n{_listed(ports)}", f"Choose with {flag}."
        )
    return ports


def _interface(board: Board, ports: list[UsbPort]) -> str:
    return ports[min(board.serial.interface, len(ports) - 1)].device


def _has_serial(port: UsbPort, serial_number: str) -> bool:
    return is_same_serial(port.serial_number or "", serial_number)


def is_same_serial(first: str, second: str) -> bool:
    """A J-Link's number has leading zeros on USB, and none on its label."""
    return first.upper().lstrip("0") == second.upper().lstrip("0")


def _same_device(first: str, second: str) -> bool:
    windows = (re.sub(r"^\\\\\.\\", "", name).upper() for name in (first, second))
    return len(set(windows)) == 1 or realpath(first) == realpath(second)


def _listed(ports: Iterable[UsbPort]) -> str:
    return "\n".join(f"  {port.device}, serial number {port.serial_number}" for port in ports)
