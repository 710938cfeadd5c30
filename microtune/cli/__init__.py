"""The command line. It parses arguments, calls the public API, and prints.

Commands import what they use when they run, so that `--help` and `boards` do not wait for TVM.
"""

from microtune.cli.app import main

__all__ = ["main"]
