"""microTVM's tuning tutorial, step for step.

It runs on this computer. With TVM_MICRO_USE_HW set it runs on the board named by TVM_MICRO_BOARD,
a Nucleo by default, and replaces its firmware. With only TVM_MICRO_BOARD, that board is emulated.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from tvm import relax

import microtune

# Define the model: one convolution.
data = relax.Var("data", relax.TensorType((1, 3, 10, 10), "float32"))
weight = relax.Var("weight", relax.TensorType((6, 3, 5, 5), "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [data, weight]):
    builder.emit_func_output(builder.emit(relax.op.nn.conv2d(data, weight, padding=2)))
model = builder.get()

rng = np.random.default_rng(0)
params = {"weight": rng.uniform(-1, 1, (6, 3, 5, 5)).astype("float32")}
sample = rng.uniform(-1, 1, (1, 3, 10, 10)).astype("float32")

# Choose the target. `Device` reads the TVM_MICRO_ variables, and picks the template.
default_board = "nucleo_l4r5zi" if microtune.Device("host").uses_hardware else "host"
device = microtune.Device(os.environ.get("TVM_MICRO_BOARD") or default_board)
template, options = device.template_folder, device.project_options
target = microtune.get_target(Path(template).name, device.board)

# Extract the tasks, and tune each.
tasks = microtune.extract_tasks(model, target, params)
work = tempfile.TemporaryDirectory()
log = Path(work.name, "tuning.jsonl")
trials = 24

with microtune.AutoTvmModuleLoader(template, options) as module_loader:
    runner = microtune.LocalRunner(module_loader=module_loader, timeout=100)
    measure_option = microtune.measure_option(microtune.LocalBuilder(), runner)
    for task in tasks:
        callbacks = [microtune.log_to_file(log), microtune.progress_bar(trials, si_prefix="M")]
        microtune.GATuner(task).tune(trials, measure_option, callbacks)
    print(f"Times: {runner.conditions.summary}.")


def time_on_device(module, name):
    """Print each operator's time, and return the output."""
    project = microtune.generate_project(template, module, Path(work.name, name), options)
    project.build()
    project.flash()
    with microtune.Session(project.transport()) as session:
        executor = microtune.create_local_debug_executor(module, session)
        print(f"\n########## {name} ##########")
        executor.run(data=sample)
        return executor.get_output(0)


# Time the untuned program, then apply the log and time the tuned one.
untuned = time_on_device(microtune.build(model, target, params, untuned=True), "untuned")
with microtune.apply_history_best(log):
    tuned = time_on_device(microtune.build(model, target, params), "tuned")

np.testing.assert_allclose(tuned, untuned, rtol=0, atol=1e-4 * np.abs(untuned).max())
print("\nThe outputs agree.")
work.cleanup()
