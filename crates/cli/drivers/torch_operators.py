"""ONNX operators in terms of PyTorch's functions: those of the usual float vision and language models."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from job import UnsupportedError
from onnx_file import TYPES
from torch.nn import functional
from torch_calls import Call, call


@dataclass(frozen=True)
class Node:
    name: str
    attributes: dict[str, Any]
    opset: int
    outputs: int

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def require(self, condition: bool, what: str) -> None:
        if not condition:
            raise UnsupportedError(f"node '{self.name}': the translation to PyTorch needs {what}")

    def known(self, operand: Any, attribute: str = "", default: Any = None) -> Any:
        """A constant operand as Python's numbers, or else the attribute that it was in older opsets."""
        self.require(not isinstance(operand, Call), "a constant where this model computes a value from its inputs")
        return self.get(attribute, default) if operand is None else operand.tolist()

    def window(self, x: Any) -> tuple[list[int], list[int], list[int]]:
        """The strides, padding and dilations."""
        pads = self.get("pads", [0] * 4)
        explicit = self.get("auto_pad", "NOTSET") in ("NOTSET", "VALID") and "output_shape" not in self.attributes
        self.require(len(x.shape) == 4 and explicit and pads[:2] == pads[2:], "an image with equal, explicit padding")
        return self.get("strides", [1, 1]), pads[:2], self.get("dilations", [1, 1])


def cast(x: Any, dtype: torch.dtype) -> Any:
    return x.to(dtype)


def expand(x: Any, shape: list[int]) -> Any:
    return x.expand(shape)


def gelu(x: Any, approximate: str) -> Any:
    return functional.gelu(x, approximate=approximate)


def gather_nd(x: Any, indices: Any) -> Any:
    return x[indices.unbind(-1)]


def _conv_transpose(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    strides, pads, dilations = node.window(x)
    geometry = strides, pads, node.get("output_padding", [0, 0]), node.get("group", 1), dilations
    return call(torch.conv_transpose2d, x, weight, bias, *geometry)


def _average_pool(node: Node, x: Any) -> Any:
    (strides, pads, _), kernel = node.window(x), node.get("kernel_shape")
    switches = bool(node.get("ceil_mode")), bool(node.get("count_include_pad"))
    is_identity = kernel == strides == [1, 1] and not any(pads)
    return x if is_identity else call(functional.avg_pool2d, x, kernel, strides, pads, *switches)


def _gemm(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    node.require(node.get("alpha", 1) == node.get("beta", 1) == 1 and not node.get("transA"), "a plain Gemm")
    return call(functional.linear, x, weight if node.get("transB") else call(torch.t, weight), bias)


def _reshape(node: Node, x: Any, shape: Any) -> Any:
    kept = not node.get("allowzero")
    return call(torch.reshape, x, [x.shape[i] if kept and not n else n for i, n in enumerate(node.known(shape))])


def _unsqueeze(node: Node, x: Any, axes: Any = None) -> Any:
    shape, added = list(x.shape), node.known(axes, "axes")
    for axis in sorted(axis % (len(shape) + len(added)) for axis in added):
        shape.insert(axis, 1)
    return call(torch.reshape, x, shape)


def _squeeze(node: Node, x: Any, axes: Any = None) -> Any:
    dropped = [axis % len(x.shape) for axis in node.known(axes, "axes", range(len(x.shape)))]
    return call(torch.reshape, x, [n for axis, n in enumerate(x.shape) if n != 1 or axis not in dropped])


def _slice(node: Node, x: Any, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None) -> Any:
    firsts, lasts = node.known(starts, "starts"), node.known(ends, "ends")
    node.require(set(node.known(steps, default=[1])) == {1}, "steps of 1")
    for axis, first, last in zip(node.known(axes, "axes", range(len(firsts))), firsts, lasts, strict=True):
        kept = range(x.shape[axis])[first:last]
        x = call(torch.narrow, x, axis, kept.start, len(kept))
    return x


def _split(node: Node, x: Any, sizes: Any = None) -> list[Any]:
    axis = node.get("axis", 0)
    lengths = node.known(sizes, "split") or [math.ceil(x.shape[axis] / node.outputs)] * node.outputs
    starts = [sum(lengths[:index]) for index in range(len(lengths))]
    return [call(torch.narrow, x, axis, at, min(n, x.shape[axis] - at)) for at, n in zip(starts, lengths, strict=True)]


def _gather(node: Node, x: Any, indices: Any) -> Any:
    axis = node.get("axis", 0) % len(x.shape)
    if not indices.shape and not isinstance(indices, Call):
        return call(torch.select, x, axis, int(indices))
    indices = indices if isinstance(indices, Call) else indices % x.shape[axis]
    if axis == 0 and len(x.shape) == 2:
        return call(functional.embedding, indices, x)
    rows = call(torch.index_select, x, axis, call(torch.flatten, indices))
    return call(torch.reshape, rows, [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])


def _gather_nd(node: Node, x: Any, indices: Any) -> Any:
    node.require(not node.get("batch_dims"), "no batch_dims")
    return call(gather_nd, x, indices)


def _softmax(node: Node, x: Any) -> Any:
    axis = node.get("axis", -1 if node.opset >= 13 else 1)
    node.require(node.opset >= 13 or axis in (-1, len(x.shape) - 1), "the last axis before opset 13")
    return call(torch.softmax, x, axis)


def _divide(node: Node, x: Any, y: Any) -> Any:
    if getattr(x, "like", x).is_floating_point():
        return call(operator.truediv, x, y)
    node.require(not isinstance(x, Call) and not isinstance(y, Call), "floats or constants to divide")
    return torch.div(x, y, rounding_mode="trunc")


def _constant(node: Node) -> torch.Tensor:
    (value,) = node.attributes.values()
    return torch.tensor(value)


DIRECT: dict[str, Callable[..., Any]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Pow": operator.pow, "Neg": torch.neg},
    **{"Relu": torch.relu, "Sigmoid": torch.sigmoid, "Tanh": torch.tanh, "Erf": torch.erf, "Sqrt": torch.sqrt},
    **{"Exp": torch.exp, "HardSwish": functional.hardswish, "MatMul": torch.matmul, "Where": torch.where},
    **{"IsNaN": torch.isnan, "And": torch.logical_and, "Not": torch.logical_not, "Equal": torch.eq},
    **{"Less": torch.lt, "LessOrEqual": torch.le, "Greater": torch.gt},
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: lambda _, *operands, function=function: call(function, *operands) for name, function in DIRECT.items()},
    "AveragePool": _average_pool,
    "BatchNormalization": lambda node, x, scale, shift, mean, variance: call(
        functional.batch_norm, x, mean, variance, scale, shift, False, 0.0, node.get("epsilon", 1e-5)
    ),
    "Cast": lambda node, x: call(cast, x, getattr(torch, TYPES[node.get("to")])),
    "Clip": lambda node, x, low=None, high=None: call(torch.clamp, x, node.known(low, "min"), node.known(high, "max")),
    "Concat": lambda node, *parts: call(torch.cat, list(parts), node.get("axis")),
    "Constant": _constant,
    "ConstantOfShape": lambda node, shape: (
        torch.tensor(node.get("value", 0.0)).reshape(()).expand(node.known(shape)).clone()
    ),
    "Conv": lambda node, x, weight, bias=None: call(
        torch.conv2d, x, weight, bias, *node.window(x), node.get("group", 1)
    ),
    "ConvTranspose": _conv_transpose,
    "Div": _divide,
    "Dropout": lambda _, x, *__: x,
    "Expand": lambda node, x, shape: call(expand, x, list(torch.broadcast_shapes(x.shape, node.known(shape)))),
    "Flatten": lambda node, x: call(torch.reshape, x, [math.prod(x.shape[: node.get("axis", 1)]), -1]),
    "Gather": _gather,
    "GatherND": _gather_nd,
    "Gelu": lambda node, x: call(gelu, x, node.get("approximate", "none")),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: call(torch.mean, x, list(range(2, len(x.shape))), True),
    "Identity": lambda _, x: x,
    "LayerNormalization": lambda node, x, scale, shift=None: call(
        functional.layer_norm, x, list(x.shape[node.get("axis", -1) :]), scale, shift, node.get("epsilon", 1e-5)
    ),
    "LeakyRelu": lambda node, x: call(functional.leaky_relu, x, node.get("alpha", 0.01)),
    "Max": lambda _, *operands: functools.reduce(functools.partial(call, torch.maximum), operands),
    "MaxPool": lambda node, x: call(
        torch.max_pool2d, x, node.get("kernel_shape"), *node.window(x), bool(node.get("ceil_mode"))
    ),
    "Range": lambda node, *bounds: torch.arange(*map(node.known, bounds), dtype=bounds[0].dtype),
    "ReduceMean": lambda node, x, axes=None: call(
        torch.mean, x, node.known(axes, "axes", list(range(len(x.shape)))), bool(node.get("keepdims", 1))
    ),
    "Reshape": _reshape,
    "Shape": lambda node, x: torch.tensor(x.shape[node.get("start") : node.get("end")], dtype=torch.int64),
    "Slice": _slice,
    "Softmax": _softmax,
    "Split": _split,
    "Squeeze": _squeeze,
    "Transpose": lambda node, x: call(torch.permute, x, node.get("perm", list(range(len(x.shape)))[::-1])),
    "Unsqueeze": _unsqueeze,
}
