"""What a model says about itself."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rtvm import _native
from rtvm._elements import BY_NATIVE_NAME

_OWN_KEYS = "rtvm."


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. An open extent is its name in the model, or None if it has none."""

    name: str
    type: str
    shape: list[Any]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass
class ModelMetadata:
    """The descriptive fields of the ONNX file."""

    custom_metadata_map: dict[str, str]
    producer_name: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int


class Description:
    def __init__(self, session: _native.Session, overrides: Mapping[str, int]) -> None:
        metadata = session.metadata
        header = json.loads(metadata.get("rtvm.header", "{}"))

        def described(name: str, element: str, known: list[int | None]) -> NodeArg:
            declared = header.get("shapes", {}).get(name, [])
            if len(declared) != len(known):
                declared = [None] * len(known)
            shape = [overrides.get(d, d) if k is None else k for k, d in zip(known, declared, strict=True)]
            return NodeArg(name, BY_NATIVE_NAME[element].tensor_type, shape)

        self.inputs = [described(*port) for port in session.inputs]
        self.outputs = [described(*port) for port in session.outputs]
        texts = ["producer_name", "domain", "description", "graph_name", "graph_description"]
        self.metadata = ModelMetadata(
            custom_metadata_map={key: value for key, value in metadata.items() if not key.startswith(_OWN_KEYS)},
            version=header.get("version", 0),
            **{key: header.get(key, "") for key in texts},
        )
