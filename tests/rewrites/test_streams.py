"""Windows that are kept in state give what the model's own copies give."""

from dataclasses import replace

import numpy as np
import pytest

from microtune.frontend.load import load_model
from microtune.model.graph import Graph, Node
from microtune.rewrites.pipeline import rewrite
from microtune.verify.reference import reference_outputs
from tests.support import layers
from tests.support.compare import assert_same
from tests.support.oracle import random_samples


class Stream:
    """Six old rows of eight channels, and two new ones."""

    def __init__(self, dtype, first_kept=2):
        rng = np.random.default_rng(0)
        self.new, self.nodes = layers.activations(rng, (1, 2, 8), dtype), []
        state = replace(layers.frozen(rng, layers.reshaped(self.new, (1, 6, 8))), is_state=True)
        (old,) = self.add("READ_VARIABLE", (state,), (1, 6, 8))
        (self.window,) = self.add("CONCATENATION", (old, self.new), (1, 8, 8), axis=1)
        self.nodes.append(
            Node("ASSIGN_VARIABLE", (self.rows(self.window, first_kept, 6),), (state,))
        )

    def add(self, kind, operands, *shapes, **options):
        outputs = tuple(layers.reshaped(self.new, shape) for shape in shapes)
        self.nodes.append(Node(kind, operands, outputs, options))
        return outputs

    def rows(self, tensor, first, count):
        shape = 1, count, tensor.shape[2]
        bounds = layers.constant([0, first, 0]), layers.constant(shape)
        return self.add("SLICE", (tensor, *bounds), shape)[0]

    def states_after_rewriting(self, *read):
        outputs = [self.add("MAXIMUM", (tensor, tensor), tensor.shape)[0] for tensor in read]
        graph = load_model(Graph((self.new,), tuple(outputs), tuple(self.nodes)))
        rewritten, samples = rewrite(graph), random_samples(graph, 6)
        assert_same(reference_outputs(rewritten, samples), reference_outputs(graph, samples))
        writers = (node for node in rewritten.nodes if node.output.is_state)
        return [node.outputs[-1].shape for node in writers]  # Of a ring, its view.


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_only_the_parts_that_are_read_are_kept(dtype):
    stream = Stream(dtype)
    operands = stream.window, layers.constant([3, 5]), layers.constant(2)
    few, many = stream.add("SPLIT_V", operands, (1, 8, 3), (1, 8, 5), num_splits=2)
    (flat,) = stream.add("RESHAPE", (many, layers.constant([1, 40])), (1, 40))
    assert stream.states_after_rewriting(stream.rows(few, 5, 3), flat) == [(1, 3, 3), (1, 40)]


@pytest.mark.parametrize(("first", "count"), [(1, 3), (7, 1)])
def test_a_window_stays_whole_for_any_other_slice(first, count):
    stream = Stream("int8")
    assert stream.states_after_rewriting(stream.rows(stream.window, first, count)) == [(1, 8, 8)]


def test_state_that_is_not_the_last_rows_is_left_alone():
    stream = Stream("int8", first_kept=1)
    assert stream.states_after_rewriting(stream.window) == [(1, 6, 8)]
