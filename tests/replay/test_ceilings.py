"""Upper bounds on what the emulator counts. Lower one when a change earns it."""

import pytest

import microtune
from tests.support import models, needs
from tests.support.devices import NUCLEO


def assert_within(model, cycles, ram_bytes, flash_bytes):
    """The bundled compiler is pinned, so its counts do not depend on this computer."""
    device = microtune.Device(NUCLEO, hardware=False, options={"toolchain": "zig"})
    found = microtune.profile(model, device)
    ceilings = {"cycles": cycles, "ram_bytes": ram_bytes, "flash_bytes": flash_bytes}
    assert {
        key: getattr(found, key) for key in ceilings if getattr(found, key) > ceilings[key]
    } == {}


def test_a_little_of_every_family():
    assert_within(models.every_family(), 435_000, 16_300, 21_700)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "ceilings"),
    [
        ("kws_ref_model", (2_860_000, 24_000, 45_000)),
        ("vww_96_int8", (4_930_000, 41_000, 91_000)),
        ("pretrainedResnet_quant", (9_110_000, 56_200, 112_500)),
        ("ad01_int8", (487_000, 1_600, 278_000)),
    ],
)
def test_the_benchmark_models(name, ceilings):
    assert_within(needs.shared(f"models/benchmark/{name}.tflite"), *ceilings)
