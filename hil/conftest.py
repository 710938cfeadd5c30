"""The hardware suite. Except through the probe template, it replaces the board's firmware."""

import os

import pytest

import microtune
from microtune.jobs.device import hardware_is_requested


@pytest.fixture(scope="session")
def device(pytestconfig):
    if not hardware_is_requested():
        pytest.skip("TVM_MICRO_USE_HW is not set")
    board = (
        pytestconfig.getoption("--board") or os.environ.get("TVM_MICRO_BOARD") or "nucleo_l4r5zi"
    )
    options = {name: pytestconfig.getoption(name) for name in ("serial_number", "port")}
    given = {name: value for name, value in options.items() if value}
    return microtune.Device(board, pytestconfig.getoption("--template"), options=given)


@pytest.fixture(scope="session")
def loader(device):
    with device.loader() as loader:
        yield loader
