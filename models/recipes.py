"""The table of benchmark models, and how one becomes a file."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from . import onnx_proto as proto
from .alexnet import alexnet
from .inputs import Input, attention_mask, normal, tokens
from .layers import Layers
from .mobilenet import mobilenet_v2
from .onnx_builder import Dialect, OnnxBuilder, Output, Value
from .resnet import resnet18, resnet18_v2, resnet50
from .transformer import Encoder
from .weights import Seeded, Weights
from .yolo import CLASSES, yolov6n


@dataclass(frozen=True)
class Recipe:
    architecture: Callable[..., Value]
    """Takes `Layers`, and then the inputs."""
    inputs: Sequence[Input]
    output: Output
    dialect: Dialect
    repository: str | None = None
    """Where its trained weights are on the hub, if anywhere."""


LOGITS = Output("logits", (1000,))


def _imagenet(architecture: Callable[..., Value], name: str, dialect: Dialect, repository: str | None = None) -> Recipe:
    return Recipe(architecture, [normal(name, 3, 224, 224)], LOGITS, dialect, repository)


def _yolo(side: int) -> Recipe:
    output = Output("outputs", (sum((side // stride) ** 2 for stride in (8, 16, 32)), 4 + CLASSES))
    return Recipe(yolov6n, [normal("images", 3, side, side)], output, Dialect(opset=13, ir_version=7, batch=1))


def _bert(encoder: Encoder, vocabulary: int, length: int) -> Recipe:
    inputs = [
        tokens("input_ids", length, vocabulary),
        attention_mask(length, length // 8),
        tokens("token_type_ids", length, 2),
    ]
    output = Output("last_hidden_state", (length, encoder.width))
    return Recipe(partial(encoder.bert, vocabulary=vocabulary), inputs, output, Dialect(11, 6, batch="batch_size"))


def _vit(encoder: Encoder, side: int) -> Recipe:
    return Recipe(partial(encoder.vit, side=side), [normal("pixel_values", 3, side, side)], LOGITS, Dialect(20, 9))


FULL_SIZE = {
    "resnet18": _imagenet(resnet18, "data", Dialect(opset=17, ir_version=8), "timm/resnet18.a1_in1k"),
    "resnet18_v2": _imagenet(
        resnet18_v2, "data", Dialect(opset=7, ir_version=3, batch="N", weights_are_inputs=True, flatten_by_reshape=True)
    ),
    "resnet50": _imagenet(resnet50, "data", Dialect(opset=17, ir_version=8), "timm/resnet50.a1_in1k"),
    "alexnet": _imagenet(alexnet, "input", Dialect(opset=11, ir_version=6, weights_are_inputs=True)),
    "mobilenet_v2": _imagenet(mobilenet_v2, "input", Dialect(opset=17, ir_version=8, fold_batch_norm=True)),
    "yolov6n": _yolo(320),
    "minilm": _bert(Encoder(layers=6, heads=12, head_size=32), vocabulary=30522, length=128),
    "vit_base": _vit(Encoder(layers=12, heads=12, head_size=64), side=224),
}

# Small enough for an interpreter or an emulator.
SCALED_DOWN = {
    "yolov6n_scaled": _yolo(64),
    "minilm_scaled": _bert(Encoder(layers=2, heads=2, head_size=32), vocabulary=512, length=20),
    "vit_base_scaled": _vit(Encoder(layers=2, heads=2, head_size=64), side=64),
}

RECIPES = FULL_SIZE | SCALED_DOWN


def export(name: str, folder: Path, *, seeded: bool, dialect: Dialect | None = None) -> Path:
    """Writes `folder/name.onnx`, in `dialect` or the recipe's own. Seeded, it needs only numpy and no network."""
    recipe = RECIPES[name]
    dialect = dialect or recipe.dialect
    weights: Weights
    if seeded or recipe.repository is None:
        weights, metadata = Seeded(), {"weights": "seeded"}
    else:
        from .hub import fetch

        weights, metadata = fetch(recipe.repository)
    builder = OnnxBuilder(dialect)
    result = recipe.architecture(
        Layers(builder, weights, dialect.fold_batch_norm), *(each.name for each in recipe.inputs)
    )
    graph = builder.finish(name, recipe.inputs, recipe.output, result)
    folder.mkdir(parents=True, exist_ok=True)
    path, unfinished = folder / f"{name}.onnx", folder / f".{name}.{os.getpid()}.onnx"
    try:
        with unfinished.open("wb") as file:
            file.writelines(proto.model(graph, dialect.ir_version, dialect.opset, metadata))
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
    return path
