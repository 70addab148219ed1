"""The signatures of ONNX's ops. They come from a stored table, since importing `onnx` is slow."""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nanlint_server.ops.families import ELEMENTWISE_BROADCAST

__all__ = ["ELEMENTWISE_BROADCAST", "AttributeSpec", "Parameter", "Schema", "lookup", "ops_at"]

TABLE = Path(__file__).with_name("schemas.json")


class Parameter(NamedTuple):
    name: str
    type: str  # a key of `Schema.types`
    option: Literal["single", "optional", "variadic"]
    homogeneous: bool
    least: int  # for a variadic parameter, the fewest values it takes


class AttributeSpec(NamedTuple):
    kind: str
    required: bool
    default: Any


class Schema(NamedTuple):
    op: str
    since: int
    deprecated: bool
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, AttributeSpec]
    types: Mapping[str, tuple[str, ...]]  # the types allowed, spelled as in `tensor(float)`


@cache
def _stored() -> Any:
    return json.loads(TABLE.read_bytes())


@cache
def _installed() -> Any:
    from importlib.metadata import version

    if version("onnx") == _stored()["onnx"]:
        return _stored()
    from nanlint_server.ops.schema_table import build_table

    return build_table()


def _table(opset: int) -> Any:
    return _stored() if opset <= _stored()["opset"] else _installed()


def latest_opset() -> int:
    return int(_stored()["opset"])


def is_known_opset(opset: int) -> bool:
    """False for an opset newer than the installed `onnx`. Its ops may have any signature."""
    return bool(opset <= _table(opset)["opset"])


@lru_cache(maxsize=4096)
def lookup(op: str, opset: int, domain: str = "") -> Schema | None:
    table = _table(opset)
    for since, deprecated, inputs, outputs, attributes, types in table["domains"].get(domain, {}).get(op, ()):
        if since <= opset:
            return Schema(
                op,
                since,
                deprecated,
                tuple(Parameter(*row) for row in inputs),
                tuple(Parameter(*row) for row in outputs),
                {name: AttributeSpec(*row) for name, row in attributes.items()},
                {name: tuple(table["types"][index]) for name, index in types.items()},
            )
    return None


def versions_of(op: str) -> list[Schema]:
    """Every version of a standard op, the oldest first."""
    rows = reversed(_stored()["domains"][""].get(op, ()))
    return [schema for row in rows if (schema := lookup(op, row[0]))]


def ops_at(opset: int) -> list[str]:
    """The standard ops that a file of this opset may use."""
    return [
        op for op in _table(opset)["domains"][""] if (found := lookup(op, opset)) and not found.deprecated
    ]
