"""The layers that architectures are written in."""

from dataclasses import dataclass

import numpy as np

from .onnx_builder import OnnxBuilder, Value, Window
from .weights import Array, Weights


@dataclass(frozen=True)
class Conv:
    """A convolution's name and geometry."""

    name: str
    inputs: int
    outputs: int
    window: Window
    groups: int = 1

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.outputs, self.inputs // self.groups, self.window.size, self.window.size)


@dataclass(frozen=True)
class Layers:
    """Layers that look up their weights by name. Those without weights are the builder's own."""

    builder: OnnxBuilder
    weights: Weights
    fold_batch_norm: bool

    def conv(self, x: Value, conv: Conv, *, bias: bool = False, gain: float = 1.0) -> Value:
        weight = self.weights.kernel(conv.name, conv.shape, gain)
        addend = self.weights.bias(conv.name, conv.outputs) if bias else None
        return self.builder.conv(conv.name, x, weight, addend, conv.window, conv.groups)

    def conv_norm(self, x: Value, conv: Conv, norm_name: str, *, gain: float = 1.0) -> Value:
        """A convolution and the batch norm after it. `gain` scales the result of seeded weights."""
        weight, norm = self.weights.normalised_kernel(conv.name, conv.shape, norm_name, gain)
        if self.fold_batch_norm:
            factor = norm.scale / np.sqrt(norm.variance + np.float32(norm.epsilon))
            folded = weight * factor.reshape(-1, 1, 1, 1)
            return self.builder.conv(conv.name, x, folded, norm.bias - norm.mean * factor, conv.window, conv.groups)
        x = self.builder.conv(conv.name, x, weight, None, conv.window, conv.groups)
        return self.builder.batch_norm(norm_name, x, norm)

    def norm(self, x: Value, name: str, channels: int) -> Value:
        return self.builder.batch_norm(name, x, self.weights.batch_norm(name, channels))

    def linear(self, x: Value, name: str, inputs: int, outputs: int) -> Value:
        weight = self.weights.kernel(name, (outputs, inputs), 1.0)
        return self.builder.linear(name, x, weight, self.weights.bias(name, outputs))

    def dense(self, x: Value, name: str, inputs: int, outputs: int, *, gain: float = 0.7) -> Value:
        weight = self.weights.kernel(name, (outputs, inputs), gain)
        return self.builder.dense(name, x, weight, self.weights.bias(name, outputs))

    def layer_norm(self, x: Value, name: str, width: int) -> Value:
        return self.builder.layer_norm(name, x, self.weights.scale(name, width), self.weights.bias(name, width), 1e-12)

    def table(self, name: str, rows: int, width: int) -> Array:
        return self.weights.kernel(name, (rows, width), 1.0)

    def upsample(self, x: Value, name: str, channels: int) -> Value:
        """Doubles the image's sides with a transposed convolution."""
        weight = self.weights.kernel(name, (channels, channels, 2, 2), 1.4)
        return self.builder.conv_transpose(name, x, weight, self.weights.bias(name, channels), 2)

    def classifier(self, x: Value, name: str, channels: int) -> Value:
        """The usual ImageNet head: the mean over the image, then one linear layer."""
        return self.linear(self.builder.flatten(self.builder.global_average_pool(x)), name, channels, 1000)
