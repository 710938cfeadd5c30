"""Verify and time one build, on made-up inputs or the user's."""

from pathlib import Path
from typing import Unpack

from microtune.device.session import DEFAULT_TIMEOUT
from microtune.frontend.load import ModelSource
from microtune.frontend.options import ModelOptions
from microtune.jobs.bench import bench
from microtune.jobs.builds import choose_build, library_name
from microtune.jobs.device import Device
from microtune.jobs.loading import load_for
from microtune.jobs.summary import common_fields
from microtune.long_steps import long_step
from microtune.planning.limits import Limits
from microtune.project.generated import AnyPath
from microtune.report.schema import Profile
from microtune.samples.outputs import check_output_path, write_outputs
from microtune.samples.reader import AnyPaths, read_samples
from microtune.samples.source import InputOptions
from microtune.verify.cases import References


def profile(
    model: ModelSource,
    device: Device,
    *,
    log: AnyPath | None = None,
    untuned: bool = False,
    inputs: AnyPaths = (),
    input_options: InputOptions | None = None,
    outputs: AnyPath | None = None,
    limits: Limits | None = None,
    require_tuned: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    **model_options: Unpack[ModelOptions],
) -> Profile:
    name, board = library_name(model, None), device.profile
    graph = load_for(model, board, **model_options)
    samples = read_samples(inputs, graph.inputs, input_options) if inputs else None
    if outputs is not None:
        check_output_path(Path(outputs), graph.outputs)
    chosen = choose_build(
        graph,
        board,
        log=log,
        untuned=untuned,
        name=name,
        limits=limits,
        require_tuned=require_tuned,
    )
    with device.loader() as loader:
        loader.check()
        references = References(graph, samples)
        with long_step("Compiling the library, and running it"):
            result = bench(
                chosen.build, loader, references, timeout, keep_outputs=outputs is not None
            )
    if outputs is not None:
        write_outputs(Path(outputs), graph.outputs, result.outputs)
    common = common_fields(name, board, result, references)
    return Profile(build=chosen.kind, log=chosen.match, **common, **dict(result.report))
