"""A model's names stay text in every format, whatever they hold."""

import re
import shutil
from dataclasses import replace

import pytest

from microtune.exports.formats import FORMATS
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph
from tests.support import layers, needs
from tests.support.cli import command
from tests.support.firmware import STRICT, Exported
from tests.support.models import HOSTILE_NAME, Chain


def _model(name):
    """Every tensor has the name, and so has every layer, which is called after its output."""
    graph = Chain((1, 4, 4, 4)).layer(layers.conv, 4).layer(layers.depthwise).softmax().graph()
    tensors = dict.fromkeys(each for node in graph.nodes for each in (*node.inputs, node.output))
    named = {
        tensor: replace(tensor, name=f"{name}{number}\\", signature_name=f"{number}{name}")
        for number, tensor in enumerate(tensors)
    }
    nodes = tuple(node.substitute(named) for node in graph.nodes)
    return to_tflite(Graph((named[graph.inputs[0]],), (named[graph.outputs[0]],), nodes))


def _unpacked_export(folder, kind, name):
    folder.mkdir()
    out = Exported(folder, "net", _model(name), "--format", kind, board="rv32imc").folder
    for pattern, archive_format in (("*.tar", "tar"), ("*.pack", "zip")):
        for archive in out.glob(pattern):
            shutil.unpack_archive(archive, out / "unpacked", archive_format)
    return {
        path.relative_to(out): path
        for path in out.rglob("*.*")
        if path.suffix not in (".tar", ".pack", ".microtune")
    }


def _without_names(path):
    """C loses its comments and strings as a compiler reads them. Any file loses its version."""
    text = re.sub(r"\b1\.\d+\.\d+\b", "", path.read_text("latin-1"))  # A digest of the contents.
    if path.suffix in (".c", ".h"):
        text = re.sub(r'(?s)"(\\.|[^"\\\n])*"|/\*.*?\*/', "", text)
    if path.name in ("tvmgen_net.h", "net_lib0.c", "metadata.json"):  # Names become identifiers.
        text = re.sub(r"\w+", "word", text, flags=re.ASCII)
    return text


@pytest.mark.slow
@pytest.mark.parametrize("kind", FORMATS)
def test_names_change_nothing_but_comments_and_strings(tmp_path, kind):
    plain = _unpacked_export(tmp_path / "plain", kind, "plain")
    hostile = _unpacked_export(tmp_path / "hostile", kind, HOSTILE_NAME)
    assert hostile.keys() == plain.keys()
    for name, path in hostile.items():
        assert _without_names(path) == _without_names(plain[name]), name

    header = next(path for path in hostile.values() if path.name == "net.h")
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(
        '#include <stdio.h>\n#include "net.h"\nint main(void) {'
        ' printf("%s|%s", NET_INPUT0_NAME, NET_INPUT0_SIGNATURE_NAME); }\n'
    )
    command(needs.tool("gcc"), *STRICT, f"-I{header.parent}", source, "-o", program)
    name = HOSTILE_NAME.replace("\n", "?")  # The importer replaces what cannot be printed.
    assert command(program, encoding="utf-8").stdout == f"{name}0\\|0{name}"
