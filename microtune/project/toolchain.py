"""C compilers."""

from microtune.boards.cpu import Cpu


class Toolchain:
    description: str


def find_toolchain(cpu: Cpu, choice: str = "auto") -> Toolchain:
    raise NotImplementedError
