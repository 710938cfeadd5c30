"""What a refusal says about a limit is true."""

import dataclasses

import numpy as np
import pytest

import microtune
from microtune.errors import DoesNotFitError
from microtune.model.graph import Node
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner, untuned_build
from tests.support import layers
from tests.support.devices import NUCLEO
from tests.support.models import Chain, small_network
from tests.support.operator_cases import fixed


def planner_for(model):
    return Planner(microtune.load_model(model), microtune.load_board(NUCLEO), "model")


def widening_network():
    """Each output may overlap its input, which leaves the packer a staircase to fit."""
    chain = Chain((1, 16, 16, 3)).layer(layers.conv, 8, stride=2)
    for channels in (16, 32):
        chain.layer(layers.depthwise).layer(layers.conv, channels, kernel=1)
    return chain.layer(layers.depthwise, stride=2).layer(layers.conv, 8).tflite()


def dilated_network():
    """Its fast kernels copy the whole window, which is far more than its tensors."""
    chain = Chain((1, 1, 64, 8)).layer(layers.conv, 16, kernel=1)
    chain.layer(layers.conv, 16, kernel=(1, 3), dilation=(1, 512))
    return chain.layer(layers.conv, 2, kernel=1).tflite()


@pytest.mark.parametrize("kind", ["ram", pytest.param("flash", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "make", [small_network, dilated_network, pytest.param(widening_network, marks=pytest.mark.slow)]
)
def test_the_smallest_limit_that_is_named_is_the_smallest_that_works(make, kind):
    planner = planner_for(make())
    with pytest.raises(DoesNotFitError) as refusal:
        planner.plan(Limits(**{f"max_{kind}": 64}))
    least = getattr(refusal.value, f"{kind}_bytes")
    assert f"needs {least:,} bytes" in str(refusal.value)
    for limit in (least, least + 40, round(1.2 * least)):
        library = planner.plan(Limits(**{f"max_{kind}": limit})).first_guess.library
        assert getattr(library, f"{kind}_bytes") <= limit
    for share in (0.98, 0.9):
        with pytest.raises(DoesNotFitError):
            planner.plan(Limits(**{f"max_{kind}": int(share * least)}))


@pytest.mark.slow
def test_whatever_fits_untuned_fits():
    graph, board = microtune.load_model(dilated_network()), microtune.load_board(NUCLEO)
    plain = untuned_build(graph, board, Limits(), "model").library
    limits = Limits(plain.ram_bytes, plain.flash_bytes)
    library = Planner(graph, board, "model").plan(limits).first_guess.library
    assert library.ram_bytes <= limits.max_ram and library.flash_bytes <= limits.max_flash


def test_a_refusal_names_the_layer_at_the_peak():
    chain = Chain((1, 8)).layer(layers.dense, 8).layer(layers.dense, 4000).layer(layers.dense, 2)
    with pytest.raises(DoesNotFitError, match="peaks at operator 1 FULLY_CONNECTED, 1x8 -> 1x4000"):
        planner_for(chain.tflite()).plan(Limits(max_ram=2000))


def unrolled(steps):
    """One dense layer many times over, each time with other scales."""
    chain = Chain((1, 64)).layer(layers.dense, 64)
    for _ in range(steps - 1):
        weights = dataclasses.replace(chain.nodes[0].inputs[1])
        chain.add("FULLY_CONNECTED", (chain.last, weights), layers.activations(chain.rng, (1, 64)))
    return chain.tflite()


def test_weights_that_layers_share_are_stored_once():
    library = planner_for(unrolled(12)).plan(Limits()).first_guess.library
    parts = [part for call in library.plan.calls for part in call.parts]
    constants = {values.tobytes() for part in parts for values in part.kernel.constants}
    assert np.sum([len(data) >= 64 * 64 for data in constants]) == 1
    device = microtune.Device(NUCLEO, hardware=False)
    assert microtune.profile(unrolled(12), device).flash_bytes < 3 * 64 * 64


def unrolled_lstm(steps, units=32):
    """As Keras unrolls one: each step has the same weights, and scales of its own."""
    chain = Chain((1, units))
    cell, rng = chain.last, chain.rng
    weights = layers.dense(rng, (1, units), 4 * units, False).nodes[0].inputs[1]

    def apply(kind, *operands, output=None, shape=(1, units)):
        return chain.add(kind, operands, output or layers.activations(rng, shape)).last

    def squashed(kind, tensor):
        scaling = (2**-8, -128) if kind == "LOGISTIC" else (2**-7, 0)
        return apply(kind, tensor, output=fixed((1, units), "int8", *scaling))

    for _ in range(steps):
        gates = apply("FULLY_CONNECTED", chain.last, weights, shape=(1, 4 * units))
        parts = tuple(layers.reshaped(gates, (1, units)) for _ in range(4))
        chain.nodes.append(Node("SPLIT", (layers.constant(1), gates), parts, {"num_splits": 4}))
        admit, forget, emit = (squashed("LOGISTIC", part) for part in parts[:3])
        update = apply("MUL", admit, squashed("TANH", parts[3]))
        cell = apply("ADD", apply("MUL", forget, cell), update)
        apply("MUL", emit, squashed("TANH", cell))
    return chain.tflite()


def test_steps_that_differ_only_in_their_scales_share_their_code():
    planner, steps = planner_for(unrolled_lstm(16)), 16
    library = planner.plan(Limits()).first_guess.library
    for kind in ("ADD", "MUL", "LOOKUP"):
        kernels = {text.split("(")[0] for text in library.statements if kind.lower() in text}
        assert 1 <= len(kernels) <= steps // 4, kind
    # The planner knows it too, so a limit that this build meets costs no speed.
    limited = planner.plan(Limits(max_flash=round(1.05 * library.flash_bytes))).first_guess
    assert limited.cost <= planner.plan(Limits()).first_guess.cost
