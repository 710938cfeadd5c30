"""microTVM's Model Library Format, version 7, with its AOT C interface."""

import io
import json
import re
import tarfile
from collections.abc import Sequence
from typing import Any

from microtune.c_text import render
from microtune.model.graph import Tensor
from microtune.program.library import Library

_KEYWORDS = frozenset(
    [
        "auto",
        "bool",
        "break",
        "case",
        "char",
        "class",
        "const",
        "continue",
        "default",
        "delete",
        "do",
        "double",
        "else",
        "enum",
        "extern",
        "float",
        "for",
        "goto",
        "if",
        "inline",
        "int",
        "long",
        "new",
        "register",
        "restrict",
        "return",
        "short",
        "signed",
        "sizeof",
        "static",
        "struct",
        "switch",
        "template",
        "this",
        "typedef",
        "union",
        "unsigned",
        "void",
        "volatile",
        "while",
    ]
)
# The parameter file of a model whose weights are all in its code: a magic number and three zeros.
_NO_PARAMETERS = (0xF7E58D4F05049CB7).to_bytes(8, "little") + bytes(24)


def mlf_archive(library: Library, sources: dict[str, str], others: dict[str, str]) -> bytes:
    """microTVM's projects compile `src/*.c` alone, so assembly is wrapped in C."""
    name, graph = library.name, library.graph
    inputs, outputs = _members(graph.inputs), _members(graph.outputs)
    values = {"name": name, "library": library, "inputs": inputs, "outputs": outputs}
    code = [
        sources[f"{name}_weights.c"]
        + sources[f"{name}.c"]
        + render(__package__, "tvmgen.c", **values)
    ]
    code += [sources[f"{name}_kernels.c"], sources[f"{name}_self_test.c"]]
    code += [_as_c(text) for file, text in sources.items() if file.endswith(".S")]
    headers = {file: text for file, text in sources.items() if file.endswith(".h")}
    headers[f"tvmgen_{name}.h"] = render(__package__, "tvmgen.h", **values)

    files = {
        "metadata.json": json.dumps(_metadata(library, inputs, outputs), indent=2) + "\n",
        **others,
    }
    files |= {f"codegen/host/src/{name}_lib{number}.c": text for number, text in enumerate(code)}
    files |= {f"codegen/host/include/{file}": text for file, text in headers.items()}
    contents = {file: text.encode() for file, text in files.items()} | {
        f"parameters/{name}.params": _NO_PARAMETERS
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for file, data in contents.items():
            member = tarfile.TarInfo(f"./{file}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()


def _members(tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    members: dict[str, Tensor] = {}
    for tensor in tensors:
        name = re.sub(r"[^A-Za-z0-9_]", "_", tensor.name)
        name = f"_{name}" if name[:1].isdigit() else name
        while name in _KEYWORDS or name.upper() in map(str.upper, members):
            name += "_"
        members[name] = tensor
    return members


def _as_c(assembly: str) -> str:
    head, include, body = re.split(r"(?m)^(#include .*\n)", assembly)
    body = body.partition("#ifdef __clang__")[0]  # The compiler marks the stack itself.
    lines = (".pushsection .text", *filter(None, map(str.strip, body.splitlines())), ".popsection")
    quoted = "".join("    " + json.dumps(line + "\n") + "\n" for line in lines)
    return f"{head}{include}\n__asm__(\n{quoted});\n"


def _metadata(
    library: Library, inputs: dict[str, Tensor], outputs: dict[str, Tensor]
) -> dict[str, Any]:
    def sizes(members: dict[str, Tensor]) -> dict[str, Any]:
        return {
            name: {"dtype": tensor.dtype, "size": tensor.nbytes} for name, tensor in members.items()
        }

    main = {
        "device": 1,
        "workspace_size_bytes": library.static_ram_bytes,
        "constants_size_bytes": library.constant_bytes,
        "io_size_bytes": sum(tensor.nbytes for tensor in (*inputs.values(), *outputs.values())),
        "inputs": sizes(inputs),
        "outputs": sizes(outputs),
    }
    module = {
        "model_name": library.name,
        "export_datetime": "1970-01-01 00:00:00Z",  # So that an export repeats byte for byte.
        "target": [f"c -keys=cpu -mcpu={library.target.name.removesuffix('f')}"],
        "executors": ["aot"],
        "style": "full-model",
        "memory": {"functions": {"main": [main], "operator_functions": []}},
    }
    return {"version": 7, "modules": {library.name: module}}
