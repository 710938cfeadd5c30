import random

from microtune.model.graph import Graph, Node, Tensor
from microtune.program.memory import Lifetimes
from microtune.rewrites import order
from microtune.rewrites.order import leanest_order


def node(inputs, size):
    return Node("CONCATENATION", tuple(inputs), (Tensor("", (size,), "int8"),))


def peak(graph):
    lifetimes = Lifetimes(graph)
    return max(lifetimes.footprint(each).live_bytes for each in graph.nodes)


def unrolled(steps):
    """Every step's input is made first, as the readers unroll a recurrent layer."""
    source = Tensor("x", (8,), "int8")
    nodes = [node([source], 64) for _ in range(steps)]
    state = source
    for step in range(steps):
        nodes.append(node([state, nodes[step].output], 128))
        state = nodes[-1].output
    return Graph((source,), (state,), tuple(nodes))


def test_each_step_gets_its_input_only_when_it_needs_it():
    assert peak(leanest_order(unrolled(100))) == 128 + 64 + 128


def test_the_work_for_each_node_is_bounded(monkeypatch):
    after, calls = order._Search.after, []
    monkeypatch.setattr(order._Search, "after", lambda *given: calls.append(0) or after(*given))
    leanest_order(graph := unrolled(100))
    assert len(calls) <= 100 * len(graph.nodes)


def test_any_new_order_is_sound_and_no_larger():
    rng = random.Random(0)
    for _ in range(30):
        tensors, nodes = [Tensor("x", (8,), "int8")], []
        for _ in range(rng.randrange(2, 25)):
            nodes.append(
                node(rng.choices(tensors, k=rng.randrange(1, 3)), 8 * rng.randrange(1, 40))
            )
            tensors.append(nodes[-1].output)
        graph = Graph(tuple(tensors[:1]), tuple(rng.sample(tensors[1:], 2)), tuple(nodes)).pruned()
        ordered, made = leanest_order(graph), set(graph.inputs)
        for each in ordered.nodes:
            assert made.issuperset(each.inputs)
            made.add(each.output)
        assert set(ordered.nodes) == set(graph.nodes) and peak(ordered) <= peak(graph)
