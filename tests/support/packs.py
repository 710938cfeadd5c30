"""A small CMSIS pack, for a chip that pyOCD does not have."""

import zipfile

from tests.support import needs
from tests.support.cli import command

_DESCRIPTION = """<?xml version="1.0" encoding="UTF-8"?>
<package schemaVersion="1.7"><vendor>Acme</vendor><name>Acme_DFP</name>
<description>Test</description>
<releases><release version="1.0.0">First</release></releases>
<devices><family Dfamily="Acme" Dvendor="Acme:0"><device Dname="ACME32-X1">
  <processor Dcore="Cortex-M33" Dfpu="SP_FPU" Dendian="Little-endian"/>
  <debug __ap="0"/>
  <memory name="Flash" access="rx" start="0x08000000" size="0x40000" default="1" startup="1"/>
  <memory name="SRAM" access="rwx" start="0x20000000" size="0x10000" default="1"/>
  <memory name="AXI" access="rwx" start="0x24000000" size="0x20000"/>
  <algorithm name="acme.FLM" start="0x08000000" size="0x40000" default="1"/>
</device></family></devices></package>
"""
_ALGORITHM = """
    .thumb
    .section PrgCode, "ax"
    .irp name, Init, UnInit, EraseSector, ProgramPage
    .global \\name
    .thumb_func
\\name: movs r0, #0
    bx lr
    .endr
    .section PrgData, "aw"
    .word 0
    .section DevDscr, "a"
    .global FlashDevice
    .type FlashDevice, %object
FlashDevice:
    .short 0x101
    .ascii "Acme"
    .space 124
    .short 1
    .word 0x08000000, 0x40000, 256, 0, 0xFF, 100, 1000
    .word 0x1000, 0, 0x8000, 0x8000, -1, -1  @ Eight sectors of 4 KiB, then sectors of 32 KiB.
    .size FlashDevice, . - FlashDevice
"""


def acme_pack(folder):
    (folder / "acme.s").write_text(_ALGORITHM)
    (folder / "acme.ld").write_text(
        "SECTIONS { PrgCode 0 : { *(PrgCode) } PrgData : { *(PrgData) } DevDscr : { *(DevDscr) } }"
    )
    compiler = needs.tool("arm-none-eabi-gcc")
    command(compiler, "-nostdlib", "-Tacme.ld", "acme.s", "-o", "acme.FLM", cwd=folder)
    with zipfile.ZipFile(folder / "Acme.pack", "w") as pack:
        pack.writestr("Acme.Acme_DFP.pdsc", _DESCRIPTION)
        pack.write(folder / "acme.FLM", "acme.FLM")
    return folder / "Acme.pack"
