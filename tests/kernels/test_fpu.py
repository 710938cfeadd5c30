"""The float assembly, and the C that stands in for it where the FPU is not used."""

from dataclasses import replace

import pytest

from microtune.boards.catalog import load_board
from microtune.targets.catalog import TARGETS
from tests.kernels.test_portable import matmul, quantize, softmax
from tests.kernels.test_spaces import check_space, conv, dense, depthwise
from tests.support import layers
from tests.support.devices import NUCLEO, loader_for
from tests.support.operator_cases import fused, pick


def square(rng, dtype):
    shape = pick(rng, 1, 1, 2), pick(rng, 4, 5), pick(rng, 10, 11, 19), pick(rng, 1, 3, 6, 16, 89)
    options = {"padding": pick(rng, "SAME", "VALID"), "activation": fused(rng)}
    return layers.conv(rng, shape, pick(rng, 4, 7, 18), dtype=dtype, gain=4, **options)


def max_pool(rng, dtype):
    shape = pick(rng, 1, 2), pick(rng, 4, 7), pick(rng, 5, 8), pick(rng, 8, 11, 16, 29)
    kernel, padding = pick(rng, 2, 3, (1, 3), (4, 1)), pick(rng, "SAME", "SAME", "VALID")
    return layers.pool(rng, "MAX_POOL_2D", shape, kernel, pick(rng, 1, 2), padding, dtype)


FAMILIES = pytest.mark.parametrize(
    ("make", "schedule"),
    [
        *((conv, None), (dense, None), (depthwise, None), (square, "fpu_winograd")),
        *((matmul, "fpu_matmul"), (softmax, "fpu_softmax"), (max_pool, "fpu_max_pool")),
        (quantize, "dsp_quantize"),
    ],
)


def test_winograd():
    with loader_for(NUCLEO) as loader:
        check_space(loader, square, "float32", 0, 3, "fpu_winograd")


def test_max_pools():
    with loader_for(NUCLEO) as loader:
        check_space(loader, max_pool, "float32", 0, 5, "fpu_max_pool")


@pytest.mark.slow
@FAMILIES
def test_the_assembly_under_clang(make, schedule):
    with loader_for(NUCLEO, toolchain="zig") as loader:
        check_space(loader, make, "float32", 1, 12, schedule)


@pytest.mark.slow
@FAMILIES
def test_firmware_built_for_software_floats(make, schedule, monkeypatch):
    with_fpu = load_board(NUCLEO).cpu  # Loaded first, so that the cached board is the real one.
    soft = replace(TARGETS["cortex-m4"].isa, features=with_fpu.features)
    monkeypatch.setitem(TARGETS, "cortex-m4f", replace(with_fpu, isa=soft))
    with loader_for(load_board(NUCLEO).model_copy(update={"cpu": TARGETS["cortex-m4f"]})) as loader:
        assert "-mfloat-abi=soft" in loader.board.target.isa.flags
        check_space(loader, make, "float32", 2, 4, schedule)
