"""Trees, support vector machines, linear models and their pipelines, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

import microtune
from microtune.errors import InputError, ModelError
from microtune.frontend.load import load_model
from microtune.ops.registry import OPERATORS
from microtune.verify.cases import References
from microtune.verify.reference import reference_outputs
from tests.support import needs
from tests.support.classical import model, node, runtime_outputs, trees
from tests.support.cli import command
from tests.support.compare import assert_same
from tests.support.firmware import STRICT
from tests.support.models import HOSTILE_NAME

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX")
EDGES = np.float32([0, -0.0, 1e-45, -1e-45, 1, -1, 1 + 2**-23, -1 - 2**-23, np.inf, -np.inf])
NANS = np.uint32([0x7FC0_0000, 0xFFC0_0000, 0x7F80_0001]).view(np.float32)
NAMES = ("walk", HOSTILE_NAME, "07")  # Not in alphabetical order.


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _held(nodes, x, is_exact=False, **weights):
    """All the rows are one batch."""
    x = np.float32(x)
    data = model(nodes, x.shape[1], len(x), **weights)
    graph = load_model(data)
    ours, theirs = reference_outputs(graph, [[x]]), runtime_outputs(data, [[x]])
    assert_same(ours, theirs, [tensor.name for tensor in graph.outputs])
    for mine, other in zip(ours[0], theirs[0], strict=True):
        assert mine.shape == other.shape
        assert not is_exact or np.array_equal(mine, other)
    return graph


def _regressor(name, attributes, source="x", targets=1, **more):
    return node("TreeEnsembleRegressor", source, name, n_targets=targets, **attributes, **more)


def test_every_test_at_every_edge(rng):
    """Each stump has an output of its own, so that no error can hide in a sum."""
    values = np.concatenate([EDGES, NANS])
    cases = [*itertools.product(MODES, values[: len(EDGES) + 1].tolist(), (0, 1))]
    stumps = trees(rng, "target", len(cases), 1, lambda tree: {tree: rng.random()}, [0], features=1)
    for number, (mode, threshold, missing) in enumerate(cases):
        stumps["nodes_modes"][3 * number] = f"BRANCH_{mode}"
        stumps["nodes_values"][3 * number] = threshold
        stumps["nodes_missing_value_tracks_true"][3 * number] = missing
    _held([_regressor("y", stumps, targets=len(cases))], values[:, None], is_exact=True)


def test_ensembles_add_up_as_onnx_runtime_does(rng):
    def shares(_):
        return dict(enumerate(rng.multinomial(1, [1 / 3] * 3) / 90))

    def ensemble(prefix, count, leaf, depth=3):
        return trees(rng, prefix, count, depth, leaf, EDGES, MODES)

    def random(*outputs):
        return lambda _: {output: rng.normal() for output in outputs}

    votes = ensemble("class", 90, shares, depth=2)  # They often tie.
    nodes = [
        node("TreeEnsembleClassifier", "x", "label votes", classlabels_int64s=[9, -4, 2], **votes),
        _regressor("one", ensemble("target", 5, random(0)), base_values=[0.5]),
        _regressor("middle", ensemble("target", 5, random(1, 2)), targets=4),
        _regressor("no_splits", ensemble("target", 2, random(0), depth=0)),
        _regressor("mean", ensemble("target", 3, random(0)), aggregate_function="AVERAGE"),
    ]
    _held(nodes, rng.choice(np.concatenate([EDGES, NANS]), (300, 3)), is_exact=True)


@pytest.mark.parametrize(("features", "words"), [(2**17, 2), (2**17 + 1, 3)])
def test_a_split_takes_a_third_word_only_when_two_are_full(rng, features, words):
    """64 leaves take 7 bits for each child, and NaN's side takes 1, which leaves 17."""
    tree = trees(rng, "target", 1, 6, lambda _: {0: rng.random()}, [0.0], features=features)
    tree["nodes_featureids"][0] = features - 1
    graph = _held([_regressor("y", tree)], rng.normal(size=(8, features)), is_exact=True)
    _, splits, _ = OPERATORS["TREES"].kernel(graph.nodes[0]).constants
    assert splits.shape == (63, words)


def test_the_labels_and_scores_of_trees(rng):
    def classifier(name, labels, leaf, count=3, **more):
        lists = trees(rng, "class", count, 2, leaf, [-0.5, 0, 0.5])
        outputs = f"{name}_label {name}_scores"
        return node(
            "TreeEnsembleClassifier", "x", outputs, classlabels_int64s=labels, **lists, **more
        )

    nodes = []
    for how in TRANSFORMS:
        forms = {
            "shares": ([5, 7], lambda _: {0: rng.choice([0, 0.25])}, None),  # 0.5 is a tie.
            "margin": ([5, 7], lambda _: {0: rng.choice([-0.25, 0.5])}, [0.25]),
            "both": ([5, 7], lambda _: {0: rng.normal(), 1: rng.normal()}, None),
            "boosted": ([0, 1, 2], lambda tree: {tree: rng.normal()}, [0.1, -0.2, 0.3]),
        }
        nodes += [
            classifier(f"{name}_{how}", labels, leaf, base_values=base, post_transform=how)
            for name, (labels, leaf, base) in forms.items()
        ]
    _held(nodes, rng.normal(size=(60, 3)))


def test_linear_models(rng):
    def linear(kind, outputs, count, **more):
        weights = {
            "coefficients": rng.normal(size=(count, 3)),
            "intercepts": rng.normal(size=count),
        }
        return node(kind, "x", outputs, **weights, **more)

    nodes = []
    for how, (count, labels) in itertools.product(TRANSFORMS, ((1, [5, 7]), (3, [4, 2, 8]))):
        name, more = f"{how}{count}", {"post_transform": how}
        nodes += [
            linear("LinearClassifier", f"l{name} s{name}", count, classlabels_ints=labels, **more),
            linear("LinearRegressor", f"y{name}", count, targets=count, **more),
        ]
    _held(nodes, rng.normal(size=(40, 3)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "degree"), [("LINEAR", 3), ("POLY", 3), ("POLY", 5), ("RBF", 3), ("SIGMOID", 3)]
)
def test_support_vector_machines(rng, kernel, degree):
    def machine(kind, outputs, count, rows, pairs, **more):
        return node(
            *(kind, "x", outputs),
            kernel_type=kernel,
            kernel_params=[0.3, -0.2, float(degree)],
            support_vectors=rng.normal(size=(count, 3)),
            coefficients=rng.normal(size=(rows, count)),
            rho=rng.normal(size=pairs) / 4,
            **more,
        )

    nodes = [
        machine("SVMRegressor", f"y{flag}", 6, 1, 1, n_supports=6, one_class=flag)
        for flag in (0, 1)
    ]
    forms = [(2, False, how) for how in TRANSFORMS] + [(2, True, "NONE"), (3, False, "NONE")]
    for classes, is_calibrated, how in (*forms, (5, False, "NONE"), (5, True, "NONE")):
        counts, pairs = rng.integers(1, 4, classes), classes * (classes - 1) // 2
        more = {"prob_a": -rng.random(pairs), "prob_b": rng.random(pairs)} if is_calibrated else {}
        more |= {"vectors_per_class": counts, "classlabels_ints": np.arange(classes) * 3 - 1}
        outputs = f"label{len(nodes)} scores{len(nodes)}"
        sizes = counts.sum(), classes - 1, pairs
        nodes.append(machine("SVMClassifier", outputs, *sizes, post_transform=how, **more))
    _held(nodes, rng.normal(size=(30, 3)))


def test_distances_do_not_cancel_far_from_the_origin(rng):
    far = {"support_vectors": 1e5 + rng.normal(size=(4, 3)), "coefficients": [1.0] * 4}
    settings = {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0], "rho": [0.0]}
    nodes = [node("SVMRegressor", "x", "y", n_supports=4, **far, **settings)]
    _held(nodes, 1e5 + rng.normal(size=(8, 3)))


def test_the_steps_of_a_pipeline():
    keys = {"keys_floats": [2.0, -3.0, 0.0, 2.0, float(np.float32(2 + 2**-22))]}
    nodes = [
        node(
            "Imputer", "x", "filled", imputed_value_floats=[4.0, 5, 6], replaced_value_float=np.nan
        ),
        node("Imputer", "filled", "no_zeros", imputed_value_floats=[9.0], replaced_value_float=0.0),
        node("Scaler", "filled", "scaled", offset=[1.0, 2, 3], scale=[0.1, -2, 3]),
        *(node("Normalizer", "filled", norm, norm=norm) for norm in ("MAX", "L1", "L2")),
        node("Binarizer", "filled", "binary", threshold=2.0),
        node("ArrayFeatureExtractor", "filled columns", "chosen"),
        node("FeatureVectorizer", "chosen scaled", "joined", inputdimensions=[2, 3]),
        node("OneHotEncoder", "x", "one_hot", cats_int64s=[2, 0, -3]),
        node(
            "LabelEncoder", "x", "reals", **keys, values_floats=[1.0, 2, 3, 4, 5], default_float=7.0
        ),
        node("LabelEncoder", "x", "wide", **keys, values_int64s=[2**40 + 1, 2, 3, 4, 5]),
    ]
    rows = [[0, 0, 0], [-3, -1, -2], [2, np.nan, -0.0], [2 + 2**-22, -7, 2.5], [0, -1, 1e-45]]
    _held(nodes, rows, columns=[[2], [0]])


def test_an_isolation_forest_becomes_one_ensemble(rng):
    nodes, ids = [], itertools.count()
    for n in range(4):
        tree = trees(rng, "target", 1, 2, lambda _: {0: next(ids) % 4}, [-0.5, 0, 0.5], features=2)
        sizes = {"keys_int64s": [3, 0, 1], "values_floats": rng.random(3) + 1, "default_float": 9.0}
        nodes += [
            node("Gather", f"x columns{n % 2}", f"x{n}", "", axis=1),
            _regressor(f"leaf{n}", tree, f"x{n}"),
            node("Cast", f"leaf{n}", f"id{n}", "", to=7),
            node("LabelEncoder", f"id{n}", f"size{n}", **sizes),
            node("Log", f"size{n}", f"log{n}", ""),
            node("Div", f"log{n} size{n}", f"length{n}", ""),
        ]
    nodes += [
        node("Sum", "length0 length1 length2 length3", "total", ""),
        node("Less", "total limit", "is_outlier", ""),
        node("Cast", "is_outlier", "flag", "", to=7),
        node("Mul", "flag factor", "product", ""),
        node("Add", "product one", "label", ""),
        node("Neg", "total", "score", ""),
    ]
    weights = {"columns0": [2, 0], "columns1": [1, 2], "factor": [-2], "one": [1]}
    graph = _held(nodes, rng.normal(size=(50, 3)), limit=np.float32([1]), **weights)
    assert [len(n.options["trees"]) for n in graph.nodes if n.kind == "TREES"] == [4]
    assert graph.outputs[0].classes == (-1, 1)


def _picker(labels):
    """It is exported as by default, and its class is that of the largest feature."""
    kind = "strings" if isinstance(labels[0], str) else "ints"
    identity = {"coefficients": np.eye(3), "intercepts": np.zeros(3), f"classlabels_{kind}": labels}
    zipped = {f"classlabels_{kind.replace('ints', 'int64s')}": labels}
    nodes = [
        node("LinearClassifier", "x", "best scores", **identity),
        node("Cast", "best", "label", "", to=8 if kind == "strings" else 7),
        node("ZipMap", "scores", "probabilities", **zipped),
    ]
    return model(nodes, 3)


def test_strings_become_indices_and_maps_become_arrays(rng):
    network = [
        node("ArgMax", "x", "best", "", axis=1),
        node("ArrayFeatureExtractor", "names best", "name"),
        node("Reshape", "name flat", "label", ""),
        node("ZipMap", "x", "probabilities", classlabels_strings=NAMES),
    ]
    samples = [[row[None]] for row in np.eye(3, dtype="float32")]
    encoder = node("LabelEncoder", "best", "name", keys_int64s=[0, 1, 2], values_strings=NAMES)
    for data in (
        _picker(NAMES),
        model(network, 3, names=np.array(NAMES, object), flat=[-1]),
        model([network[0], encoder, *network[2:]], 3, flat=[-1]),
    ):
        graph = load_model(data)
        assert graph.outputs[0].classes == NAMES
        assert_same(reference_outputs(graph, samples), runtime_outputs(data, samples, NAMES))
        assert References(graph).held_to == "ONNX Runtime"
    assert load_model(_picker(NAMES)).digest != load_model(_picker(NAMES[::-1])).digest


def test_class_names_stay_text_in_c(tmp_path):
    microtune.export(_picker(NAMES), "host", tmp_path / "net", name="net", verify=False)
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "net/net.h"\n'
        "static const char *const names[NET_OUTPUT0_CLASS_COUNT] = NET_OUTPUT0_CLASS_NAMES;\n"
        'int main(void) { printf("%s|%s|%s", names[0], names[1], names[2]); }\n'
    )
    command(needs.tool("gcc"), *STRICT, "main.c", "-o", "main", cwd=tmp_path)
    assert command(tmp_path / "main", encoding="utf-8").stdout == "|".join(NAMES)


@pytest.mark.slow
@pytest.mark.parametrize(("labels", "output"), [*itertools.product([NAMES, (3, -1, 1)], (0, 1))])
def test_evaluate_knows_the_classes(tmp_path, labels, output):
    np.save(tmp_path / "x.npy", np.eye(3, dtype="float32")[[0, 1, 2, 2]])
    np.save(tmp_path / "y.npy", np.array(labels)[[0, 1, 2, 0]])
    found = microtune.evaluate(
        _picker(labels), tmp_path / "x.npy", tmp_path / "y.npy", output=output
    )
    assert found.classes == [*map(str, labels)]
    assert (found.confusion, found.notes) == ([[1, 0, 1], [0, 1, 0], [0, 0, 1]], [])


def test_evaluate_refuses_a_label_that_the_model_lacks(tmp_path):
    np.save(tmp_path / "x.npy", np.eye(3, dtype="float32"))
    np.save(tmp_path / "y.npy", [0, 1, 2])
    with pytest.raises(InputError, match="label '0', and the model does not"):
        microtune.evaluate(_picker((1, 2, 3)), tmp_path / "x.npy", tmp_path / "y.npy")


@pytest.mark.slow
def test_trees_on_a_core_without_an_fpu(rng, tmp_path):
    lists = trees(rng, "class", 9, 4, lambda tree: {tree % 3: rng.normal()}, EDGES, MODES)
    nodes = [node("TreeEnsembleClassifier", "x", "l s", classlabels_strings=NAMES, **lists)]
    np.save(tmp_path / "x.npy", rng.choice(np.concatenate([EDGES, NANS[:2]]), (20, 3)))
    device = microtune.Device("nucleo_g0b1re", hardware=False)
    found = microtune.profile(model(nodes, 3), device, inputs=tmp_path / "x.npy")
    assert found.verification.held_to == "ONNX Runtime"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "form a loop"),
        ({"nodes_falsenodeids": [7, 0, 0]}, "child is not in its tree"),
        ({"nodes_featureids": [3, 0, 0]}, "feature that its input lacks"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature that its input lacks"),
        ({"nodes_nodeids": [0, 1, 1]}, "the same id"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"nodes_modes": ["BRANCH_MEMBER", "LEAF", "LEAF"]}, "cannot be 'BRANCH_MEMBER'"),
        ({"class_ids": [0, 3]}, "an output that it lacks"),
        ({"class_weights": [-1.0, 1.0]}, "give a class no weight"),
        ({"base_values": [1.0]}, "`base_values` do not fit"),
        ({"post_transform": "PROBIT"}, "`post_transform` cannot be 'PROBIT'"),
        ({"classlabels_int64s": [0, 1], "class_ids": [1, 1]}, "with two classes"),
    ],
)
def test_a_tree_is_refused_by_name(rng, change, reason):
    lists = trees(rng, "class", 1, 1, lambda _: {0: 1}, [0]) | {"classlabels_int64s": [0, 1, 2]}
    with pytest.raises(ModelError, match=f"TreeEnsembleClassifier .*{reason}"):
        load_model(model([node("TreeEnsembleClassifier", "x", "l s", **lists | change)], 3))


def test_strings_cannot_become_numbers():
    nodes = [
        node("ArgMax", "x", "best", "", axis=1),
        node("ArrayFeatureExtractor", "names best", "name"),
        node("Cast", "name", "number", "", to=7),
    ]
    with pytest.raises(ModelError, match=r"Cast \(operator 2\): it cannot take strings"):
        load_model(model(nodes, 2, names=np.array(["5", "7"], object)))
