"""The Model Library Format and the Zephyr module, and that every format repeats."""

import json
import re
import sys
import tarfile

import pytest

from microtune.emulator import qemu
from microtune.project.generated import get_microtvm_template_projects, open_template
from tests.support.cli import command, microtune
from tests.support.devices import NUCLEO
from tests.support.firmware import (
    HOST_MAIN,
    STRICT,
    Exported,
    application,
    check_printed,
    firmware,
)
from tests.support.models import small_network
from tests.support.zephyr import zephyr_tree


@pytest.mark.parametrize(
    "more", [(), pytest.param(("--yield-every", 4000), marks=pytest.mark.slow)]
)
def test_firmware_written_for_microtvm(tmp_path, more):
    library = Exported(
        tmp_path, "default", small_network(name="serving_default:0"), "--format", "mlf", *more
    )
    with tarfile.open(library.folder / "default.tar") as archive:
        for member in archive:
            (tmp_path / member.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    metadata = json.loads((tmp_path / "metadata.json").read_text())
    assert metadata["version"] == 7
    assert metadata["modules"]["default"]["memory"]["functions"]["main"][0]["inputs"] == {
        "serving_default_0": {"dtype": "int8", "size": 360}
    }
    run = (
        "struct tvmgen_default_inputs inputs = {.serving_default_0 = v0};\n"
        "struct tvmgen_default_outputs outputs = {.output = v1};\n"
        "if (TVMGEN_DEFAULT_OUTPUT_SIZE != sizeof v1 || tvmgen_default_run(&inputs, &outputs))"
        " return 2;"
    )
    main, host = (
        application(tmp_path / "main.c", library.statements(run), "tvmgen_default", "default"),
        tmp_path / "codegen" / "host",
    )
    if more:
        assert any(re.search(r"bl +\w+_spend", c.read_text()) for c in host.glob("src/*.c"))
        main.write_text(main.read_text() + "void default_yield(void) {}\n")
    check_printed(
        firmware(tmp_path, *STRICT[:1], main, *host.glob("src/*.c"), f"-I{host / 'include'}"),
        library,
    )


@pytest.mark.slow
def test_a_zephyr_application(tmp_path):
    zephyr_tree()
    library = Exported(tmp_path, "net", small_network(), "--format", "zephyr", board="mps2_an386")
    application(tmp_path / "application.c", library.statements(), "net")
    (tmp_path / "main.c").write_text(HOST_MAIN)
    (tmp_path / "prj.conf").write_text("CONFIG_MAIN_STACK_SIZE=2048\nCONFIG_BOOT_BANNER=n\n")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\n"
        "list(APPEND EXTRA_ZEPHYR_MODULES ${CMAKE_CURRENT_SOURCE_DIR}/net)\n"
        "find_package(Zephyr REQUIRED HINTS $ENV{ZEPHYR_BASE})\nproject(mine)\n"
        "target_sources(app PRIVATE main.c application.c)\n"
    )
    zephyr = open_template(get_microtvm_template_projects("zephyr"), {"board": "mps2_an386"})
    command(
        sys.executable,
        "-m",
        "west",
        "build",
        "--board",
        "mps2/an386",
        cwd=tmp_path,
        environment=zephyr.environment,
    )
    printed = b""
    with qemu.board_transport(
        "mps2-an386", tmp_path / "build" / "zephyr" / "zephyr.elf"
    ) as console:
        while b"\n" not in printed and (more := console.read(999, 30)):
            printed += more
    check_printed(printed.decode(), library)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["c", "zephyr", "mlf", "cmsis-pack"])
def test_exports_repeat_byte_for_byte(model_file, tmp_path, kind):
    export = ("export", model_file, "--board", NUCLEO, "--format", kind, "--out")
    microtune(*export, tmp_path / "a")
    command(
        sys.executable,
        "-m",
        "microtune",
        *export,
        tmp_path / "b",
        environment={"PYTHONHASHSEED": "7"},
    )
    first, second = (
        {path.relative_to(root): path.read_bytes() for path in root.rglob("*.*")}
        for root in sorted(tmp_path.iterdir())
    )
    assert first == second and len(first) > 2
