"""Kernels that misbehave on purpose."""

import dataclasses

import numpy as np

from microtune.model.graph import Node, Tensor
from microtune.program.call import Call
from microtune.program.harness import trial_module
from microtune.tir.kernel import Routine
from microtune.tir.loops import LoopBuilder

BODIES = {
    "wrong": "output[0] = 1;",
    "crash": "*(volatile int *)0x30000000 = 1;",
    "trap": "__builtin_trap();",
    "hang": "for (;;) output[0]++;",
    "stack": (
        "volatile char deep[9000]; for (int i = 8999; i >= 0; i--) deep[i] = 0; output[0] ="
        " deep[0];"
    ),
    "unbuildable": "this is not C;",
}


def planted(node, body, flash_bytes=0):
    """A call for the node that runs some C, with `volatile int8_t *output`, and nothing else."""
    code = LoopBuilder()
    source = (
        f"static void planted(volatile int8_t *output, const void *table) {{ (void)table;"
        f" {BODIES.get(body, body)} }}"
    )
    table = code.constant(np.ones(max(flash_bytes, 1), np.int8))
    code.tensor(node.inputs[0])
    code.call(Routine("planted", source), code.tensor(node.output).at(), table.at())
    return Call.of(node, code.finish())


def overrunning(call):
    """A right kernel that then writes just past its output."""
    position = call.kernel.arguments.index(call.node.output)
    name = call.function.parameters[position].split()[-1]
    body = call.function.body + f"  {name}[{call.node.output.size}] ^= 1;\n"
    return dataclasses.replace(call, function=dataclasses.replace(call.function, body=body))


def programs(cpu, *bodies, size=16):
    """A module with a program for each body. Buffer 0 is the input."""
    node = Node(
        "RESHAPE", (Tensor("input", (size,), "int8"),), (Tensor("output", (size,), "int8"),)
    )
    return trial_module([planted(node, body) for body in bodies], cpu)
