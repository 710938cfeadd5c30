"""What the header says of each tensor."""

import numpy as np
import pytest

from microtune.model.quantization import round_half_away
from tests.support import needs
from tests.support.cli import command
from tests.support.firmware import STRICT, Exported
from tests.support.models import HOSTILE_NAME, Chain, difference


def _printed(library, body):
    source, program = library.folder / "main.c", library.folder / "main"
    source.write_text(f'#include <stdio.h>\n#include "net.h"\nint main(void) {{ {body} }}\n')
    command(needs.tool("gcc"), *STRICT, "-pedantic", "-Wconversion", source, "-o", program)
    return command(program, encoding="utf-8").stdout


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quantising_rounds_and_saturates_as_tflite_does(tmp_path, dtype):
    model = Chain((2, 3), dtype, name=HOSTILE_NAME).reshape(6).tflite()
    library = Exported(tmp_path, "net", model, board="host")
    tensor, limits = library.graph.inputs[0], np.iinfo(dtype)
    scale = np.float32(tensor.scale)
    reals = np.float32([*np.arange(-300, 300, 0.25), -4e4, 4e4, -1e30, 1e30]) * scale
    lines = _printed(
        library,
        f"const float reals[] = {{{','.join(float(real).hex() for real in reals)}}};"
        f"for (int i = 0; i < {len(reals)}; i++) {{ {dtype}_t q = net_quantize_input0(reals[i]);"
        ' printf("%d %.9g\\n", q, net_dequantize_output0(q)); }'
        'printf("%d %d %d %d %s", net_quantize_input0(__builtin_nanf("")), NET_INPUT0_RANK,'
        " NET_INPUT0_DIM0, NET_INPUT0_DIM1, NET_INPUT0_NAME);",
    ).split("\n", len(reals))
    stored, back = np.loadtxt(lines[:-1], "float32").T
    steps = [round_half_away(float(step)) + tensor.zero_point for step in reals / scale]
    assert stored.tolist() == [min(max(step, limits.min), limits.max) for step in steps]
    assert back.tolist() == (scale * (stored - np.float32(tensor.zero_point))).tolist()
    assert lines[-1] == f"{tensor.zero_point} 2 2 3 {tensor.name}" and "é" in tensor.name


def test_each_place_has_its_own_signature_name(tmp_path):
    library = Exported(tmp_path, "net", difference(), board="host")
    names = ' " " '.join(
        f"NET_{place}_SIGNATURE_NAME" for place in ("INPUT0", "INPUT1", "OUTPUT0", "OUTPUT1")
    )
    printed = _printed(
        library, f'printf({names} " %g", net_dequantize_output0(net_quantize_input0(1.5f)));'
    )
    assert printed == "gyro accel difference echo 1.5"
