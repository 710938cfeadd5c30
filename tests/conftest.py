import pytest

from tests.support import models


@pytest.fixture(autouse=True)
def no_real_hardware(monkeypatch):
    """Whatever the developer's shell says."""
    for name in ("TVM_MICRO_USE_HW", "TVM_MICRO_BOARD", "TVM_MICRO_SERIAL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "small.tflite"
    path.write_bytes(models.small_network())
    return path
