"""What a task is called in a log. Changing the name of any existing task voids users' logs."""

import json
from collections.abc import Sequence
from typing import Any

from microtune.files import digest
from microtune.kernels.schedule import Schedule
from microtune.model.graph import Node

_GEOMETRY = ("padding", "stride_", "dilation_", "filter_", "fused_activation")

Workload = dict[str, Any]


def naming_families(tiers: Sequence[Sequence[Schedule]]) -> list[Schedule]:
    """The families whose facts are part of the name: those that the first release would use.

    Any other family's facts go in its own records, so adding one renames nothing.
    """
    released = ([family for family in tier if family.release == 1] for tier in tiers)
    return next(filter(None, released), [])


def workload_of(node: Node, families: Sequence[Schedule]) -> Workload:
    workload = {
        "kind": node.kind,
        "inputs": [[tensor.dtype, tensor.shape] for tensor in node.inputs[:2]],
        "output": [node.output.dtype, node.output.shape],
        "options": {
            name: value
            for name, value in sorted(node.options.items())
            if name.startswith(_GEOMETRY)
        },
        "facts": {name: value for family in families for name, value in family.facts().items()},
    }
    return json.loads(json.dumps(workload))  # As it will be when read back from a log.


def task_id(workload: Workload) -> str:
    return digest(json.dumps(workload, sort_keys=True))


def workload_name(workload: Workload) -> str:
    def shape(sizes: list[int]) -> str:
        return "x".join(map(str, sizes[1:] if sizes[:1] == [1] and len(sizes) > 1 else sizes))

    return f"{workload['kind']} {shape(workload['inputs'][0][1])} -> {shape(workload['output'][1])}"
