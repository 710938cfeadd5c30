"""Small firmware that calls exported libraries under QEMU, and prints their outputs."""

import re
import sys
from pathlib import Path

import numpy as np

from microtune.c_text import c_type, initializer
from microtune.frontend.load import load_model
from microtune.verify.interpreter import MICRO
from tests.support import needs
from tests.support.cli import command, microtune
from tests.support.compare import assert_same
from tests.support.devices import M4, NUCLEO
from tests.support.oracle import oracle_outputs, random_samples

STARTUP = Path(__file__).with_suffix(".c")
STRICT = ("-O2", "-std=c99", "-Wall", "-Wextra", "-Werror")
LINK = ("-nostartfiles", "--specs=nano.specs", f"-T{STARTUP.with_suffix('.ld')}")
CLANG = (sys.executable, "-m", "ziglang", "clang")
HOST_MAIN = (
    "#include <stdio.h>\n#include <stdint.h>\nint application(void);\n"
    "int main(void) { return application(); }\n"
    "void print_bytes(const void *p, uint32_t n) { for (const uint8_t *b = p; n--; b++)"
    ' printf("%02x", *b); puts(""); }\n'
)


class Exported:
    def __init__(self, folder, name, model, *options, board=NUCLEO, oracle=MICRO):
        self.name, self.model, self.folder, self.oracle = name, model, folder / name, oracle
        (folder / f"{name}.tflite").write_bytes(model)
        options = ("--no-verify", "--out", self.folder, *options)  # The test runs it.
        microtune("export", folder / f"{name}.tflite", "--board", board, *options)
        self.graph = load_model(model)
        (self.sample,) = random_samples(self.graph, 1)
        self.arguments = [*sorted(self.folder.glob("*.[cS]")), f"-I{self.folder}"]

    def statements(self, run=None):
        """C and C++ that runs the self-test and the sample, and prints the outputs."""
        arrays = [
            *self.sample,
            *(np.zeros(tensor.shape, tensor.dtype) for tensor in self.graph.outputs),
        ]
        lines = [
            f"static {c_type(array.dtype.name)} v{i}[] __attribute__((aligned(4))) ="
            f" {initializer(array)};"
            for i, array in enumerate(arrays)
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
        assert_same([printed], oracle_outputs(library.model, [library.sample], library.oracle))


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
        STARTUP,
        *arguments,
        "-o",
        folder / "firmware.elf",
    )
    return in_qemu(folder / "firmware.elf")
