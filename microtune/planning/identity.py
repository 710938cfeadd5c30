"""A task's geometry, by which its records are found in a log."""

import json
from typing import Any, NamedTuple

from microtune.model.graph import Node

# Users' logs hold these options, so a change to them hides those logs' records.
_GEOMETRY = ("padding", "stride_", "dilation_", "filter_", "fused_activation")

Workload = dict[str, Any]


class ChainOutline(NamedTuple):
    """As much of a chain as a record tells: enough to cut the model in that way again."""

    output_shape: tuple[int, ...]
    stages: int
    pace: tuple[int, ...]
    parks: bool

    @classmethod
    def of(cls, workload: Workload) -> "ChainOutline":
        options = {"layers": "", "pace": [], "parks": False} | workload["options"]
        stages, pace = len(str(options["layers"]).split()), options["pace"]
        paces = tuple(pace) if isinstance(pace, list) else ()
        return cls(tuple(workload["output"][1]), stages, paces, bool(options["parks"]))


def workload_of(node: Node) -> Workload:
    workload = {
        "kind": node.kind,
        "inputs": [[tensor.dtype, tensor.shape] for tensor in node.inputs[:2]],
        "output": [node.output.dtype, node.output.shape],
        "options": {
            name: value
            for name, value in sorted(node.options.items())
            if name.startswith(_GEOMETRY)
        },
    }
    return json.loads(json.dumps(workload))  # As it will be when read back from a log.


def geometry_of(workload: Workload) -> str:
    """A chain's `layers` are the ids of tasks, which change between versions, so are left out."""
    options = ChainOutline.of(workload) if workload["kind"] == "CHAIN" else workload["options"]
    parts = [workload["kind"], workload["inputs"], workload["output"], options]
    return json.dumps(parts, sort_keys=True)


def workload_name(workload: Workload) -> str:
    def shape(sizes: list[int]) -> str:
        return "x".join(map(str, sizes[1:] if sizes[:1] == [1] and len(sizes) > 1 else sizes))

    return f"{workload['kind']} {shape(workload['inputs'][0][1])} -> {shape(workload['output'][1])}"
