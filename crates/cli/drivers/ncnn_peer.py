"""ncnn: on the CPU, from pnnx's conversion, with packed layouts, pooled memory and its fastest convolution algorithm.

Install: pip install ncnn pnnx
"""

from __future__ import annotations

import importlib.metadata
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ncnn
import numpy as np
import onnx_file
import onnx_forms
import programs
from cache import cached
from job import Engine, Job, Loader, Stream, UnsupportedError

if TYPE_CHECKING:
    from job import Array

# Its own choice of tile is by rules of thumb, so each is tried alone as well.
WINOGRAD = {"default algorithms": ("23", "43", "63"), "Winograd F(4x4)": ("43",), "no Winograd": ()}
WINOGRAD |= {"Winograd F(6x6)": ("63",), "Winograd F(2x2)": ("23",)}
# pnnx traces a model on random integers below this.
TRACED_INDICES = 16
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze")
# Of the files that pnnx writes, those that are needed.
GRAPH, WEIGHTS, EXAMPLE = "model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"


def _pad_small_tables(job: Job, graph: onnx_file.Message) -> None:
    """Gives rows that no real input reaches to a table that an input indexes, or tracing would read past its end."""
    lookups = [node for node in graph.all("node") if node.text("op_type") == "Gather"]
    operands = [node.texts("input") for node in lookups if not onnx_file.attributes(node).get("axis")]
    tables = {table for table, indices in operands if indices in job.inputs}
    for tensor in graph.all("initializer"):
        if tensor.text("name") in tables and len(rows := onnx_file.to_array(tensor)) < TRACED_INDICES:
            onnx_file.set_array(tensor, np.resize(rows, (TRACED_INDICES, *rows.shape[1:])))


def _take_masks_as_floats(graph: onnx_file.Message) -> None:
    """ncnn cannot cast integers, so an input that the model only ever casts to floats arrives as floats."""

    def only_cast(name: str) -> bool:
        return all(
            onnx_file.attributes(node).get("to") == onnx_forms.FLOAT
            or (node.text("op_type") in RESHAPES and node.texts("input")[0] == name and only_cast(node.text("output")))
            for node in graph.all("node")
            if name in node.texts("input") and node.text("op_type") != "Shape"
        )

    for port in graph.all("input"):
        if only_cast(port.text("name")):
            port.one("type").one("tensor_type").set("elem_type", onnx_forms.FLOAT)


def _convert(job: Job, pnnx: Path, folder: Path) -> None:
    model = onnx_forms.fixed(job)
    _pad_small_tables(job, model.one("graph"))
    _take_masks_as_floats(model.one("graph"))
    onnx_file.write(model, folder / "model.onnx")
    programs.run(pnnx, "model.onnx", "fp16=0", folder=folder)
    for file in folder.iterdir():
        if file.name not in (GRAPH, WEIGHTS, EXAMPLE):
            file.unlink()


def _batch_axis(example: str, line: str) -> dict[str, int]:
    """ncnn keeps the batch apart from the other axes. Only the example that pnnx writes says which one that is."""
    found = re.search(rf"{line}.*batch_index=(\d+)", example)
    return {"batch_index": int(found[1])} if found else {}


def _input(example: str, index: int, array: Array) -> Any:
    dtype = np.float32 if re.search(rf"in{index} = .*torch.float", example) else np.int32
    # The matrix borrows the array's memory until it is cloned.
    narrow = np.ascontiguousarray(array, dtype)
    return ncnn.Mat(narrow, **_batch_axis(example, f'"in{index}"')).clone()


def load(job: Job, folder: Path, algorithm: str) -> Engine:
    half = job.precision == "fp16" and bool(ncnn.cpu_support_arm_asimdhp())
    net, pools = ncnn.Net(), (ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator())
    options, tiles = net.opt, WINOGRAD[algorithm]
    options.num_threads, options.use_vulkan_compute = job.threads, False
    options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = half
    options.use_bf16_storage = job.precision == "bf16"
    options.use_winograd_convolution = bool(tiles)
    for tile in ("23", "43", "63"):
        setattr(options, f"use_winograd{tile}_convolution", tile in tiles)
    if net.load_param(str(folder / GRAPH)) or net.load_model(str(folder / WEIGHTS)):
        layers = {line.split()[0] for line in (folder / GRAPH).read_text().splitlines()[2:]}
        foreign = sorted(layer for layer in layers if ncnn.layer_to_index(layer) < 0)
        raise UnsupportedError(f"it cannot load pnnx's conversion; it has no layer for: {', '.join(foreign)}")
    example = (folder / EXAMPLE).read_text()
    inputs = [_input(example, index, array) for index, array in enumerate(job.inputs.values())]
    outputs = [
        (f"out{i}", _batch_axis(example, rf"out{i}\.numpy"), x.shape) for i, x in enumerate(job.outputs.values())
    ]
    for pool in pools:
        pool.set_size_compare_ratio(0)

    def run() -> list[Array]:
        results = []
        with net.create_extractor() as extractor:
            extractor.set_blob_allocator(pools[0])
            extractor.set_workspace_allocator(pools[1])
            for index, matrix in enumerate(inputs):
                extractor.input(f"in{index}", matrix)
            for name, batch, shape in outputs:
                status, matrix = extractor.extract(name)
                if status:
                    raise UnsupportedError(f"a layer failed with status {status}")
                results.append(np.array(matrix.numpy(**batch)).reshape(shape))
        return results

    precision = job.precision if half or options.use_bf16_storage else "fp32"
    return Engine(ncnn.__version__, precision, f"packed layouts, pooled memory, {algorithm}", lambda: Stream(run))


def prepare(job: Job) -> list[Loader]:
    if job.streams > 1:
        raise UnsupportedError("its Python package holds the interpreter's lock, so it runs one stream only")
    # Importing pnnx would import PyTorch, which its program does not need.
    pnnx = importlib.metadata.distribution("pnnx")
    convert = partial(_convert, job, Path(str(pnnx.locate_file("pnnx/pnnx"))))
    folder = cached(job, "ncnn", [pnnx.version, job.shapes], convert)
    convolves = "\nConvolution " in (folder / GRAPH).read_text()
    return [partial(load, job, folder, algorithm) for algorithm in list(WINOGRAD)[: None if convolves else 1]]
