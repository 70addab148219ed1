"""ONNX's or onnxruntime's own description of an op, as Markdown."""

import inspect
import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.lsp.markup import code
from nanlint_server.ops.installed_runtime import import_runtime
from nanlint_server.ops.schemas import MICROSOFT, lookup

_NATIVE = "onnx.onnx_cpp2py_export"


def _definitions() -> Any:
    """`onnx.defs`, from the native module alone where that can be done.

    The package imports `ml_dtypes`, which holds the interpreter's lock, and so the server, for over a second.
    """
    if "onnx" not in sys.modules and _NATIVE not in sys.modules:
        package = find_spec("onnx")
        spec = package and PathFinder.find_spec(_NATIVE, package.submodule_search_locations)
        if spec and spec.loader:
            sys.modules[_NATIVE] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[_NATIVE])
    return sys.modules.get(f"{_NATIVE}.defs") or import_module("onnx.defs")


def _onnx_schema(name: str, opset: int, domain: str) -> Any:
    defs = _definitions()
    try:
        return defs.get_schema(name, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@cache
def _runtime_schemas() -> dict[tuple[str, str], Any]:
    try:
        schemas = import_runtime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    except NanlintError:  # the hover still has the stored signature
        return {}
    return {(each.domain, each.name): each for each in schemas if each.since_version == 1}


def op_manual(op: str, opset: int, attribute: str = "") -> str:
    """`op` includes its domain. With `attribute`, only the text on that."""
    domain, _, name = op.rpartition(".")
    stored = None if domain == MICROSOFT else lookup(name, opset, domain)
    schema = _onnx_schema(name, opset, domain) if stored else _runtime_schemas().get((domain, name))
    # An older `onnx` answers with an earlier version of the op.
    if schema is None or (stored and schema.since_version < stored.since):
        return ""
    attributes: dict[str, str] = {name: spec.description for name, spec in schema.attributes.items()}
    if attribute:
        return attributes.get(attribute, "")
    types = {
        each.type_param_str: re.sub(r"\btensor\((\w+)\)", r"\1", ", ".join(each.allowed_type_strs))
        for each in schema.type_constraints
    }
    sections = {
        "Inputs": {each.name: each.description for each in schema.inputs},
        "Attributes": attributes,
        "Outputs": {each.name: each.description for each in schema.outputs},
        "Types": types,
    }
    version = f"Version {schema.since_version} of the op, in opset {opset}."
    origin = version if stored else "This op is onnxruntime's own, and other runtimes may lack it."
    return "\n\n".join([inspect.cleandoc(schema.doc or ""), *_lists(sections), origin])


def _lists(sections: dict[str, dict[str, str]]) -> Iterator[str]:
    for title, entries in sections.items():
        if entries:
            yield f"**{title}**"
            yield "\n".join(f"- {code(name)}: {' '.join(text.split())}" for name, text in entries.items())
