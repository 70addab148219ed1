"""What an op takes, be it one of ONNX's, a local function or one of RLX's, and signature help."""

import json
from typing import NamedTuple

from nanlint_server.formats.onnx_text.printer import print_float
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.ir.graph import Function, Placed
from nanlint_server.lsp.features.context import cursor_at
from nanlint_server.lsp.features.mentions import function_named, qualified
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.text import Json
from nanlint_server.ops.schemas import AttributeSpec, Parameter, Schema, lookup
from nanlint_server.words import plain


class Signature(NamedTuple):
    name: str
    operands: list[str]
    attributes: dict[str, str]  # how each is shown, by name
    results: list[str]
    summary: str = ""
    schema: Schema | None = None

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


def signature_of(view: View, place: Placed, op: str) -> Signature | None:
    if view.is_rlx:
        return _of_rlx(op)
    if function := function_named(view, place, op):
        return of_function(function)
    domain, _, name = op.rpartition(".")
    opset = view.opsets(place).get(domain)
    schema = lookup(name, opset, domain) if opset else None
    if not schema:
        return None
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


def _of_rlx(op: str) -> Signature | None:
    known = SIGNATURES.get(op)
    if not known:
        return None
    fields = next(iter(json.loads(known.payload).values())) if known.payload.startswith("{") else None
    attributes = {name: name for name in fields} if isinstance(fields, dict) else {}
    return Signature(op, list(known.operands), attributes, [], known.summary)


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


def signature_help(view: View, offset: int) -> Json | None:
    cursor = cursor_at(view, offset)
    if not cursor or not cursor.call.opened:
        return None
    call = cursor.call
    signature = signature_of(view, cursor.place, call.op)
    if not signature:
        return None
    label, spans = signature.shown()
    names = list(signature.attributes)
    if call.slot == "operand":
        is_variadic = any(operand.endswith("...") for operand in signature.operands)
        active = min(len(names) + call.commas, len(spans) - is_variadic)
    else:
        typed = view.text.string[slice(*cursor.typed)].strip('"')
        current = typed if call.slot == "attribute" else "".join(call.attributes[-1:])
        matches = [current] if current in names else [name for name in names if name.startswith(current)]
        active = names.index(matches[0]) if matches else len(spans)
    # Offsets in a label count UTF-16 units.
    parameters = [{"label": [len(label[:end].encode("utf-16-le")) // 2 for end in span]} for span in spans]
    shown = {"label": label, "documentation": plain(signature.summary), "parameters": parameters}
    return {"signatures": [shown], "activeSignature": 0, "activeParameter": active}
