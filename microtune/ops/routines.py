"""Kernels that are one C function from `templates/`, for work that has no regular loop nest."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from microtune.c_text import render
from microtune.model.graph import Node
from microtune.targets.work import NOTHING, Work
from microtune.tir.kernel import Kernel, Routine
from microtune.tir.loops import LoopBuilder

_STACK_BYTES = 160


def routine_kernel(
    node: Node,
    name: str,
    tables: Mapping[str, np.ndarray] | None = None,
    scratch: Mapping[str, tuple[int, str]] | None = None,
    work: Work = NOTHING,
    **values: Any,
) -> Kernel:
    """The function takes the node's inputs, its outputs, the tables and the scratch, in that order.

    State comes once, among the inputs. `scratch` gives each array's length and type. The template
    sees the node's options and `values`.
    """
    code = LoopBuilder()
    outputs = (tensor for tensor in node.outputs if not tensor.is_state)
    arrays = [code.tensor(tensor) for tensor in (*node.inputs, *outputs)]
    arrays += [code.constant(table, key) for key, table in (tables or {}).items()]
    arrays += [code.scratch(*array, key) for key, array in (scratch or {}).items()]
    source = render("microtune.ops", f"{name}.c", **{**node.options, **values})
    routine = Routine(name, source, stack_bytes=_STACK_BYTES, work=work)
    code.call(routine, *(array.at() for array in arrays))
    return code.finish()
