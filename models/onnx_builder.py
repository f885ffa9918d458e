"""Builds a network as an ONNX graph, spelled as the usual exporters spell it."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from . import onnx_proto as proto
from .inputs import AnyArray, Input
from .weights import Array, BatchNorm

# The name of a tensor in the graph.
Value = str


@dataclass(frozen=True)
class Window:
    """A square convolution or pooling window."""

    size: int
    stride: int = 1
    pad: int = 0


@dataclass(frozen=True)
class Dialect:
    """The habits of one exporter."""

    opset: int
    ir_version: int
    batch: str | int = "batch"
    fold_batch_norm: bool = False
    weights_are_inputs: bool = False
    flatten_by_reshape: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    shape: tuple[int, ...]
    """For one sample. An extent that the first input leaves open is open here too."""


def _geometry(window: Window) -> dict[str, proto.Attribute]:
    return {"kernel_shape": [window.size] * 2, "pads": [window.pad] * 4, "strides": [window.stride] * 2}


class OnnxBuilder:
    """Collects nodes and weights. Each operation adds some, and gives its result."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._nodes: list[tuple[str, str, list[str], Mapping[str, proto.Attribute]]] = []
        self._weights: dict[str, AnyArray] = {}
        self._counts: Counter[str] = Counter()

    def _node(self, op: str, inputs: list[Value], name: str = "", /, **attributes: proto.Attribute) -> Value:
        self._counts[op] += 1
        name = name or f"{op.lower()}_{self._counts[op]}"
        self._nodes.append((op, name, inputs, attributes))
        return f"{name}_output"

    def _parameters(self, layer: str, **arrays: AnyArray | None) -> list[Value]:
        named = {f"{layer}.{part}": array for part, array in arrays.items() if array is not None}
        for key, array in named.items():
            self._weights[key] = array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
        return list(named)

    def _number(self, value: float) -> Value:
        return self._node("Constant", [], value=np.array(value, np.float32))

    def _indices(self, values: int | Sequence[int]) -> Value:
        return self._node("Constant", [], value=np.array(values, np.int64))

    def _extent(self, x: Value, axis: int) -> Value:
        """As a vector of one element."""
        return self._node("Gather", [self._node("Shape", [x]), self._indices([axis])], axis=0)

    def conv(self, name: str, x: Value, weight: Array, bias: Array | None, window: Window, groups: int) -> Value:
        inputs = [x, *self._parameters(name, weight=weight, bias=bias)]
        return self._node("Conv", inputs, name, dilations=[1, 1], group=groups, **_geometry(window))

    def batch_norm(self, name: str, x: Value, norm: BatchNorm) -> Value:
        parameters = self._parameters(
            name, weight=norm.scale, bias=norm.bias, running_mean=norm.mean, running_var=norm.variance
        )
        spatial = {"spatial": 1} if self._dialect.opset < 9 else {}
        return self._node("BatchNormalization", [x, *parameters], name, epsilon=norm.epsilon, momentum=0.9, **spatial)

    def linear(self, name: str, x: Value, weight: Array, bias: Array) -> Value:
        inputs = [x, *self._parameters(name, weight=weight, bias=bias)]
        return self._node("Gemm", inputs, name, alpha=1.0, beta=1.0, transB=1)

    def relu(self, x: Value) -> Value:
        return self._node("Relu", [x])

    def relu6(self, x: Value) -> Value:
        return self._node("Clip", [x, self._number(0), self._number(6)])

    def add(self, x: Value, y: Value) -> Value:
        return self._node("Add", [x, y])

    def max_pool(self, x: Value, window: Window) -> Value:
        ceil_mode = {"ceil_mode": 0} if self._dialect.opset >= 10 else {}
        return self._node("MaxPool", [x], **ceil_mode, **_geometry(window))

    def average_pool(self, x: Value, window: Window) -> Value:
        return self._node("AveragePool", [x], **_geometry(window))

    def global_average_pool(self, x: Value) -> Value:
        return self._node("GlobalAveragePool", [x])

    def flatten(self, x: Value) -> Value:
        if self._dialect.flatten_by_reshape:
            return self._node("Reshape", [x, *self._parameters(x, shape=np.array([0, -1], np.int64))])
        return self._node("Flatten", [x], axis=1)

    def sigmoid(self, x: Value) -> Value:
        return self._node("Sigmoid", [x])

    def silu(self, x: Value) -> Value:
        return self._node("Mul", [x, self.sigmoid(x)])

    def gelu(self, x: Value) -> Value:
        if self._dialect.opset >= 20:
            return self._node("Gelu", [x])
        step = self.add(self._node("Erf", [self._node("Div", [x, self._number(math.sqrt(2))])]), self._number(1))
        return self._node("Mul", [self._node("Mul", [x, step]), self._number(0.5)])

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self._node("Concat", list(parts), axis=axis)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return self._node("Transpose", [x], perm=axes)

    def constant(self, name: str, array: Array) -> Value:
        return self._parameters(name, weight=array)[0]

    def embedding(self, name: str, ids: Value, table: Array) -> Value:
        return self._node("Gather", [self.constant(name, table), ids], name)

    def layer_norm(self, name: str, x: Value, scale: Array, bias: Array, epsilon: float) -> Value:
        weight, addend = self._parameters(name, weight=scale, bias=bias)
        if self._dialect.opset >= 17:
            return self._node("LayerNormalization", [x, weight, addend], name, axis=-1, epsilon=epsilon)
        centred = self._node("Sub", [x, self._node("ReduceMean", [x], axes=[-1])])
        variance = self._node("ReduceMean", [self._node("Pow", [centred, self._number(2)])], axes=[-1])
        deviation = self._node("Sqrt", [self.add(variance, self._number(epsilon))])
        return self.add(self._node("Mul", [self._node("Div", [centred, deviation]), weight]), addend)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """A 0 keeps the extent that is there, and -1 takes the rest."""
        return self._node("Reshape", [x, self._indices(shape)])

    def conv_transpose(self, name: str, x: Value, weight: Array, bias: Array, stride: int) -> Value:
        """The kernel is as large as the stride."""
        inputs = [x, *self._parameters(name, weight=weight, bias=bias)]
        return self._node("ConvTranspose", inputs, name, dilations=[1, 1], group=1, **_geometry(Window(stride, stride)))

    def dense(self, name: str, x: Value, weight: Array, bias: Array) -> Value:
        """As `linear`, on `[batch, rows, inputs]`."""
        matrix, addend = self._parameters(name, weight=weight.T, bias=bias)
        return self.add(addend, self._node("MatMul", [x, matrix], name))

    def attention(self, query: Value, key: Value, value: Value, mask: Value | None, head_size: int) -> Value:
        """The operands and the result are `[batch, rows, heads, head_size]`."""
        by_head = [0, 2, 1, 3]
        scores = self._node("MatMul", [self.transpose(query, by_head), self.transpose(key, [0, 2, 3, 1])])
        scores = self._node("Div", [scores, self._number(math.sqrt(head_size))])
        shares = self._node("Softmax", [scores if mask is None else self.add(scores, mask)], axis=3)
        return self.transpose(self._node("MatMul", [shares, self.transpose(value, by_head)]), by_head)

    def additive_mask(self, mask: Value) -> Value:
        """From `[batch, rows]` of ones and zeros to what attention adds to its scores."""
        kept = self._node("Cast", [self.reshape(mask, [0, 1, 1, -1])], to=proto.ELEMENT_TYPES["float32"])
        return self._node(
            "Mul", [self._node("Sub", [self._number(1), kept]), self._number(np.finfo(np.float32).min.item())]
        )

    def leading_rows(self, name: str, ids: Value, table: Array) -> Value:
        """As many of the table's rows as `ids` has columns."""
        return self._node("Slice", [self.constant(name, table), self._indices([0]), self._extent(ids, 1)], name)

    def prepend_row(self, name: str, x: Value, row: Array) -> Value:
        """Puts `[1, width]` before the rows of each of `[batch, rows, width]`."""
        shape = self.concat([self._extent(x, 0), self._indices([1, 1])], 0)
        return self.concat([self._node("Expand", [self.constant(name, row), shape], name), x], 1)

    def first_row(self, x: Value) -> Value:
        """From `[batch, rows, width]` to `[batch, width]`."""
        return self._node("Gather", [x, self._indices(0)], axis=1)

    def finish(self, name: str, inputs: Sequence[Input], output: Output, result: Value) -> proto.Message:
        """The graph whose output is `result`."""
        dialect = self._dialect
        nodes = [
            proto.node(op, node, operands, output.name if f"{node}_output" == result else f"{node}_output", attributes)
            for op, node, operands, attributes in self._nodes
        ]
        weights = [proto.tensor(key, array) for key, array in self._weights.items()]
        declared = [self._declare(each.name, each.shape, each.symbol, each.dtype) for each in inputs]
        if dialect.weights_are_inputs:
            declared += [proto.value_info(key, array.shape, array.dtype.name) for key, array in self._weights.items()]
        output_info = self._declare(output.name, output.shape, inputs[0].symbol, "float32")
        return proto.graph(name, nodes, weights, declared, output_info)

    def _declare(self, name: str, shape: tuple[int, ...], symbol: str | None, dtype: str) -> proto.Message:
        # A dialect that fixes the batch fixes every extent.
        first = symbol if symbol and isinstance(self._dialect.batch, str) else shape[0]
        return proto.value_info(name, [self._dialect.batch, first, *shape[1:]], dtype)
