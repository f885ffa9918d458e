"""The job's model in the forms that engines do best with. None changes what the model computes, but for rounding."""

from __future__ import annotations

import numpy as np
import onnx_file
from job import Job
from onnx_file import INT_ATTRIBUTE, TYPE_CODES, Message

FLOAT, HALF = TYPE_CODES["float32"], TYPE_CODES["float16"]
# The operands that have no fp16 form, by operator.
FLOAT_OPERANDS = {"Resize": (1, 2), "Upsample": (1,), "NonMaxSuppression": (0, 1, 3, 4)}
# The first version of the format in which a weight need not be listed as an input.
PLAIN_WEIGHTS = 4


def is_quantised(job: Job) -> bool:
    nodes = onnx_file.outline(job.model).one("graph").all("node")
    return any(node.text("op_type").endswith(("QuantizeLinear", "DequantizeLinear")) for node in nodes)


def has_overridable_weights(job: Job) -> bool:
    """Engines neither fold nor pack a weight that is also an input, since a caller could replace it."""
    model = onnx_file.outline(job.model)
    return model.integer("ir_version") >= PLAIN_WEIGHTS and len(model.one("graph").all("input")) > len(job.inputs)


def plain(job: Job) -> Message:
    """With no inputs but the job's."""
    model = onnx_file.read(job.model)
    graph = model.one("graph")
    graph.set("input", [port for port in graph.all("input") if port.text("name") in job.inputs])
    model.set("ir_version", max(model.integer("ir_version"), PLAIN_WEIGHTS))
    return model


def fixed(job: Job) -> Message:
    """`plain`, and with the job's shapes."""
    model = plain(job)
    graph = model.one("graph")
    for port in graph.all("input"):
        extents = [Message("dim", value=extent) for extent in job.shapes[port.text("name")]]
        port.one("type").one("tensor_type").set("shape", Message("shape", dim=extents))
    graph.set("value_info", [])
    return model


def _cast(source: str, result: str, to: int) -> Message:
    attribute = Message("attribute", name="to", i=to, type=INT_ATTRIBUTE)
    return Message("node", input=source, output=result, name=f"to {result}", op_type="Cast", attribute=attribute)


def _float_ports(graph: Message, side: str) -> dict[str, Message]:
    types = {port.text("name"): port.one("type").all("tensor_type") for port in graph.all(side) if port.raw("type")}
    return {name: each[0] for name, each in types.items() if each and each[0].integer("elem_type") == FLOAT}


def in_fp16(model: Message) -> Message:
    """With every float in fp16 but for the inputs and outputs, which rtvm too keeps in fp32."""
    main = model.one("graph")
    graphs = list(onnx_file.graphs(main))
    nodes = [node for graph in graphs for node in graph.all("node")]
    operands = ((node.texts("input"), FLOAT_OPERANDS.get(node.text("op_type"), ())) for node in nodes)
    kept = {names[index] for names, indices in operands for index in indices if index < len(names)}

    def narrow(tensor: Message) -> None:
        if tensor.integer("data_type") == FLOAT:
            # A mask of the least float must stay finite, since zero times infinity is no number.
            array, most = onnx_file.to_array(tensor), np.finfo(np.float16).max
            onnx_file.set_array(tensor, np.where(np.isinf(array), array, array.clip(-most, most)).astype(np.float16))

    for graph in graphs:
        graph.set("value_info", [])
        for tensor in graph.all("initializer"):
            if tensor.text("name") not in kept:
                narrow(tensor)
        for side in ("input", "output") if graph is not main else ():
            for port in _float_ports(graph, side).values():
                port.set("elem_type", HALF)
    inputs, outputs = _float_ports(main, "input"), _float_ports(main, "output")
    inside = {name: f"{name} in fp16" for name in inputs | outputs}
    for node in nodes:
        for attribute in node.all("attribute") if kept.isdisjoint(node.texts("output")) else ():
            for tensor in attribute.all("t"):
                narrow(tensor)
            if attribute.text("name") in ("to", "dtype") and attribute.integer("i") == FLOAT:
                attribute.set("i", HALF)
        for side in ("input", "output"):
            node.set(side, [inside.get(name, name) for name in node.texts(side)])
    before = [_cast(name, inside[name], HALF) for name in inputs]
    after = [_cast(inside[name], name, FLOAT) for name in outputs if name not in inputs]
    main.set("node", before + main.all("node") + after)
    return model
