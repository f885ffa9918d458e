"""Turns an ONNX file into the PyTorch module that one would write by hand, for fixed shapes."""

from __future__ import annotations

import operator
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx_file
import torch
from job import UnsupportedError
from torch.fx.node import map_aggregate
from torch_calls import Call, with_cudnn_relu
from torch_operators import OPERATORS, Node

if TYPE_CHECKING:
    from job import Array

ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv, operator.pow)
# Building follows the longest path through the model, a few frames to a node.
sys.setrecursionlimit(100_000)


@dataclass(frozen=True)
class Form:
    device: str = "cpu"
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    cudnn_relu: bool = False

    def place(self, tensor: torch.Tensor) -> torch.Tensor:
        is_image = self.channels_last and tensor.dim() == 4
        layout = torch.channels_last if is_image else torch.contiguous_format
        return tensor.to(self.device, self.dtype if tensor.is_floating_point() else None).contiguous(
            memory_format=layout
        )

    def finite(self, constant: torch.Tensor) -> torch.Tensor:
        """A mask of the least float must stay finite in a narrower type, since zero times infinity is no number."""
        if self.dtype == torch.float32 or not constant.is_floating_point():
            return constant
        most = torch.finfo(self.dtype).max
        return torch.where(constant.isinf(), constant, constant.clamp(-most, most))


def _translate(path: Path, inputs: Mapping[str, Call]) -> list[Any]:
    model = onnx_file.read(path)
    graph, opset = model.one("graph"), onnx_file.opset(model)
    nodes = [(node.text("op_type"), node) for node in graph.all("node")]
    if unknown := sorted({kind for kind, _ in nodes} - set(OPERATORS)):
        raise UnsupportedError(f"the translation to PyTorch has no {', '.join(unknown)}")
    readers = Counter(name for kind, node in nodes if kind != "Shape" for name in node.texts("input"))
    values: dict[str, Any] = {
        each.text("name"): torch.tensor(onnx_file.to_array(each)) for each in graph.all("initializer")
    }
    values |= {"": None, **inputs}
    for kind, node in nodes:
        names = node.texts("output")
        facts = Node(node.text("name") or names[0], onnx_file.attributes(node), opset, len(names))
        results = OPERATORS[kind](facts, *(values[name] for name in node.texts("input")))
        for name, result in zip(names, results if isinstance(results, list) else [results], strict=False):
            values[name] = result
            if isinstance(result, Call):
                result.shared |= readers[name] > 1
    return [values[port.text("name")] for port in graph.all("output")]


def build(path: Path, inputs: Mapping[str, Array], form: Form) -> torch.fx.GraphModule:
    """It takes the inputs in their order, each placed by `form`, and gives a tuple of the outputs."""
    graph, weights = torch.fx.Graph(), torch.nn.Module()
    sources = {name: Call(None, (), torch.from_numpy(array).to("meta")) for name, array in inputs.items()}
    built = {source: graph.placeholder(f"x{index}") for index, source in enumerate(sources.values())}

    def node(x: Any) -> Any:
        if torch.is_tensor(x):
            weights.register_buffer(name := f"weight{len(graph.nodes)}", form.place(form.finite(x)))
            return graph.get_attr(name)
        if not isinstance(x, Call):
            return form.dtype if x is torch.float32 else x
        if x not in built:
            fused = with_cudnn_relu(x) if form.cudnn_relu else x
            arguments = map_aggregate(fused.arguments, number if fused.function in ARITHMETIC else node)
            built[x] = graph.create_node("call_function", fused.function, arguments)
        return built[x]

    def number(x: Any) -> Any:
        return form.finite(x).item() if torch.is_tensor(x) and x.dim() == 0 else node(x)

    graph.output(tuple(map(node, _translate(path, sources))))
    return torch.fx.GraphModule(weights, graph)
