"""The manual's `sh` and `python` blocks are run. Plain blocks need hardware or a network."""

import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from microtune.boards.catalog import load_board
from tests.support import layers, needs
from tests.support.cli import command
from tests.support.models import Chain, one_layer

PAGES = sorted([*needs.CHECKOUT.glob("*.md"), *needs.CHECKOUT.glob("docs/*.md")])


def _blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if _blocks(page, "(?:sh|python)")], ids=lambda page: page.name
)
def test_the_commands_work(page, tmp_path):
    needs.tool("arm-none-eabi-gcc")
    (tmp_path / "model.tflite").write_bytes(one_layer())
    (tmp_path / "float.tflite").write_bytes(
        Chain((1, 6, 6, 4), "float32").layer(layers.conv, 8).tflite()
    )
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((20, 6, 6, 4), "float32"))
    (tmp_path / "main.c").write_text("".join(_blocks(page, "c")))
    np.save(tmp_path / "samples.npy", np.ones((2, 6, 6, 4), "int8"))
    environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, given = "", len(list(tmp_path.iterdir()))
    for language, interpreter in (
        ("sh", (needs.tool("bash"), "-e")),
        ("python", (sys.executable,)),
    ):
        for block in _blocks(page, language):
            result = command(*interpreter, "-c", block, cwd=tmp_path, environment=environment)
            printed += result.stdout
    assert printed or len(list(tmp_path.iterdir())) > given


def test_the_example_profiles_load(tmp_path):
    for block, name in zip(
        _blocks(needs.CHECKOUT / "docs" / "boards.md", "yaml"),
        ("my_board", "acme", "feather_m4"),
        strict=True,
    ):
        (tmp_path / "board.yaml").write_text(block)
        assert load_board(tmp_path / "board.yaml").name == name


@pytest.mark.parametrize("name", ["operators.md", "onnx.md"])
def test_the_lists_of_operators_are_current(name):
    needs.package("onnx")
    script = runpy.run_path(str(needs.CHECKOUT / "docs" / "operator_table.py"))
    assert (needs.CHECKOUT / "docs" / name).read_text("utf-8") == script["current_page"](name)


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, needs.CHECKOUT / "CHANGELOG.md"], ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    def leads(path, heading):
        target = page.parent / path if path else page
        return target.exists() and (not heading or heading in _anchors(target))

    links = re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads(*link)] == []


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_readme_has_the_benchmarks_figures():
    script = runpy.run_path(str(needs.CHECKOUT / "docs" / "headline.py"))
    assert script["README"].read_text("utf-8") == script["current_readme"]()


def test_the_readme_lists_every_page():
    manual = (needs.CHECKOUT / "README.md").read_text("utf-8").split("## Manual")[1]
    listed = {needs.CHECKOUT / link for link in re.findall(r"\]\((.*?)\)", manual)}
    assert listed == set(PAGES) - {needs.CHECKOUT / "README.md"}
