"""Tune a neural network for a microcontroller, and ship it as an exact C library.

These names are the public API. Each is imported when it is first used, because TVM is slow to.
"""

import importlib
from typing import Any

from microtune.version import __version__

_HOMES = {
    "boards.catalog": ("list_boards", "load_board"),
    "program.library": ("Placement",),
    "device.session": ("Session",),
    "errors": ("BuildError", "DeviceError", "InputError", "MicrotuneError", "VerificationError"),
    "frontend.load": ("load_model",),
    "jobs.calibrate": ("calibrate",),
    "jobs.compare": ("compare",),
    "jobs.detect": ("detect",),
    "jobs.device": ("Device",),
    "jobs.evaluate": ("evaluate",),
    "jobs.export": ("export",),
    "jobs.inspection": ("inspect_model",),
    "jobs.profile": ("profile",),
    "jobs.quantize": ("quantize",),
    "jobs.restore": ("restore",),
    "jobs.run": ("Search", "run"),
    "jobs.tradeoffs": ("tradeoffs",),
    "microtvm": (
        *("get_target", "extract_tasks", "apply_history_best", "build"),
        *("LocalBuilder", "LocalRunner", "measure_option", "log_to_file", "progress_bar"),
        *("GATuner", "GridSearchTuner", "RandomTuner"),
        *("create_local_debug_executor", "create_local_graph_executor"),
    ),
    "project.generated": ("GeneratedProject", "generate_project", "get_microtvm_template_projects"),
    "project.loader": ("AutoTvmModuleLoader",),
    "samples.source": ("InputOptions",),
    "planning.limits": ("Limits",),
}
_HOME_OF = {name: module for module, names in _HOMES.items() for name in names}

__all__ = ["__version__"]
__all__ += sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name not in _HOME_OF:
        raise AttributeError(f"module 'microtune' has no attribute {name!r}")
    return getattr(importlib.import_module(f"microtune.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
