"""The manual's reference pages say what the code has."""

import dataclasses
import inspect
import re
import typing

from pydantic import BaseModel

import microtune
from microtune.boards.profile import Board
from microtune.boards.registers import RegisterStep
from microtune.frontend.options import ModelOptions
from microtune.project.conditions import Conditions
from microtune.targets.catalog import TARGETS
from tests.support.needs import CHECKOUT

_SHARE_A_TABLE = {"cortex-m0plus", "cortex-m4f", "cortex-m85"}


def _rows(page, heading=""):
    text = (CHECKOUT / "docs" / page).read_text("utf-8")
    text = text.split(f"## {heading}\n")[1].split("\n## ")[0] if heading else text
    lines = (line for line in text.splitlines() if line.startswith("| `"))
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines]


def _signature(name):
    """With defaults, and without types."""
    found = getattr(microtune, name)
    if name == "GeneratedProject":  # Users do not construct it.
        return name
    fields = dataclasses.fields(found) if dataclasses.is_dataclass(found) else ()
    made = {f.name: f.default_factory() for f in fields if callable(f.default_factory)}
    parameters = [
        each.replace(annotation=each.empty, default=made.get(each.name, each.default))
        for each in inspect.signature(found).parameters.values()
    ]
    return f"{name}{inspect.Signature(parameters)}"


def test_the_api_has_every_public_name_with_its_parameters_and_defaults():
    sections = "Commands", "Settings", "Errors", "The steps of a run"
    cells = " ".join(row[0] for section in sections for row in _rows("python.md", section))
    names = set(microtune.__all__) - {"__version__"}
    listed = re.findall(r"`(.+?)`", cells)
    callables = {each for each in listed if "(" in each or each in names}
    assert callables == set(map(_signature, names))
    assert {each for each in listed if each not in callables} <= set(
        re.findall(r"\w+", " ".join(callables))
    )


def test_the_api_has_every_model_option():
    listed = [row[0].strip("`") for row in _rows("python.md", "Model options")]
    assert listed == list(ModelOptions.__annotations__)


def _keys(section, prefix=""):
    for name, field in section.model_fields.items():
        key, kinds = (
            prefix + (field.alias or name),
            (field.annotation, *typing.get_args(field.annotation)),
        )
        inner = next((k for k in kinds if inspect.isclass(k) and issubclass(k, BaseModel)), None)
        if inner and inner is not RegisterStep:
            yield from _keys(inner, f"{key}.")
        elif field.is_required():
            yield key, "required"
        else:
            default = (
                str(field.default).lower() if isinstance(field.default, bool) else field.default
            )
            yield key, "" if default in (None, (), "", {}) else f"`{default}`"


def test_profiles_have_every_key_with_its_default():
    listed = {key.strip("`"): default for key, default, _ in _rows("profiles.md")}
    expected = {"extends": "", **dict(_keys(Board)), **dict(_keys(RegisterStep, "STEP."))}
    del expected["core"]
    for name, target in TARGETS.items():
        for cost in () if name in _SHARE_A_TABLE else target.core.costs:
            core, others = name.removeprefix("cortex-").upper(), expected.get(f"core.{cost}")
            expected[f"core.{cost}"] = f"{others}, {core}" if others else core
    assert listed == expected


def test_reports_and_the_manual_agree_on_the_nucleos_error():
    conditions = Conditions(
        board="nucleo_l4r5zi",
        cpu="cortex-m4f",
        measured_on="emulator",
        timing="modelled cycles",
        compiler="gcc",
        flash_banks=2,
    )
    (row,) = (row for row in _rows("emulator.md", "What a time is worth") if "-m4f" in row[0])
    figures = re.compile(r"within \d+%|\d+ int8|\d+ of|\d+% too slow")
    reported = figures.findall(conditions.limits)
    assert len(reported) == 4 and sorted(reported) == sorted(figures.findall(" ".join(row).lower()))
