"""The op schemas of the installed `onnx` and `onnxruntime`, as plain data that `tools/generate.py` stores."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import onnx
from onnx import helper

from nanlint_server.ops.installed_runtime import import_runtime
from nanlint_server.ops.schemas import MICROSOFT

# Their schemas give these no domain of their own, and the optimiser saves them so.
_SAVED_AS_STANDARD = ("LayerNormalization", "SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")
_UNLISTED = "unlisted_attribute"


def onnx_table() -> dict[str, Any]:
    def verify(model: onnx.ModelProto) -> None:
        context = onnx.checker.C.CheckerContext()
        context.ir_version = model.ir_version
        context.opset_imports = {entry.domain: entry.version for entry in model.opset_import}
        onnx.checker.check_node(model.graph.node[0], context)

    return _table(onnx.__version__, onnx.defs.get_all_schemas_with_history(), verify)


def runtime_table() -> dict[str, Any]:
    onnxruntime = import_runtime()

    def verify(model: onnx.ModelProto) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=0
        )

    schemas = [
        schema
        for schema in onnxruntime.capi.onnxruntime_pybind11_state.get_all_operator_schema()
        if schema.domain == MICROSOFT
        or (not schema.domain and schema.name in _SAVED_AS_STANDARD and schema.since_version == 1)
    ]
    return _table(onnxruntime.__version__, schemas, verify)


BUILDERS = {"onnx": onnx_table, "onnxruntime": runtime_table}


def _table(version: str, schemas: Iterable[Any], verify: Callable[[onnx.ModelProto], None]) -> dict[str, Any]:
    type_sets: dict[tuple[str, ...], int] = {}
    domains: dict[str, dict[str, list[Any]]] = {}
    for schema in sorted(schemas, key=lambda s: (s.domain, s.name, -s.since_version)):
        types = {
            _type_name(parameter): type_sets.setdefault(tuple(sorted(parameter.types)), len(type_sets))
            for parameter in (*schema.inputs, *schema.outputs)
        }
        row = [
            schema.since_version,
            schema.deprecated,
            _parameters(schema.inputs, schema.min_input),
            _parameters(schema.outputs, schema.min_output),
            {name: _attribute(attribute) for name, attribute in sorted(schema.attributes.items())},
            types,
            _takes_any_attribute(schema, verify),
        ]
        domains.setdefault(schema.domain, {}).setdefault(schema.name, []).append(row)
    opsets = {domain: max(rows[0][0] for rows in ops.values()) for domain, ops in domains.items()}
    return {"version": version, "opsets": opsets, "types": list(map(list, type_sets)), "domains": domains}


def _type_name(parameter: Any) -> str:
    return str(
        parameter.type_str if isinstance(parameter, onnx.defs.OpSchema.FormalParameter) else parameter.typeStr
    )


def _parameters(parameters: Sequence[Any], least: int) -> list[list[Any]]:
    rows = []
    for index, parameter in enumerate(parameters):
        is_onnx = isinstance(parameter, onnx.defs.OpSchema.FormalParameter)
        homogeneous = parameter.is_homogeneous if is_onnx else parameter.isHomogeneous
        option = parameter.option.name.lower()
        rows.append(
            [
                parameter.name,
                _type_name(parameter),
                option,
                homogeneous,
                least - index if option == "variadic" else 1,
            ]
        )
    return rows


def _attribute(attribute: Any) -> list[Any]:
    stored = onnx.AttributeProto.FromString(attribute._default_value)
    default = helper.get_attribute_value(stored) if stored.type else None
    return [attribute.type.name.lower(), attribute.required, _plain(default)]


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        return value.decode()
    return value if isinstance(value, int | float) else None


def _takes_any_attribute(schema: Any, verify: Callable[[onnx.ModelProto], None]) -> bool:
    """Neither package exposes this, so its checker is shown a node with an attribute that no op has."""
    inputs, outputs = (
        [f"{side}{i}" for i in range(count)]
        for side, count in (("in", schema.min_input), ("out", max(schema.min_output, 1)))
    )
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain)
    node.attribute.append(helper.make_attribute(_UNLISTED, 1))
    declared = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in inputs]
    graph = helper.make_graph(
        [node], "one_op", declared, [helper.make_empty_tensor_value_info(name) for name in outputs]
    )
    imports = [helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        verify(helper.make_model(graph, opset_imports=imports, ir_version=8))
    except Exception as error:  # onnxruntime's errors share no base class
        return _UNLISTED not in str(error) and not schema.deprecated
    return True
