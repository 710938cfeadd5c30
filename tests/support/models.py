"""Small whole networks."""

import dataclasses

import numpy as np

from microtune.frontend.tflite.writer import to_tflite
from microtune.model.graph import Graph, Node, Quantization, Tensor
from tests.support import layers
from tests.support.operator_cases import fixed

HOSTILE_NAME = "*/ --> ]]> </script></svg><b>\"é\\' ${x} ??/\n#error [red] %s &amp;"


class Chain:
    """Adds layers from `layers`, each reading the one before."""

    def __init__(self, shape, dtype="int8", seed=0, name="input"):
        self.rng, self.dtype = np.random.default_rng(seed), dtype
        self.input = self.last = layers.activations(self.rng, shape, dtype, 4, name=name)
        self.nodes = []

    def add(self, kind, operands, output, **options):
        self.nodes.append(Node(kind, tuple(operands), (output,), options, (len(self.nodes),)))
        self.last = output
        return self

    def layer(self, make, *arguments, edit=None, **options):
        """`edit` may change the weights and the bias in place."""
        (node,) = make(self.rng, self.last.shape, *arguments, dtype=self.dtype, **options).nodes
        _, filters, bias = node.inputs
        if self.dtype != "float32":
            scales = tuple(np.multiply(filters.quantization.scales, self.last.scale))
            bias = dataclasses.replace(bias, quantization=Quantization(scales, (0,) * len(scales)))
        if edit:
            edit(filters.data, bias.data)
        return self.add(node.kind, (self.last, filters, bias), node.output, **node.options)

    def unary(self, kind, **options):
        return self.add(
            kind, [self.last], layers.activations(self.rng, self.last.shape, self.dtype), **options
        )

    def residual(self, other):
        return self.add(
            "ADD", [self.last, other], layers.activations(self.rng, other.shape, self.dtype, 8)
        )

    def by_channel(self, kind, values, is_first=False):
        """int8 arithmetic with a real constant for each channel."""
        stored = np.rint(64 * np.array(values))
        operands = [self.last, layers.constant(stored, "int8", layers.quantization(1 / 64))]
        output = layers.activations(self.rng, self.last.shape, reach=160 * self.last.scale)
        options = {"pot_scale_int16": False} if kind != "MUL" else {}
        return self.add(kind, operands[:: -1 if is_first else 1], output, **options)

    def pool(self, kind, kernel):
        (node,) = layers.pool(self.rng, kind, self.last.shape, kernel, dtype=self.dtype).nodes
        return self.add(
            kind, [self.last], layers.reshaped(self.last, node.output.shape), **node.options
        )

    def reshape(self, *shape):
        return self.add(
            "RESHAPE", [self.last, layers.constant(shape)], layers.reshaped(self.last, shape)
        )

    def softmax(self):
        return self.add(
            "SOFTMAX", [self.last], fixed(self.last.shape, self.dtype, 2**-8, -128), beta=1.0
        )

    def graph(self):
        return Graph((self.input,), (self.last,), tuple(self.nodes))

    def tflite(self):
        return to_tflite(self.graph())


def small_network(dtype="int8", seed=0, channels=8, name="input"):
    """A little of everything that is tuned, as a .tflite file."""
    chain = Chain((1, 10, 12, 3), dtype, seed, name).layer(layers.conv, channels, activation="RELU")
    skipped = chain.last
    chain.layer(layers.depthwise).layer(layers.conv, channels, kernel=1).residual(skipped)
    chain.pool("AVERAGE_POOL_2D", 5).reshape(1, 4 * channels)
    return chain.layer(layers.dense, 5).softmax().tflite()


def one_layer(seed=0, channels=8):
    return Chain((1, 6, 6, 4), seed=seed).layer(layers.conv, channels).tflite()


def difference():
    """gyro - accel, and gyro again. The signature's order is not the alphabet's, as in Keras."""
    gyro, accel, result = (
        Tensor(name, (1, 3), "float32", signature_name=signature)
        for name, signature in (("in:0", "gyro"), ("in:1", "accel"), ("call:0", "difference"))
    )
    node = Node("SUB", (gyro, accel), (result,))
    graph = Graph((gyro, accel), (result, gyro), (node,), output_names=("difference", "echo"))
    return to_tflite(graph)


def every_family():
    """Layers for each family of the first release. A frozen log fits these: never change them."""
    chain = Chain((1, 10, 12, 16), seed=1).layer(layers.conv, 16, activation="RELU")
    skipped = chain.last
    chain.layer(layers.depthwise).layer(layers.conv, 16, kernel=1).residual(skipped)
    chain.pool("MAX_POOL_2D", 2).layer(layers.depthwise, padding="VALID", activation="RELU6")
    chain.pool("AVERAGE_POOL_2D", (3, 4)).reshape(1, 16).layer(layers.dense, 6)
    real = Chain((1, 6, 8, 3), "float32", seed=2).layer(layers.conv, 8, activation="RELU")
    real.layer(layers.depthwise, stride=2).pool("AVERAGE_POOL_2D", 2)
    wide = Chain((1, 1, 24, 6), "int16", seed=3).layer(layers.conv, 10, kernel=(1, 5), dilation=2)
    return to_tflite(layers.side_by_side(each.graph() for each in (chain, real, wide)))


def wide_in_the_middle():
    """Its middle tensors are far larger than its ends, so a chain saves most of its RAM."""
    chain = Chain((1, 16, 8, 4)).layer(layers.conv, 32, kernel=1, activation="RELU")
    return chain.layer(layers.depthwise).layer(layers.conv, 4, kernel=1).tflite()


def one_convolution(seed=0):
    """Its input and its output are 64 bytes each."""
    return to_tflite(Chain((1, 4, 4, 4), seed=seed).layer(layers.conv, 4).graph())
