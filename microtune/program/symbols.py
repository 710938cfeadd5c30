"""The functions and constants of a set of kernels, each kept once and given a name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from string import Template
from typing import Any

import numpy as np

from microtune.c_text import render
from microtune.model.graph import Tensor
from microtune.program.call import Call
from microtune.program.weight_places import IN_FLASH, Key, WeightPlaces, key_of
from microtune.targets.target import Target
from microtune.tir.kernel import Routine, constant_value
from microtune.version import __version__
from microtune.yielding.pace import Pace

# A file may use those before it.
_HELPER_FILES = (
    "integer.h",
    "fixed_point.h",
    "interpolation.h",
    "float.h",
    "periodic.h",
    "special.h",
    "memory.h",
    "lines.h",
)
_MICRO_KERNEL_FILES = (
    "c/arithmetic.h",
    "c/quantize.h",
    "c/exponential.h",
    "simd/vector.h",
    "simd/wide.h",
)


@dataclass(frozen=True)
class Function:
    name: str
    parameters: tuple[str, ...]
    body: str


class SymbolTable:
    def __init__(self, prefix: str, pace: Pace | None = None) -> None:
        self._prefix, self.pace = prefix, pace
        self._constants: dict[Key, tuple[str, np.ndarray]] = {}
        self._routines: dict[str, Routine] = {}
        self._functions: dict[tuple[tuple[str, ...], str], Function] = {}

    @property
    def constants(self) -> list[tuple[str, np.ndarray]]:
        return list(self._constants.values())

    @property
    def constant_keys(self) -> list[Key]:
        return list(self._constants)

    def invocation(self, call: Call, addresses: Mapping[Any, str]) -> str:
        """The C for a call. `addresses` has its tensors', and under `call` its scratch's."""
        function = self._function(call)
        arguments = [self._argument(argument, addresses) for argument in call.kernel.arguments]
        arguments += [addresses[call]] if call.function.scratch_bytes else []
        return f"{function.name}({', '.join(f'(void *){argument}' for argument in arguments)});"

    def files(
        self, target: Target, compact: bool, places: WeightPlaces = IN_FLASH, **context: Any
    ) -> dict[str, str]:
        """The sources. `compact` weights compile faster, and are not meant to be read."""
        functions, routines = list(self._functions.values()), list(self._routines.values())
        code = [function.body for function in functions] + [
            r.source if r.language == "c" else r.without_fpu for r in routines
        ]
        helpers = _helpers_for("".join(code))
        context |= {
            "pace": self.pace,
            "name": self._prefix,
            "version": __version__,
            "target": target,
            "compact": compact,
            "constants": [(name, values, places.of(values)) for name, values in self.constants],
            "places": places,
            "functions": functions,
            "c_routines": [routine for routine in routines if routine.language == "c"],
            "assembly": [routine for routine in routines if routine.language == "assembly"],
            "helpers": list(map(self.pace.paced_helpers, helpers)) if self.pace else helpers,
        }
        parts = ["internal.h", "support.h", "kernels.c", "weights.c"]
        parts += ["routines.S"] if context["assembly"] else []
        return {f"{self._prefix}_{part}": render(__package__, part, **context) for part in parts}

    def _argument(self, argument: Tensor | np.ndarray, addresses: Mapping[Any, str]) -> str:
        values = constant_value(argument)
        if values is None or (isinstance(argument, Tensor) and argument in addresses):
            return addresses[argument]
        return self._constant(values)

    def _constant(self, values: np.ndarray) -> str:
        entry = f"{self._prefix}_constant_{len(self._constants)}", values
        return self._constants.setdefault(key_of(values), entry)[0]

    def _function(self, call: Call) -> Function:
        names: dict[str, str] = {}
        paced = self.pace.paced(call.kernel) if self.pace and call.is_layer else None
        function = paced.function if paced else call.function
        for routine in (paced or call.kernel).routines:
            key = routine.renamed(names).source if names else routine.source
            if key not in self._routines:
                own = f"{self._prefix}_{routine.name}_{len(self._routines)}"
                self._routines[key] = routine.renamed(names | {routine.name: own})
            names[routine.name] = self._routines[key].name
        for number, inner in enumerate(call.inner):
            names[f"call{number}"] = self.invocation(inner.call, inner.addresses)
            copies = (self.invocation(copy, inner.addresses) for copy in inner.call.setup)
            names[f"setup{number}"] = "".join(f"{copy}\n    " for copy in copies)
        code = function.parameters, Template(function.body).substitute(names)
        name = f"{self._prefix}_kernel_{len(self._functions)}_{call.node.kind.lower()}"
        return self._functions.setdefault(code, Function(name, *code))


def _helpers_for(code: str) -> list[str]:
    """The helper files that define something that the code uses, or that those files use."""
    needed: list[str] = []
    used = set(re.findall(r"\bmt_\w+", code))
    paths = [f"ops/helpers/{name}" for name in _HELPER_FILES]
    paths += [f"kernels/{name}" for name in _MICRO_KERNEL_FILES]
    for path in reversed(paths):
        text = resources.files("microtune").joinpath(path).read_text("utf-8")
        if not used.isdisjoint(re.findall(r"(?m)^(?:static .*?|#define )(mt_\w+)\(", text)):
            needed.insert(0, text)
            used.update(re.findall(r"\bmt_\w+", text))
    return needed
