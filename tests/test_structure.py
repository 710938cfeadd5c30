"""The package's shape: its layers, its public names, and what is installed."""

import ast
import importlib.metadata
import json
import shutil
import sys

import pytest
import tvm
from tvm import te

import microtune
from tests.support import needs
from tests.support.cli import command

# A module may import from its own layer and those before it.
LAYERS = [
    "version",
    "errors",
    "long_steps",
    "resources",
    "files",
    "cache",
    "processes",
    "c_text",
    "cores",
    "targets",
    "boards",
    "toolchain",
    "model",
    "samples",
    "tir",
    "ops",
    "streaming",
    "frontend",
    "machine",
    "kernels",
    "yielding",
    "program",
    "device",
    "verify",
    "rewrites",
    "accuracy",
    "quantizer",
    "planning",
    "hardware",
    "probe",
    "emulator",
    "project",
    "remote",
    "tuning",
    "calibration",
    "exports",
    "report",
    "jobs",
    "cli",
    "microtvm",
    "__main__",
]

PROMISED = [
    "AutoTvmModuleLoader",
    "BuildError",
    "Device",
    "DeviceError",
    "GATuner",
    "GeneratedProject",
    "GridSearchTuner",
    "InputError",
    "InputOptions",
    "Limits",
    "LocalBuilder",
    "LocalRunner",
    "MicrotuneError",
    "Placement",
    "RandomTuner",
    "Search",
    "Session",
    "VerificationError",
    "__version__",
    "apply_history_best",
    "build",
    "calibrate",
    "compare",
    "create_local_debug_executor",
    "create_local_graph_executor",
    "detect",
    "evaluate",
    "export",
    "extract_tasks",
    "generate_project",
    "get_microtvm_template_projects",
    "get_target",
    "inspect_model",
    "list_boards",
    "load_board",
    "load_model",
    "log_to_file",
    "measure_option",
    "profile",
    "progress_bar",
    "quantize",
    "restore",
    "run",
    "tradeoffs",
]


def _imports():
    root = needs.CHECKOUT / "microtune"
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom) and path != root / "__init__.py":
                names = [
                    f"{node.module}.{alias.name}"
                    if isinstance(node, ast.ImportFrom)
                    else alias.name
                    for alias in node.names
                ]
                yield from (
                    (path.relative_to(root).with_suffix("").parts[0], name) for name in names
                )


def test_imports_point_one_way():
    ours = {
        (layer, name.split(".")[1]) for layer, name in _imports() if name.startswith("microtune.")
    }
    assert [pair for pair in ours if LAYERS.index(pair[0]) < LAYERS.index(pair[1])] == []


def test_nothing_needs_posix():
    assert {name.split(".")[0] for _, name in _imports()}.isdisjoint(
        {"fcntl", "termios", "pty", "tty", "resource", "pwd"}
    )


def test_the_public_names_are_those_promised():
    assert sorted(microtune.__all__) == PROMISED
    assert all(getattr(microtune, name) for name in PROMISED)


def test_the_pinned_ffi_can_serialise_a_module():
    """With a later apache-tvm-ffi, everything else works and this crashes."""
    data = te.placeholder((2,))
    assert json.loads(
        tvm.ir.save_json(te.create_prim_func([data, te.compute((2,), lambda i: data[i])]))
    )
    assert (
        f"apache-tvm-ffi=={importlib.metadata.version('apache-tvm-ffi')}"
        in (needs.CHECKOUT / "pyproject.toml").read_text()
    )


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(tmp_path, source):
    uv, git = needs.tool("uv"), needs.tool("git")
    copy = shutil.copytree(
        needs.CHECKOUT, tmp_path / "copy", ignore=shutil.ignore_patterns(".git", ".venv", "*_cache")
    )
    if source == "git":
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
        ):
            command(git, *words, cwd=copy)
        requirement = f"git+{copy.as_uri()}"
    else:
        command(uv, "build", "--out-dir", tmp_path / "dist", copy)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    scripts = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    command(uv, "venv", "--python", sys.executable, tmp_path / "venv")
    command(uv, "pip", "install", "--python", scripts.parent, requirement)
    shutil.rmtree(copy)
    alone = {"PATH": str(scripts), "MICROTUNE_CACHE": str(tmp_path / "cache")}
    printed = command(
        scripts / "microtune",
        "run",
        "--board",
        "nucleo_l4r5zi",
        "--trials",
        12,
        cwd=tmp_path,
        environment=alone,
    ).stdout
    assert "conv2d_run()" in printed
    assert (next(scripts.parent.rglob("zephyr_app")) / "west.yml").exists()
