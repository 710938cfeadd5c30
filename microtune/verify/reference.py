"""The reference: a model's untuned build, run in this process."""

import ctypes
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from microtune.model.graph import Graph, Node, Tensor
from microtune.ops.registry import OPERATORS
from microtune.program.control import untuned_calls
from microtune.program.library import Library
from microtune.targets.catalog import HOST
from microtune.toolchain.native import build_shared_library, unload

Sample = Sequence[np.ndarray]  # An array for each input, or for each output.

_BRIEF_RUN = 5_000_000  # Operations. Optimising takes longer than so many do without it.
# One file builds sooner than several. ctypes limits a function's arguments, so they go in an array.
_ENTRY = """
{includes}
void {name}_run_all(void **buffers, int from_start) {{
    if (from_start) {name}_reset();
    {name}_run({arguments});
}}
"""


def reference_outputs(graph: Graph, samples: Sequence[Sample]) -> list[list[np.ndarray]]:
    """The outputs for each sample in turn, starting from the initial state."""
    work = sum(OPERATORS[node.kind].macs(node) + node.output.size for node in graph.nodes)
    is_brief = len(samples) * work < _BRIEF_RUN and not any(node.bodies for node in graph.nodes)
    return run_natively(_untuned(graph), samples, *["-O0"] * is_brief)


def reference_values(
    graph: Graph, tensors: Sequence[Tensor], samples: Sequence[Sample]
) -> list[dict[Tensor, np.ndarray]]:
    with Reference(graph, tensors) as reference:
        return reference.values(samples)


class Reference:
    """A build that gives the values of any of a graph's tensors, for many sets of samples."""

    def __init__(self, graph: Graph, tensors: Sequence[Tensor]) -> None:
        self._constants = {t: np.asarray(t.data) for t in tensors if t.is_constant}
        self._computed = [t for t in dict.fromkeys(tensors) if not t.is_constant]
        # An input or a state cannot be an output itself.
        copies = {
            tensor: replace(tensor, data=None, is_state=False)
            for tensor in self._computed
            if tensor.is_state or tensor in graph.inputs
        }
        nodes = (*graph.nodes, *(Node("RESHAPE", (t,), (copy,)) for t, copy in copies.items()))
        outputs = tuple(copies.get(tensor, tensor) for tensor in self._computed)
        self._library = _untuned(replace(graph, outputs=outputs, nodes=nodes).pruned())
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._loaded = self._resources.enter_context(_loaded(self._library))
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def values(
        self, samples: Sequence[Sample], from_start: bool = True
    ) -> list[dict[Tensor, np.ndarray]]:
        """For each sample in turn, from the initial state or from where the last call left it."""
        runs = _run(self._library, self._loaded, samples, from_start)
        return [self._constants | dict(zip(self._computed, run, strict=True)) for run in runs]


def run_natively(
    library: Library, samples: Sequence[Sample], *flags: str
) -> list[list[np.ndarray]]:
    with _loaded(library, *flags) as loaded:
        return _run(library, loaded, samples)


def _untuned(graph: Graph) -> Library:
    return Library("reference", graph, HOST, untuned_calls(graph))


@contextmanager
def _loaded(library: Library, *flags: str) -> Iterator[ctypes.CDLL]:
    arguments = ", ".join(f"buffers[{i}]" for i in range(len(library.parameters)))
    files = library.files(compact=True)
    includes = "\n".join(f'#include "{file}"' for file in files if file.endswith(".c"))
    entry = _ENTRY.format(includes=includes, name=library.name, arguments=arguments)
    with tempfile.TemporaryDirectory(prefix="mt", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        for file, text in (files | {"run-all.c": entry}).items():
            (folder / file).write_text(text, "utf-8")
        loaded = ctypes.CDLL(str(build_shared_library([folder / "run-all.c"], folder, flags=flags)))
        try:
            yield loaded
        finally:
            unload(loaded)


def _run(
    library: Library, loaded: ctypes.CDLL, samples: Sequence[Sample], from_start: bool = True
) -> list[list[np.ndarray]]:
    graph, results = library.graph, list[list[np.ndarray]]()
    for sample in samples:
        pairs = zip(sample, graph.inputs, strict=True)
        inputs = [np.array(array, t.dtype, order="C").reshape(t.shape) for array, t in pairs]
        outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in graph.outputs]
        addresses = [array.ctypes.data for array in inputs + outputs]
        loaded[f"{library.name}_run_all"](
            (ctypes.c_void_p * len(addresses))(*addresses), from_start and not results
        )
        results.append(outputs)
    return results
