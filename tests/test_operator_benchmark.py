"""benchmarks/operators.py keeps up with the operators, and shows a cliff where there is one."""

import pytest

from benchmarks.operator_layers import KINDS, every_layer
from benchmarks.operators import measure, rows_for
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.ops.registry import OPERATORS


def test_every_tflite_operator_that_runs_has_a_layer():
    operators = (OPERATORS[kind] for kind in CONTRACTS.keys() & OPERATORS.keys())
    running = {
        each.kind for each in operators if (each.compute or each.expand) and not each.is_view
    }
    assert {name.split()[0] for name, _, _ in every_layer(KINDS)} == running


@pytest.mark.slow
def test_software_floats_are_a_cliff_and_int8_is_not():
    cells = measure(rows_for(["FULLY_CONNECTED"]), "cortex-m0plus")
    assert cells["`FULLY_CONNECTED`, float32: MAC"].startswith("**")
    assert 0.5 < float(cells["`FULLY_CONNECTED`, int8: MAC"]) / float(cells["Ordinary: MAC"]) < 2
