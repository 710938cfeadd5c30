"""Firmware of our own, built against each export, must print the oracle's outputs."""

import json
import re
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import ziglang

from microtune.emulator import qemu
from microtune.frontend.load import load_model
from microtune.ops.registry import OPERATORS
from microtune.project.generated import get_microtvm_template_projects, open_template
from tests.support import layers, needs
from tests.support.cli import command, microtune, refusal
from tests.support.compare import assert_same
from tests.support.devices import M4, NUCLEO
from tests.support.models import small_network
from tests.support.operator_cases import CASES
from tests.support.oracle import oracle_outputs, random_samples
from tests.support.tflite_builder import to_tflite
from tests.support.zephyr import zephyr_tree

HERE = Path(__file__).parent
STRICT = ("-O2", "-std=c99", "-Wall", "-Wextra", "-Werror")
LINK = ("-nostartfiles", "--specs=nano.specs", f"-T{HERE / 'firmware.ld'}")
CLANG = (sys.executable, "-m", "ziglang", "clang")
HOST_MAIN = (
    "#include <stdio.h>\n#include <stdint.h>\nint application(void);\n"
    "int main(void) { return application(); }\n"
    "void print_bytes(const void *p, uint32_t n) { for (const uint8_t *b = p; n--; b++)"
    ' printf("%02x", *b); puts(""); }\n'
)


class Exported:
    def __init__(self, folder, name, model, *options, board=NUCLEO):
        self.name, self.model, self.folder = name, model, folder / name
        (folder / f"{name}.tflite").write_bytes(model)
        microtune(
            "export", folder / f"{name}.tflite", "--board", board, "--out", self.folder, *options
        )
        self.graph = load_model(model)
        (self.sample,) = random_samples(self.graph, 1)
        self.arguments = [*sorted(self.folder.glob("*.[cS]")), f"-I{self.folder}"]

    def statements(self, run=None):
        """C and C++ that runs the self-test and the sample, and prints the outputs."""
        arrays = [
            *self.sample,
            *(np.zeros(tensor.shape, tensor.dtype) for tensor in self.graph.outputs),
        ]
        types = [
            {"float32": "float"}.get(array.dtype.name, f"{array.dtype.name}_t") for array in arrays
        ]
        lines = [
            f"static {kind} v{i}[] __attribute__((aligned(4))) ="
            f" {{{', '.join(map(repr, array.ravel().tolist()))}}};"
            for i, (kind, array) in enumerate(zip(types, arrays, strict=True))
        ]
        lines += [
            f"static uint64_t work[{self.name.upper()}_SELF_TEST_BYTES / 8];",
            "uint32_t cycles;",
        ]
        lines += [f"if ({self.name}_self_test(work, &cycles)) return 1;"]
        lines += [
            run
            or f"if ({self.name}_run({', '.join(f'v{i}' for i in range(len(arrays)))})) return 2;"
        ]
        lines += [f"print_bytes(v{i}, sizeof v{i});" for i in range(len(self.sample), len(arrays))]
        return "{\n" + "\n".join(lines) + "\n}\n"


def application(path, body, *headers):
    linkage = 'extern "C" ' if path.suffix == ".cpp" else ""
    includes = "".join(f'#include "{header}.h"\n' for header in headers)
    path.write_text(
        f"{includes}{linkage}void print_bytes(const void *, uint32_t);\n"
        f"{linkage}int application(void) {{\n{body}return 0;\n}}\n"
    )
    return path


def check_printed(text, *libraries):
    lines = iter(text.split())
    for library in libraries:
        printed = [
            np.frombuffer(bytes.fromhex(next(lines)), tensor.dtype)
            for tensor in library.graph.outputs
        ]
        assert_same([printed], oracle_outputs(library.model, [library.sample]))


def in_qemu(image):
    machine = (
        "-machine",
        "mps2-an386",
        "-icount",
        "shift=0",
        "-semihosting",
        "-display",
        "none",
        "-nic",
        "none",
    )
    result = command(
        needs.tool("qemu-system-arm"), *machine, "-monitor", "none", "-kernel", image, timeout=30
    )
    return "\n".join(line for line in result.stderr.splitlines() if re.fullmatch("[0-9a-f]+", line))


def firmware(folder, *arguments):
    cpu = M4[:-1] if "-mfloat-abi=softfp" in arguments else M4
    command(
        needs.tool("arm-none-eabi-gcc"),
        *cpu,
        *LINK,
        HERE / "firmware.c",
        *arguments,
        "-o",
        folder / "firmware.elf",
    )
    return in_qemu(folder / "firmware.elf")


def every_operator():
    rng = np.random.default_rng(0)
    plain = ("QUANTIZE", "DEQUANTIZE", "CAST", "DIV", "SQRT", "RSQRT", "LOG")
    kinds = [
        (kind, dtype)
        for kind in CASES
        for dtype in ("int8", "float32")
        if dtype in OPERATORS[kind].dtypes and kind not in plain
    ]
    kinds += [(kind, "int16") for kind in ("TANH", "SOFTMAX", "CONV_2D", "QUANTIZE", "DEQUANTIZE")]
    return to_tflite(layers.side_by_side(CASES[kind](rng, kind, dtype) for kind, dtype in kinds))


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """One model under two names, and another."""
    folder = tmp_path_factory.mktemp("three")
    models = {
        "first": small_network(),
        "second": small_network(),
        "third": small_network("float32"),
    }
    libraries = [Exported(folder, name, model) for name, model in models.items()]
    return libraries, application(
        folder / "main.c", "".join(each.statements() for each in libraries), *models
    )


@pytest.mark.parametrize(
    "flags",
    [
        "-O2",
        "-O0 -fno-omit-frame-pointer",
        "-Os",
        "-O3 -flto",
        "-O2 -mfloat-abi=softfp",
        "-O2 -ffp-contract=fast -fPIC",
    ],
)
def test_libraries_link_together_and_stay_right_under_any_flags_and_interrupts(
    three, tmp_path, flags
):
    libraries, main = three
    check_printed(
        firmware(
            tmp_path, *flags.split(), main, *(word for each in libraries for word in each.arguments)
        ),
        *libraries,
    )


@pytest.fixture(scope="module", params=[NUCLEO, "host"])
def zoo(request, tmp_path_factory):
    return request.param, Exported(
        tmp_path_factory.mktemp("zoo"), "zoo", every_operator(), board=request.param
    )


@pytest.mark.slow
def test_every_operator_builds_without_warnings_and_with_only_its_own_symbols(zoo, tmp_path):
    board, library = zoo
    freestanding = (
        "-ffreestanding",
        "-nostdinc",
        "-isystem",
        Path(ziglang.__file__).parent / "lib" / "include",
    )
    compilers = [
        (needs.tool("arm-none-eabi-gcc"), *M4),
        (*CLANG, "--target=arm-none-eabihf", *freestanding, *M4),
    ]
    if board == "host":
        compilers = [(needs.tool("gcc"), *flags) for flags in ((), ("-march=native",))] + [
            (*CLANG, *freestanding, "-mavx2")
        ]
    for number, compiler in enumerate(compilers):
        folder = tmp_path / str(number)
        folder.mkdir()
        for source in library.arguments[:-1]:
            assert (
                command(
                    *compiler, *STRICT, "-c", source, "-o", f"{source.name}.o", cwd=folder
                ).stderr
                == ""
            )
        symbols = command(needs.tool("nm"), "--extern-only", *folder.glob("*.o")).stdout
        foreign = {
            name
            for name in re.findall(r" [A-Z] (\S+)", symbols)
            if not name.startswith(("zoo_", "__aeabi_", "_GLOBAL_"))
        }
        assert foreign <= {"memcpy", "memset"}


@pytest.mark.slow
def test_every_operator_is_right_in_firmware(zoo, tmp_path):
    board, library = zoo
    main = application(tmp_path / "main.c", library.statements(), "zoo")
    if board == NUCLEO:
        return check_printed(firmware(tmp_path, "-O2", main, *library.arguments), library)
    (tmp_path / "host.c").write_text(HOST_MAIN)
    for flags in ((), ("-mavx2",), ("-march=native",)):  # Plain C, AVX2, and the best there is.
        command(
            needs.tool("gcc"),
            "-O1",
            "-fsanitize=address",
            *flags,
            main,
            "host.c",
            *library.arguments,
            "-o",
            "program",
            cwd=tmp_path,
        )
        check_printed(
            command(tmp_path / "program", environment={"ASAN_OPTIONS": "detect_leaks=0"}).stdout,
            library,
        )
    return None


def test_cmake_and_cpp_with_the_callers_arena_and_named_sections(tmp_path):
    lent = Exported(
        tmp_path, "lent", small_network(), "--caller-arena", "--weights-section", ".weights"
    )
    placed = Exported(tmp_path, "placed", small_network(seed=1), "--arena-section", ".fast")
    lend = (
        "static uint64_t arena[LENT_ARENA_BYTES / 8];\nif (lent_run(0, 0) != -1) return 3;\n"
        "lent_set_arena(arena);\n"
    )
    application(
        tmp_path / "main.cpp", lend + lent.statements() + placed.statements(), "lent", "placed"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(firmware C CXX)\nadd_subdirectory(lent)\n"
        "add_subdirectory(placed)\n"
        f'add_executable(firmware main.cpp "{(HERE / "firmware.c").as_posix()}")\n'
        "target_link_libraries(firmware lent::model placed::model)\n"
        "set_target_properties(firmware PROPERTIES LINKER_LANGUAGE C)\n"
        'set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")\n'
    )
    settings = {
        "SYSTEM_NAME": "Generic",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "C_COMPILER": needs.tool("arm-none-eabi-gcc"),
        "CXX_COMPILER": needs.tool("arm-none-eabi-g++"),
        "C_FLAGS": " ".join([*M4, "-O2"]),
        "CXX_FLAGS": " ".join([*M4, "-fno-exceptions"]),
        "EXE_LINKER_FLAGS": " ".join(LINK),
    }
    needs.tool("ninja")
    command(
        needs.tool("cmake"),
        "-GNinja",
        "-B",
        "build",
        *(f"-DCMAKE_{key}={value}" for key, value in settings.items()),
        cwd=tmp_path,
    )
    command("cmake", "--build", "build", cwd=tmp_path)
    check_printed(in_qemu(tmp_path / "build" / "firmware"), lent, placed)
    symbols = command(
        needs.tool("arm-none-eabi-objdump"), "-t", *(tmp_path / "build").glob("*/*.a")
    ).stdout
    assert re.search(r"\.weights\s+\w+ lent_constant_0", symbols) and re.search(
        r"\.fast\s+\w+ placed_arena", symbols
    )


def test_firmware_written_for_microtvm(tmp_path):
    library = Exported(
        tmp_path, "default", small_network(name="serving_default:0"), "--format", "mlf"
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


def test_the_self_test_notices_a_damaged_weight(tmp_path):
    library = Exported(tmp_path, "net", small_network("float32"), board="host")
    weights = library.folder / "net_weights.c"
    weights.write_text(re.sub(r"\{\n    \S+,", "{\n    0.75f,", weights.read_text()))
    (tmp_path / "host.c").write_text(HOST_MAIN)
    command(
        needs.tool("gcc"),
        application(tmp_path / "main.c", library.statements(), "net"),
        "host.c",
        *library.arguments,
        "-o",
        "program",
        cwd=tmp_path,
    )
    assert command(tmp_path / "program", status=1).stdout == ""


def test_the_wrong_cpu_is_a_clear_error(three, tmp_path):
    for source in three[0][0].arguments[:-1]:
        if "self_test" not in source.name:
            result = command(
                needs.tool("arm-none-eabi-gcc"),
                "-mcpu=cortex-m3",
                "-mthumb",
                "-c",
                source,
                cwd=tmp_path,
                status=1,
            )
            assert "first was generated for cortex-m4f" in result.stderr


@pytest.mark.parametrize("kind", ["c", "zephyr", "mlf"])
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


def test_names_from_a_model_stay_text(tmp_path):
    library = Exported(tmp_path, "net", small_network(name='*/ #error ??/\n"\\'), board="host")
    command(needs.tool("gcc"), *STRICT, "-fsyntax-only", library.folder / "net.c")
    assert "#error" not in (library.folder / "net.h").read_text()
    assert "linker section" in refusal(
        "export",
        tmp_path / "net.tflite",
        "--board",
        "host",
        "--out",
        tmp_path,
        "--arena-section",
        '"));',
    )
