"""Small models in the domain ai.onnx.ml, and what ONNX Runtime makes of them."""

from collections import defaultdict

import numpy as np

from tests.support import needs


def node(kind, inputs, outputs, domain="ai.onnx.ml", **attributes):
    """An attribute that is an array of floats becomes a list, and one that is None is left out."""
    plain = {
        k: v.ravel().tolist() if isinstance(v, np.ndarray) else v for k, v in attributes.items()
    }
    helper = needs.package("onnx").helper
    return helper.make_node(kind, inputs.split(), outputs.split(), domain=domain, **plain)


def model(nodes, features, rows=None, **weights):
    """Its input is `x`, and its outputs are whatever no node reads."""
    onnx = needs.package("onnx")
    read = {name for each in nodes for name in each.input}
    outputs = [onnx.ValueInfoProto(name=n) for each in nodes for n in each.output if n not in read]
    constants = [onnx.numpy_helper.from_array(np.asarray(v), k) for k, v in weights.items()]
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [rows, features])
    opsets = [onnx.helper.make_opsetid(*each) for each in (("", 17), ("ai.onnx.ml", 3))]
    graph = onnx.helper.make_graph(nodes, "classical", [x], outputs, constants)
    return onnx.helper.make_model(graph, ir_version=9, opset_imports=opsets).SerializeToString()


def trees(rng, prefix, count, depth, leaf, thresholds, modes=("LEQ",), features=3):
    """The attributes of full trees. `leaf(tree)` gives a leaf's weights, by output."""
    lists, splits = defaultdict(list), 2**depth - 1
    for tree in range(count):
        for number in range(2 * splits + 1):
            is_leaf = number >= splits
            for name, value in {
                "treeids": tree,
                "nodeids": number,
                "modes": "LEAF" if is_leaf else f"BRANCH_{rng.choice(modes)}",
                "featureids": int(rng.integers(features)),
                "values": float(rng.choice(thresholds)),
                "truenodeids": 0 if is_leaf else 2 * number + 1,
                "falsenodeids": 0 if is_leaf else 2 * number + 2,
                "missing_value_tracks_true": int(rng.integers(2)),
            }.items():
                lists[f"nodes_{name}"].append(value)
            for output, weight in leaf(tree).items() if is_leaf else ():
                values = tree, number, output, float(weight)
                for name, value in zip(
                    ("treeids", "nodeids", "ids", "weights"), values, strict=True
                ):
                    lists[f"{prefix}_{name}"].append(value)
    return dict(lists)


def runtime_outputs(data, samples, classes=()):
    """For the file as it is. Its maps become arrays, and its strings indices into `classes`."""
    onnxruntime = needs.package("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(data, options)

    def plain(value):
        if isinstance(value, list):
            return np.float32([[row[name] for name in classes] for row in value])
        return np.array([*map(classes.index, value)]) if value.dtype == object else value

    return [[*map(plain, session.run(None, {"x": x}))] for (x,) in samples]
