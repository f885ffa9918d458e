"""ONNX's standard backend API. This module alone needs the `onnx` package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from rtvm._options import SessionOptions
from rtvm._providers import CPU, CUDA, WEBGPU, get_available_providers
from rtvm._session import InferenceSession
from rtvm.errors import InvalidArgument

Model = onnx.ModelProto | InferenceSession | str | bytes | os.PathLike[str]

_PROVIDERS = {"CPU": CPU, "CUDA": CUDA, "CUDA:0": CUDA, "GPU": CUDA, "WEBGPU": WEBGPU}


class BackendRep(base.BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **ignored: Any) -> tuple[Any, ...]:
        """Takes one array, a list in the model's order, or a mapping. The result is indexed by place or by name."""
        if not isinstance(inputs, Mapping):
            names = [port.name for port in self.session.get_inputs()]
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(given) != len(names):
                raise InvalidArgument(f"the model takes the inputs {names}, and {len(given)} are given")
            inputs = dict(zip(names, given, strict=True))
        outputs = base.namedtupledict("Outputs", [port.name for port in self.session.get_outputs()])
        return outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _PROVIDERS.get(device) == CPU or _PROVIDERS.get(device) in get_available_providers()

    @classmethod
    def prepare(cls, model: Model, device: str = "CPU", **options: Any) -> BackendRep:
        """Keywords that name an attribute of `SessionOptions` set it. Others are ignored."""
        if isinstance(model, InferenceSession):
            return BackendRep(model)
        if not cls.supports_device(device):
            raise InvalidArgument(f"the device '{device}' is not available")
        session_options = SessionOptions()
        for name in options.keys() & SessionOptions.__dataclass_fields__:
            setattr(session_options, name, options[name])
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(InferenceSession(source, session_options, [_PROVIDERS[device]]))

    @classmethod
    def run_model(cls, model: Model, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **options).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        """`opset_version` names the node's opset. By default it is the newest that has changed the operator."""
        names = [name for name in node.input if name]
        arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True)}
        ports = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ]
        results = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], node.op_type, ports, results)
        opset = options.pop("opset_version", None) or onnx.defs.get_schema(node.op_type, node.domain).since_version
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(node.domain, opset)])
        return cls.run_model(model, arrays, device, **options)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
