"""ONNX's op schemas as plain data. `tools/generate.py` stores the result as `schemas.json`."""

from typing import Any

import onnx

_OPTIONS = {"Single": "single", "Optional": "optional", "Variadic": "variadic"}


def build_table() -> dict[str, Any]:
    type_sets: dict[tuple[str, ...], int] = {}
    domains: dict[str, dict[str, list[Any]]] = {}
    schemas = onnx.defs.get_all_schemas_with_history()
    for schema in sorted(schemas, key=lambda s: (s.domain, s.name, -s.since_version)):
        parameters = (*schema.inputs, *schema.outputs)
        types = {p.type_str: type_sets.setdefault(tuple(sorted(p.types)), len(type_sets)) for p in parameters}
        row = [
            schema.since_version,
            schema.deprecated,
            [_parameter(parameter) for parameter in schema.inputs],
            [_parameter(parameter) for parameter in schema.outputs],
            {name: _attribute(attribute) for name, attribute in sorted(schema.attributes.items())},
            types,
        ]
        domains.setdefault(schema.domain, {}).setdefault(schema.name, []).append(row)
    return {
        "onnx": onnx.__version__,
        "opset": onnx.defs.onnx_opset_version(),
        "types": list(map(list, type_sets)),
        "domains": domains,
    }


def _parameter(parameter: Any) -> list[Any]:
    option = _OPTIONS[parameter.option.name]
    return [parameter.name, parameter.type_str, option, parameter.is_homogeneous, parameter.min_arity]


def _attribute(attribute: Any) -> list[Any]:
    default = (
        onnx.helper.get_attribute_value(attribute.default_value) if attribute.default_value.type else None
    )
    return [attribute.type.name.lower(), attribute.required, _plain(default)]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, int | float) else None
