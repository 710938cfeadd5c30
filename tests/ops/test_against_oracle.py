"""Every operator, held to TFLite Micro or else to LiteRT, on seeded random cases."""

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Tensor
from microtune.ops.registry import OPERATORS
from microtune.verify.interpreter import LITERT, MICRO
from microtune.verify.reference import reference_outputs
from tests.support.compare import assert_same
from tests.support.layers import activations, constant, dense, reshaped, side_by_side, single
from tests.support.operator_cases import CASES, types_of
from tests.support.oracle import is_held_to_litert, oracle_outputs, random_samples


def _types(kind, runtime):
    return [
        dtype for dtype in types_of(kind) if (runtime is LITERT) == is_held_to_litert(kind, dtype)
    ]


@pytest.mark.parametrize("kind", CASES)
def test_operator_equals_the_oracle(kind):
    rng = np.random.default_rng(list(kind.encode()))
    for runtime, count in ((MICRO, 8), (LITERT, 3)):
        if dtypes := _types(kind, runtime):
            graphs = [
                CASES[kind](rng, kind, dtype)
                for dtype in dtypes
                for _ in range(3 if dtype in ("int32", "int64") else count)
            ]
            graph = load_model(to_tflite(side_by_side(graphs)))
            assert runtime is LITERT or not graph.provenance.micro_flaw
            samples = random_samples(graph, 4)
            descriptions = [str(case.nodes) for case in graphs for _ in case.outputs]
            expected = oracle_outputs(graph, samples, runtime)
            assert_same(reference_outputs(graph, samples), expected, descriptions)


def test_scales_are_combined_with_the_oracles_precision():
    """Rounding a scale to float32 would move only a few of these many int16 outputs."""
    rng = np.random.default_rng(0)

    def wide(reach=None):
        return activations(rng, (20_000,), "int16", reach)

    graphs = [single(kind, (wide(),), wide(6)) for kind in ("RELU", "ABS", "QUANTIZE") * 3]
    graphs += [single(kind, (wide(), wide()), wide(9)) for kind in ("SUB", "MUL") * 3]
    graphs += [dense(rng, (200, 16), 100, dtype="int16", bias_dtype="int32") for _ in range(3)]
    graphs += [
        single("QUANTIZE", (activations(rng, (20_000,), "float32"),), wide(1.1)) for _ in range(3)
    ]
    graph = load_model(to_tflite(side_by_side(graphs)))
    samples = random_samples(graph, 2)
    assert_same(reference_outputs(graph, samples), oracle_outputs(graph, samples))


@pytest.mark.parametrize("kind", ["ADD", "SUB", "MUL", "DIV", "MAXIMUM"])
def test_plain_int32_arithmetic(kind):
    left, right, output = (Tensor("x", (6,), "int32") for _ in range(3))
    graph = load_model(to_tflite(single(kind, (left, right), output)))
    samples = [[np.array(row, "int32") for row in ([7, -7, 7, -7, 0, 9], [2, 2, -2, -1, 5, 3])]]
    assert_same(reference_outputs(graph, samples), oracle_outputs(graph, samples))


@pytest.mark.parametrize("kind", ["SIN", "COS", "FLOOR_DIV", "FLOOR_MOD"])
def test_periodic_functions_reduce_any_argument_exactly(kind):
    rng, data = np.random.default_rng(0), Tensor("x", (), "float32")
    pairs = rng.normal(size=(300, 2)) * 10.0 ** rng.integers(-12, 36, (300, 1))
    pairs[:, 0] *= rng.choice([1, 50], 300)
    pairs[:6] = (1, 0.1), (-1, 0.1), (6, -3), (0, 2), (0.3, 0.1), (-1e-20, 1e20)
    operands = [reshaped(data, ()) for _ in range(1 + kind.startswith("FLOOR"))]
    graph = load_model(to_tflite(single(kind, operands, data)))
    samples = [list(row[: len(operands)]) for row in pairs.astype("float32")]
    assert_same(reference_outputs(graph, samples), oracle_outputs(graph, samples))


def test_space_to_batch_pads_with_the_zero_point():
    data = activations(np.random.default_rng(0), (1, 3, 1), zero_point=7)
    operands = data, constant([2]), constant([[1, 0]])
    graph = load_model(single("SPACE_TO_BATCH_ND", operands, reshaped(data, (2, 2, 1))))
    ((output,),) = reference_outputs(graph, [[np.array([1, 2, 3])]])
    assert output.ravel().tolist() == [7, 2, 1, 3]


def test_every_operator_that_runs_has_cases():
    running = {
        kind for kind, op in OPERATORS.items() if (op.compute or op.expand) and not op.is_internal
    }
    assert running <= CASES.keys() & CONTRACTS.keys()
