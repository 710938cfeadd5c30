"""The CMake function, and what ties an export's files to each other and to the model."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.cli import command, microtune
from tests.support.devices import M4, NUCLEO
from tests.support.firmware import HOST_MAIN, LINK, STARTUP, Exported, application, in_qemu
from tests.support.models import one_convolution

SELF_TEST = """
static uint64_t work[NET_SELF_TEST_BYTES / 8];
for (int i = 0; i < 20; i++) if (net_self_test(work, 0)) return 1; /* Until interrupts come. */
print_bytes(NET_MODEL_DIGEST, 64);
"""


def test_weights_from_another_export_do_not_link(tmp_path):
    (tmp_path / "other").mkdir()
    ours = Exported(tmp_path, "net", one_convolution(0), board="generic")
    other = Exported(tmp_path / "other", "net", one_convolution(1), board="generic")
    (tmp_path / "main.c").write_text(HOST_MAIN)
    main = (tmp_path / "main.c", application(tmp_path / "application.c", SELF_TEST, "net"))
    flags = ("-O2", "-flto", "-fdata-sections", "-Wl,--gc-sections", "-o", tmp_path / "main")
    build = (needs.tool("gcc"), *flags, *main, *ours.arguments)
    command(*build)
    printed = bytes.fromhex(command(tmp_path / "main").stdout).decode()
    assert printed == hashlib.sha256(ours.model).hexdigest()
    shutil.copy(other.folder / "net_weights.c", ours.folder)
    assert "net_weights_" in command(*build, status=1).stderr


@pytest.mark.slow
def test_the_rule_builds_firmware_and_exports_again_only_after_a_change(tmp_path):
    source, build = tmp_path / "a project", tmp_path / "build"
    source.mkdir()
    application(source / "main.c", SELF_TEST, "net")
    (model := source / "my model.tflite").write_bytes(one_convolution(0))
    microtune("run", model, "--board", NUCLEO, "--trials", 1, "--out", source / "run")
    (source / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(firmware C)
        include("{microtune("--cmake-file").stdout.strip()}")
        microtune_add_model(net MODEL "{model.name}" BOARD {NUCLEO} LOG run/tuning.jsonl
                            OPTIONS --max-ram 8K)
        add_executable(firmware main.c "{STARTUP}")
        target_link_libraries(firmware PRIVATE net::model)
        target_link_options(firmware PRIVATE {" ".join(LINK)})
    """)
    cmake, _ = needs.tool("cmake"), needs.tool("ninja")
    settings = {
        "CMAKE_SYSTEM_NAME": "Generic",
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CMAKE_C_COMPILER": needs.tool("arm-none-eabi-gcc"),
        "CMAKE_C_FLAGS": " ".join(M4),
        "MICROTUNE_EXECUTABLE": Path(sys.executable).with_name("microtune"),
    }
    command(
        cmake, "-GNinja", "-S", source, "-B", build, *(f"-D{k}={v}" for k, v in settings.items())
    )

    def built():
        said = command(cmake, "--build", build).stdout
        digest = bytes.fromhex(in_qemu(build / "firmware")).decode()
        assert digest == hashlib.sha256(model.read_bytes()).hexdigest()
        return said

    built()
    assert "no work to do" in built()
    model.touch()
    assert "Building" not in built()
    model.write_bytes(one_convolution(1))
    assert "exporting" in built()
    with (source / "run" / "tuning.jsonl").open("a") as log:
        log.write("\n")
    assert "exporting" in built()
