"""The read-only registers by which a debugger knows a core, from Arm's reference manuals."""

from microtune.targets.target import Target

ROM_TABLE = 0xE00F_F000
_SCS = 0xE000_E000
_CPUID, _ID_ISAR3, _MVFR0 = 0xE000_ED00, 0xE000_ED6C, 0xE000_EF40
_ROM, _CORESIGHT, _GENERIC = 0x1, 0x9, 0xE  # Classes of component.
_ARMV8_DEBUG = 0x4770_2A04

# For each CPU: its CPUID, and the part number of its system control space.
CORES = {
    "cortex-m0": (0x410C_C200, 0x008),
    "cortex-m0plus": (0x410C_C601, 0x008),
    "cortex-m3": (0x412F_C231, 0x000),
    "cortex-m4": (0x410F_C241, 0x00C),
    "cortex-m4f": (0x410F_C241, 0x00C),
    "cortex-m7": (0x411F_C272, 0x00C),
    "cortex-m23": (0x411C_D200, 0xD20),
    "cortex-m33": (0x410F_D214, 0xD21),
}
# pyOCD's targets for these check the chip's own id as they connect.
_CHIP_IDS = {"stm32h743": 0x450, "stm32h750": 0x450, "stm32h723": 0x483, "stm32h7b0": 0x480}
_STM32H7_ID = 0x5C00_1000


def identification(cpu: Target, target: str) -> dict[int, int]:
    cpuid, part = CORES[cpu.name]
    is_armv8 = part > 0xD00
    return {
        ROM_TABLE: (_SCS - ROM_TABLE) % 2**32 | 3,
        **_component(ROM_TABLE, _ROM, 0x4C4),
        **_component(_SCS, _CORESIGHT if is_armv8 else _GENERIC, part),
        _SCS + 0xFBC: _ARMV8_DEBUG if is_armv8 else 0,
        _CPUID: cpuid,
        _ID_ISAR3: 0x30 if "dsp" in cpu.features else 0,
        _MVFR0: 0x1011_0021 if "fpu" in cpu.features else 0,
        _STM32H7_ID: _CHIP_IDS.get(target[:9], 0),
    }


def _component(base: int, kind: int, part: int) -> dict[int, int]:
    designed_by_arm = {0xFD0: 0x04, 0xFE0: part & 0xFF, 0xFE4: 0xB0 | part >> 8, 0xFE8: 0x0B}
    preamble = {0xFF0: 0x0D, 0xFF4: kind << 4, 0xFF8: 0x05, 0xFFC: 0xB1}
    return {base + offset: value for offset, value in (designed_by_arm | preamble).items()}
