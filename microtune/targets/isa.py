"""Instruction sets: what code may use, and how a compiler is told."""

import platform
import sys
from dataclasses import dataclass, replace
from typing import Literal

# "thumb" is the 16-bit instructions of every Cortex-M, and "thumb2" the full set of 32-bit ones.
# "mve" is Helium, "simd" is NEON or x86's vectors, and "unaligned" means a load or store may be.
Feature = Literal["dsp", "fpu", "dotprod", "mve", "simd", "thumb", "thumb2", "unaligned", "riscv"]


@dataclass(frozen=True)
class System:
    os: str  # none, linux, windows or darwin.
    architecture: str  # thumb, riscv32, x86_64 or aarch64.

    def __str__(self) -> str:
        return f"{self.architecture} {self.os}"


@dataclass(frozen=True)
class Guard:
    """Stops a library from being compiled for the wrong CPU."""

    condition: str  # For the preprocessor. It holds where the CPU is wrong.
    advice: str  # It follows "NAME was generated for CPU".


@dataclass(frozen=True)
class Isa:
    system: System
    triple: str  # As clang takes it.
    flags: tuple[str, ...]  # Those that select the CPU, for gcc and clang alike.
    features: frozenset[Feature] = frozenset()
    vector_bytes: int = 0
    vector_registers: int = 0
    guard: Guard | None = None
    assembly_guard: Guard | None = None  # In its place, where a library has assembly.
    directives: tuple[str, ...] = ()  # They select the CPU for an assembler that got no flags.
    gcc: tuple[str, ...] = ()  # The names of the GNU cross compilers, for a microcontroller.
    zig: tuple[str, str] | None = None  # The target and CPU that select zig's support routines.


_CORTEX_M = Guard(
    "#if __ARM_ARCH_PROFILE != 77 /* M */", ". Check -mcpu, or export it for your board."
)
_CORTEX_M_DSP = Guard(
    "#if !defined(__ARM_FEATURE_DSP) || !defined(__thumb2__) || __ARM_ARCH_PROFILE != 77 /* M */",
    ", and needs a Cortex-M with the DSP extension. Check -mcpu, or export it for your board.",
)
_HELIUM = Guard(
    "#if __ARM_FEATURE_MVE != 3",
    ", and needs Helium, with floats. Check -mcpu and -mfloat-abi, or export it for cortex-m33.",
)
_AARCH64 = Guard(
    "#ifndef __aarch64__", ", with a 64-bit OS. Check the compiler, or export it for your board."
)


def cortex_m(core: str, *features: Feature, fpu: str | None = None, baseline: bool = False) -> Isa:
    floats = (f"-mfpu={fpu}", "-mfloat-abi=hard") if fpu else ("-mfloat-abi=soft",)
    abi = "eabihf" if fpu else "eabi"
    features += ("thumb", "fpu") if fpu else ("thumb",)
    features += () if baseline else ("thumb2", "unaligned")
    return Isa(
        System("none", "thumb"),
        f"arm-none-{abi}",
        (f"-mcpu={core}", "-mthumb", *floats),
        frozenset(features),
        guard=_CORTEX_M,
        assembly_guard=_CORTEX_M_DSP if "dsp" in features else None,
        directives=(f".cpu {core}",),
        gcc=("arm-none-eabi-gcc",),
        zig=(f"thumb-freestanding-{abi}", core.replace("-", "_")),
    )


def helium(selection: str) -> Isa:
    """A Cortex-M with integer and float vectors, which the flag selects."""
    scalar = cortex_m("cortex-m55", "dsp", "mve", fpu="auto")
    return replace(
        scalar,
        flags=(selection, "-mthumb", "-mfloat-abi=hard"),
        assembly_guard=_HELIUM,
        directives=(".arch armv8.1-m.main", ".arch_extension mve.fp"),
    )


RV32IMC = Isa(
    System("none", "riscv32"),
    "riscv32-none-elf",
    ("-march=rv32imc", "-mabi=ilp32"),
    frozenset({"riscv"}),
    guard=Guard(
        "#if __riscv_xlen != 32 || !defined(__riscv_mul) || defined(__riscv_32e)",
        ". Check -march, or export it for your board.",
    ),
    gcc=tuple(
        f"{prefix}-elf-gcc"
        for prefix in ("riscv64-unknown", "riscv32-unknown", "riscv-none", "riscv32-esp")
    ),
    zig=("riscv32-freestanding-none", "generic_rv32+m+c"),
)


def cortex_a(core: str, *features: Feature) -> Isa:
    return Isa(
        System("linux", "aarch64"),
        "aarch64-linux-gnu",
        (f"-mcpu={core}",),
        frozenset((*features, "fpu", "simd")),
        vector_bytes=16,
        vector_registers=32,
        guard=_AARCH64,
    )


def computer(system: System, *flags: str) -> Isa:
    """Its library has C for every vector unit, so the code is the same for every computer."""
    suffix = {"windows": "w64-windows-gnu", "darwin": "apple-macos"}.get(system.os, "linux-gnu")
    triple = f"{system.architecture}-{suffix}"
    return Isa(
        system, triple, flags, frozenset({"fpu", "simd"}), vector_bytes=32, vector_registers=16
    )


def this_system() -> System:
    machine = platform.machine().lower()
    architecture = {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)
    return System({"win32": "windows"}.get(sys.platform, sys.platform), architecture)
