"""The signatures of ONNX's and onnxruntime's ops. They are stored, since importing either is slow."""

import json
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from nanlint_server.errors import NanlintError

ML = "ai.onnx.ml"
MICROSOFT = "com.microsoft"
# By the package whose ops they list. `tools/generate.py` writes them.
TABLES = {package: Path(__file__).with_name(f"{package}_schemas.json") for package in ("onnx", "onnxruntime")}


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
    any_attributes: bool  # the checker lets it carry attributes that are not listed


@cache
def _stored(package: str) -> Any:
    return json.loads(TABLES[package].read_bytes())


@cache
def _installed(package: str) -> Any:
    from importlib.metadata import distributions

    if any(found.version == stored_release(package) for found in distributions(name=package)):
        return _stored(package)
    from nanlint_server.ops.schema_table import BUILDERS

    try:
        return BUILDERS[package]()
    except NanlintError:  # linting does not need onnxruntime
        return _stored(package)


def stored_release(package: str) -> str:
    return str(_stored(package)["version"])


def _package(domain: str) -> str:
    return "onnxruntime" if domain == MICROSOFT else "onnx"


@lru_cache(maxsize=256)
def latest_opset(domain: str = "") -> int:
    """The newest opset in the stored tables, or 0 for a domain that they lack."""
    return int(_stored(_package(domain))["opsets"].get(domain, 0))


def opset_of(opsets: Mapping[str, int], domain: str = "") -> int:
    """The opset that a domain's ops are read under. Where a file names none, it is the latest."""
    return opsets.get(domain) or (not domain and opsets.get("ai.onnx")) or latest_opset(domain)


def imports_standard(opsets: Mapping[str, int]) -> bool:
    return bool(opsets.get("") or opsets.get("ai.onnx"))


def _table(opset: int, domain: str) -> Any:
    is_newer = 0 < latest_opset(domain) < opset
    return (_installed if is_newer else _stored)(_package(domain))


@lru_cache(maxsize=256)
def is_known_opset(opset: int, domain: str = "") -> bool:
    """False for an opset newer than the installed package. Its ops may have any signature."""
    return bool(opset <= _table(opset, domain)["opsets"].get(domain, 0))


def _schema_in(table: Any, op: str, opset: int, domain: str) -> Schema | None:
    for row in table["domains"].get(domain, {}).get(op, ()):
        since, deprecated, inputs, outputs, attributes, types, any_attributes = row
        if since <= opset:
            return Schema(
                op,
                since,
                deprecated,
                tuple(Parameter(*row) for row in inputs),
                tuple(Parameter(*row) for row in outputs),
                {name: AttributeSpec(*row) for name, row in attributes.items()},
                {name: tuple(table["types"][index]) for name, index in types.items()},
                any_attributes,
            )
    return None


@lru_cache(maxsize=4096)
def lookup(op: str, opset: int, domain: str = "") -> Schema | None:
    return _schema_in(_table(opset, domain), op, opset, domain)


def schema_of(op: str, opset: int, domain: str = "") -> Schema | None:
    """As `lookup`, but also for the ops in `ops_saved_as_standard`."""
    return lookup(op, opset, domain) or (
        None if domain else _schema_in(_stored("onnxruntime"), op, opset, "")
    )


def ops_saved_as_standard() -> list[str]:
    """The ops of its own that onnxruntime's optimiser saves under the standard domain."""
    return list(_stored("onnxruntime")["domains"][""])


@lru_cache(maxsize=256)
def as_installed(op: str) -> Schema | None:
    """One of onnxruntime's own ops as the installed release has it. They change without a new opset."""
    return _schema_in(_installed("onnxruntime"), op, 1, MICROSOFT)


def versions_of(op: str, domain: str = "") -> list[Schema]:
    """Every version of an op, the oldest first."""
    rows = reversed(_stored(_package(domain))["domains"].get(domain, {}).get(op, ()))
    return [schema for row in rows if (schema := lookup(op, row[0], domain))]


def later_defaults(op: str, opset: int, domain: str) -> dict[str, Any]:
    """The default of an attribute that a later opset adds is what the op did before. The nearest counts."""
    rows = _stored(_package(domain))["domains"].get(domain, {}).get(op, ())
    specs = (item for since, _, _, _, attributes, *_ in rows if since > opset for item in attributes.items())
    return {name: default for name, (_, _, default) in specs if default is not None}


def ops_at(opset: int, domain: str = "") -> list[str]:
    """The ops of a domain that a file of this opset may use."""
    names = _table(opset, domain)["domains"].get(domain, ())
    return [op for op in names if (found := lookup(op, opset, domain)) and not found.deprecated]
