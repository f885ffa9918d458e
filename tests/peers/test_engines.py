"""The real engines, on demand: `pytest -m peers`."""

import math
from collections import Counter

import pytest

from models.inputs import samples
from models.recipes import RECIPES, export

pytestmark = pytest.mark.peers


@pytest.fixture
def seeded(compare, tmp_path):
    def comparison(name, batch):
        batch = batch if isinstance(RECIPES[name].dialect.batch, str) else 1
        return compare(export(name, tmp_path, seeded=True), samples(RECIPES[name].inputs, batch))

    return comparison


@pytest.mark.parametrize("peer", ["ncnn", "openvino", "torch", "torch-compile", "tract", "tvm", "tvm-tuned"])
def test_a_peer_agrees_with_onnx_runtime(peer, seeded, monkeypatch):
    monkeypatch.setenv("RTVM_TVM_BUDGET", "20")
    comparison = seeded("vit_base_scaled" if peer.startswith("torch") else "resnet18_v2", 2)
    greeting, turn = comparison.ask(peer, timed=[2])
    assert (greeting["precision"], len(turn["seconds"])) == ("fp32", 2)
    assert comparison.error() < 1e-5
    assert math.isfinite(comparison.ask(peer, "first-run")[0]["load_ms"])


def test_tract_is_not_compared_with_more_threads_than_it_has(small):
    assert "--threads 1" in small.ask("tract", threads=2)[0]["failed"]


def called(comparison, **form):
    import torch_module

    module = torch_module.build(comparison.model, comparison.inputs, torch_module.Form(**form))
    return module, Counter(node.target.__name__ for node in module.graph.nodes if node.op == "call_function")


def require_right(comparison, module):
    import torch

    (actual,), (expected,) = module(*map(torch.from_numpy, comparison.inputs.values())), comparison.expected.values()
    assert abs(actual.numpy() - expected).max() < 1e-5 * abs(expected).max()


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("resnet18", {"conv2d": 20, "batch_norm": 0}),
        ("resnet18_v2", {"conv2d": 20, "batch_norm": 10}),
        ("alexnet", {"linear": 3, "avg_pool2d": 0}),
        ("mobilenet_v2", {"clamp": 35}),
        ("yolov6n_scaled", {"silu": 9, "conv_transpose2d": 2}),
        ("minilm_scaled", {"attend": 2, "layer_norm": 5, "gelu": 2, "linear": 12, "matmul": 0, "mean": 0}),
        ("vit_base_scaled", {"attend": 2, "layer_norm": 5, "matmul": 0}),
    ],
)
def test_pytorch_gets_whole_layers(name, layers, seeded):
    comparison = seeded(name, 2)
    module, counts = called(comparison)
    assert {layer: counts[layer] for layer in layers} == layers
    require_right(comparison, module)


def test_cudnn_s_fused_convolutions_are_the_same_network(seeded, monkeypatch):
    import torch

    def add_relu(x, weight, shortcut, alpha, bias, stride, padding, dilation, groups):
        return torch.relu(torch.conv2d(x, weight, bias, stride, padding, dilation, groups) + alpha * shortcut)

    def only_relu(x, weight, bias, stride, padding, dilation, groups):
        return add_relu(x, weight, 0, 0, bias, stride, padding, dilation, groups)

    # cuDNN's own need a GPU.
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", add_relu)
    monkeypatch.setattr(torch, "cudnn_convolution_relu", only_relu)
    comparison = seeded("resnet18", 1)
    module, counts = called(comparison, cudnn_relu=True)
    assert (counts["only_relu"], counts["add_relu"], counts["relu"]) == (9, 8, 0)
    require_right(comparison, module)
