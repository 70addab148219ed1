"""What an op or a local function takes, as hover, completion and signature help show it."""

import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nanlint_server.formats.onnx_text.printer import print_float
from nanlint_server.ir.graph import Function
from nanlint_server.lsp.features.mentions import qualified
from nanlint_server.ops.schemas import AttributeSpec, Parameter, Schema
from nanlint_server.words import plain


class Signature(NamedTuple):
    name: str
    operands: list[str]
    attributes: dict[str, str]  # how each is shown, by name
    results: list[str]
    summary: str = ""
    schema: Schema | None = None
    example: str = ""  # the op as a file would write it, where the name alone does not show that
    choices: Mapping[str, Sequence[str]] = {}  # the values that each string attribute can have

    def shown(self) -> tuple[str, list[tuple[int, int]]]:
        """One line, and where each attribute and then each operand is in it."""
        label, spans = plain(self.name), []
        for opener, parts, closer in ((" <", self.attributes.values(), ">"), (" (", self.operands, ")")):
            if parts or closer == ")":
                label += opener
                for index, part in enumerate(map(plain, parts)):
                    label += ", " * (index > 0) + part
                    spans.append((len(label) - len(part), len(label)))
                label += closer
        return label + (plain(f" => ({', '.join(self.results)})") if self.results else ""), spans


def of_schema(op: str, schema: Schema) -> Signature:
    attributes = {name: _attribute(name, spec) for name, spec in schema.attributes.items()}
    operands, results = ([_parameter(each) for each in part] for part in (schema.inputs, schema.outputs))
    return Signature(op, operands, attributes, results, schema=schema)


def of_function(function: Function) -> Signature:
    graph = function.graph
    attributes = {name: name for name in function.parameters}
    attributes |= {
        item.name: f"{item.name}: {item.kind} = {_value(item.value)}" for item in function.defaults.items
    }
    operands, results = ([value.name for value in block] for block in (graph.inputs, graph.outputs))
    return Signature(qualified(*function.key), operands, attributes, results, function.doc_string)


def _parameter(parameter: Parameter) -> str:
    shown = f"{parameter.name}: {parameter.type}"
    return {"optional": f"[{shown}]", "variadic": f"{shown}..."}.get(parameter.option, shown)


def _attribute(name: str, spec: AttributeSpec) -> str:
    shown = f"{name}: {spec.kind}"
    if spec.default is not None:
        return f"{shown} = {_value(spec.default)}"
    return shown if spec.required else f"[{shown}]"


def _value(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float):
        return print_float(value)
    return json.dumps(value) if isinstance(value, str | int) else "..."
