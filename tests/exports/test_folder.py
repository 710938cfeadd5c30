"""An export is all or nothing, and harms no file that is not its own."""

import errno
import itertools
from pathlib import Path

import pytest

from microtune.errors import InputError
from microtune.exports.folder import OutputFolder
from tests.support import needs
from tests.support.cli import command, microtune, refusal
from tests.support.devices import NUCLEO
from tests.support.models import one_layer, small_network

OLD = {"net.c": "old", "net.h": "same", "net_routines.S": "old", "zephyr/Kconfig": "old"}
NEW = {"net.c": "new", "net.h": "same", "net_weights.c": "new", "zephyr/Kconfig": "new"}


def _contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _fail_once(patch, method, after, error):
    real, calls = getattr(Path, method), itertools.count()

    def failing(path, *arguments):
        if next(calls) == after:
            raise error
        return real(path, *arguments)

    patch.setattr(Path, method, failing)


@pytest.mark.parametrize(
    ("method", "error", "steps"),
    [
        ("write_bytes", OSError(errno.ENOSPC, "No space left on device"), 4),
        ("replace", PermissionError(errno.EACCES, "The file is open in another program"), 8),
        ("replace", KeyboardInterrupt(), 8),
    ],
)
def test_a_failure_at_any_step_leaves_the_old_library(tmp_path, monkeypatch, method, error, steps):
    folder = OutputFolder(tmp_path, "net")
    folder.write(OLD)
    before = _contents(tmp_path)
    for step in range(steps):
        with monkeypatch.context() as patch, pytest.raises(type(error)):
            _fail_once(patch, method, step, error)
            folder.write(NEW)
        assert _contents(tmp_path) == before
    assert [path.read_text() for path in folder.write(NEW)] == list(NEW.values())
    assert len(_contents(tmp_path)) == len(NEW) + 1


def test_a_full_disk_is_named_and_the_old_library_is_whole(tmp_path, monkeypatch):
    for seed in (0, 1):
        (tmp_path / f"{seed}.tflite").write_bytes(small_network(seed=seed))
    export = ("export", "--board", "host", "--untuned", "--name", "net", "--out", tmp_path / "out")
    microtune(*export, tmp_path / "0.tflite")
    before, write = _contents(tmp_path / "out"), Path.write_bytes

    def write_if_small(path, data):
        if path.parent.name == "out" and len(data) > 2000:
            write(path, data[:2000])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_if_small)
    assert "No space left" in refusal(*export, tmp_path / "1.tflite", status=1)
    assert _contents(tmp_path / "out") == before


@pytest.mark.slow
def test_two_libraries_share_a_folder_and_cmake_finds_both(tmp_path):
    (tmp_path / "net.tflite").write_bytes(one_layer())
    out = tmp_path / "out"
    export = ("export", tmp_path / "net.tflite", "--board", "host", "--untuned", "--out", out)
    microtune(*export, "--name", "a")
    first = _contents(out)
    said = microtune(*export, "--name", "b")
    assert "b.CMakeLists.txt and b.README.md" in said.stderr and "b.README.md" in said.stdout
    both = _contents(out)
    assert first.items() <= both.items()
    for name in "ab":
        microtune(*export, "--name", name)
    assert _contents(out) == both

    (tmp_path / "main.c").write_text(
        '#include "a.h"\n#include "b.h"\nint main(void) { a_reset(); b_reset(); }\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(both C)\nadd_subdirectory(out)\n"
        "add_executable(both main.c)\ntarget_link_libraries(both a::model b::model)\n"
    )
    command(needs.tool("cmake"), "-B", "build", cwd=tmp_path)
    command("cmake", "--build", "build", cwd=tmp_path)


def test_names_that_give_the_same_source_file_are_refused(tmp_path):
    OutputFolder(tmp_path, "a").write({"a.c": "a", "a_weights.c": "a"})
    with pytest.raises(InputError, match="belongs to the library a"):
        OutputFolder(tmp_path, "a_weights").write({"a_weights.c": "other"})
    assert (tmp_path / "a_weights.c").read_text() == "a"


def test_a_library_may_change_its_format(tmp_path):
    OutputFolder(tmp_path, "a").write({"a.c": "c", "README.md": "c"})
    OutputFolder(tmp_path, "a.zephyr").write({"a.c": "zephyr", "README.md": "zephyr"})
    assert {path.read_text() for path in tmp_path.glob("[!.]*")} == {"zephyr"}


def test_another_format_leaves_nothing_that_no_longer_matches(tmp_path):
    module = {"a.c": "arm", "a_routines.S": "arm", "zephyr/module.yml": "arm"}
    OutputFolder(tmp_path, "a.zephyr").write(module)
    OutputFolder(tmp_path, "a.mlf").write({"a.tar": "arm"})
    OutputFolder(tmp_path, "a").write({"a.c": "arm", "a_routines.S": "arm"})
    assert (tmp_path / "zephyr/module.yml").exists()
    OutputFolder(tmp_path, "a").write({"a.c": "portable"})
    assert {path.name for path in tmp_path.rglob("[!.]*") if path.is_file()} == {"a.c", "a.tar"}


def test_a_build_file_that_includes_no_others_is_pointed_out(model_file, tmp_path):
    OutputFolder(tmp_path, "a").write({"CMakeLists.txt": "project(a_model C)\n"})
    said = microtune("export", model_file, "--board", "host", "--untuned", "--out", tmp_path).stderr
    assert "Export that library again, so that CMakeLists.txt includes small.CMakeLists" in said


def test_a_file_is_no_folder(model_file):
    export = ("export", model_file, "--board", "host", "--untuned", "--out")
    assert "is a file" in refusal(*export, model_file / "below")


@pytest.mark.slow
def test_a_second_export_replaces_only_what_the_first_wrote(model_file, tmp_path):
    export = ("export", model_file, "--board", NUCLEO, "--out", tmp_path)
    microtune(*export)
    (tmp_path / "main.c").write_text("mine")
    microtune(*export, "--untuned")
    assert (
        not (tmp_path / "small_routines.S").exists() and (tmp_path / "main.c").read_text() == "mine"
    )
    (tmp_path / "small.c").write_text("edited")
    assert "small.c was edited" in refusal(*export)
