"""Writes the IR as ONNX text for people to edit. ONNX's own parser accepts all that it writes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.cursor import WORD
from nanlint_server.formats.onnx_text.headings import MARK
from nanlint_server.formats.onnx_text.values import TYPE_WORDS
from nanlint_server.formats.raw import to_raw
from nanlint_server.formats.sparse import densified
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Attribute, Function, Graph, Model, Node, Value
from nanlint_server.ir.types import DeclaredDim, Tensor, Type

_WORD = re.compile(WORD)
_READ_AS_NUMBER = re.compile(r"(inf|infinity|nan)(_|$)", re.IGNORECASE)
_INDENT = "  "
_SHORT_LIST = 60
_WIDTH = 110

# For the nodes of a graph, the headings to write before the one of each index.
Headings = Mapping[Graph, Mapping[int, list[str]]]


def print_model(model: Model, headings: Headings | None = None) -> str:
    """With `headings`, it is laid out for reading: no long list keeps an op or its operands out of view."""
    header = {"ir_version": model.ir_version, "opset_import": model.opsets, **model.header}
    graph = _graph(model.graph, print_name(model.graph.name), "", headings)
    return "\n".join(
        [f"{_header(header)}{graph}\n", *(_function(each, headings) for each in model.functions)]
    )


def print_node(node: Node, indent: str = "", headings: Headings | None = None) -> str:
    """One statement. `indent` is that of its first line, and starts the later lines of its subgraphs."""
    if node.broken is not None:
        raise NanlintError(f"cannot print a statement that does not parse: {node.broken[:60]!r}")
    op = _word(node.op)
    if node.domain:
        op = f"{_dotted(node.domain)}.{op}"
    if node.overload:
        op += f":{_word(node.overload)}"
    items = [_dense_constant(node, item) for item in node.attributes.items]
    attributes = ", ".join(_attribute(item, indent, headings) for item in items if _has_syntax(item))
    operands = f"({_names(node.inputs)})"
    results = _names(node.outputs)
    if headings is not None and len(f"{indent}{results} = {op}") > _WIDTH:
        results = f",\n{indent}".join(map(print_name, node.outputs))
    parts = [f"[{_word(node.name)}]" if node.name else "", results, "=", op]
    width = len(f"{indent}{results} = {op} <{attributes}> {operands}") if headings is not None else 0
    if not attributes:
        parts.append(operands)
    elif node.attributes.graphs or (node.inputs and width > _WIDTH):
        parts += [operands, f"<{attributes}>"]
    else:
        parts += [f"<{attributes}>", operands]
    return " ".join(filter(None, parts))


def print_elements(array: Array) -> str:
    return "{" + ", ".join(_elements(array)) + "}"


def print_name(name: str) -> str:
    return print_string(name) if name in TYPE_WORDS else _word(name)


def print_type(type: Type) -> str:
    element = print_type(type.element) if type.element else ""
    if type.kind in ("seq", "optional"):
        return f"{type.kind}({element})"
    if type.kind == "map":
        return f"map({dtypes.NAMES[type.dtype]}, {element})"
    if type.kind == "opaque":
        domain, name = type.opaque
        return f"opaque({_dotted(domain) + ', ' if domain else ''}{_dotted(name) if name else ''})"
    dims = "" if type.dims == () else f"[{', '.join(map(_dim, type.dims or ()))}]"
    tensor = dtypes.NAMES[type.dtype] + dims
    return tensor if type.kind == "tensor" else f"sparse_tensor({tensor})"


def print_float(value: float) -> str:
    """The shortest text that reads back as this float32."""
    with np.errstate(over="ignore"):
        return _floats(np.array([value], np.float32))[0]


def subgraph_name(name: str) -> str:
    """The nearest name that a subgraph can have: the parser takes no quotes there."""
    word = re.sub(r"[^A-Za-z0-9_]", "_", name)
    plain = _WORD.fullmatch(word) and word not in TYPE_WORDS and not _READ_AS_NUMBER.match(word)
    return word if plain else f"graph_{word}".rstrip("_")


def is_word(name: str) -> bool:
    return _WORD.fullmatch(name) is not None


def print_string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _word(name: str) -> str:
    return name if is_word(name) else print_string(name)


def _dotted(name: str) -> str:
    return name if all(map(is_word, name.split("."))) else print_string(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(print_name, names))


def _dim(dim: DeclaredDim) -> str:
    return "?" if dim is None else _word(dim) if isinstance(dim, str) else str(dim)


def _floats(flat: Array) -> list[str]:
    texts: list[str] = flat.astype(str).tolist()
    for index in np.flatnonzero(np.isnan(flat) & np.signbit(flat)):
        texts[index] = "-nan"
    return texts


def _elements(array: Array) -> Iterable[str]:
    dtype = dtypes.from_numpy(array.dtype)
    flat = np.ascontiguousarray(array).reshape(-1)
    if dtype == dtypes.STRING:
        return (
            print_string(s.decode(errors="surrogateescape") if isinstance(s, bytes) else s)
            for s in flat.tolist()
        )
    if dtype in (dtypes.FLOAT, dtypes.DOUBLE, dtypes.COMPLEX64, dtypes.COMPLEX128):
        return _floats(flat.view(flat.real.dtype))
    if dtypes.BITS[dtype] in (2, 4):
        flat = to_raw(flat)
    elif dtype in dtypes.FLOATS:
        flat = flat.view(f"uint{8 * flat.itemsize}")
    elif dtype == dtypes.BOOL:
        flat = flat.astype(np.uint8)
    return map(str, flat.tolist())


def _pairs(pairs: Iterable[tuple[str, str | int]]) -> str:
    return "[" + ", ".join(f"{print_string(key)}: {_setting(value)}" for key, value in pairs) + "]"


def _setting(value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    if isinstance(value, str):
        return print_string(value)
    return _pairs(value.items() if isinstance(value, Mapping) else value)


def _header(fields: Mapping[str, Any]) -> str:
    lines = [f"{_INDENT}{key}: {_setting(value)}" for key, value in fields.items() if value]
    return "<\n" + ",\n".join(lines) + "\n>\n" if lines else ""


def print_data(tensor: Tensor) -> str:
    if tensor.external:
        return _pairs(tensor.external.items())
    array = tensor.array()
    return "{}" if array is None else print_elements(array)


def _tensor(tensor: Tensor) -> str:
    parts = [print_type(Type(tensor.dtype, tensor.shape))]
    if is_word(tensor.name):
        parts.append(tensor.name)
    if tensor.external:
        parts.append("=")
    return " ".join([*parts, print_data(tensor)])


def _dense_constant(node: Node, item: Attribute) -> Attribute:
    if item.kind == "sparse_tensor" and not item.ref and (node.domain, node.op) == ("", "Constant"):
        return Attribute("value", "tensor", densified(item.value))
    return item


def _has_syntax(item: Attribute) -> bool:
    return bool(item.ref) or not item.kind.startswith("sparse_tensor")


def _item(kind: str, value: Any, indent: str, headings: Headings | None) -> str:
    match kind:
        case "int":
            return str(int(value))
        case "float":
            return print_float(value)
        case "string":
            return print_string(value)
        case "tensor":
            return _tensor(value)
        case "graph":
            return _graph(value, subgraph_name(value.name), indent, headings)
    return print_type(value)


def _attribute(item: Attribute, indent: str, headings: Headings | None = None) -> str:
    name = _word(item.name)
    if item.ref:
        return f"{name}{': ' if item.kind else ''}{item.kind} = @{_word(item.ref)}"
    if not item.kind.endswith("s"):
        return f"{name} = {_item(item.kind, item.value, indent, headings)}"
    values = ", ".join(_item(item.kind[:-1], value, indent, headings) for value in item.value)
    # The type is written only where the literal does not show it.
    shown = values and item.kind in ("ints", "floats", "strings")
    return f"{name} = [{values}]" if shown else f"{name}: {item.kind} = [{values}]"


def _value(value: Value) -> str:
    name = print_name(value.name)
    if value.tensor:
        return (
            f"{print_type(Type(value.tensor.dtype, value.tensor.shape))} {name} = {print_data(value.tensor)}"
        )
    return f"{print_type(value.type)} {name}" if value.type else name


def _list(values: Iterable[Value], brackets: str, indent: str, width: int = _SHORT_LIST) -> str:
    entries = [_value(value) for value in values]
    if sum(len(entry) + 2 for entry in entries) <= width:
        return brackets[0] + ", ".join(entries) + brackets[1]
    lines = ",\n".join(indent + _INDENT + entry for entry in entries)
    return f"{brackets[0]}\n{lines}\n{indent}{brackets[1]}"


def _graph(graph: Graph, name: str, indent: str, headings: Headings | None) -> str:
    inner = indent + _INDENT
    with_data = any(value.tensor for value in graph.inputs)
    inputs = _list(graph.inputs, "()", indent, 0 if with_data else _SHORT_LIST)
    values = f" {_list(graph.values, '<>', indent, 0)}" if graph.values else ""
    lines = [f"{inner}{print_node(node, inner, headings)}\n" for node in graph.nodes]
    for index, titles in (headings or {}).get(graph, {}).items():
        lines[index] = (
            "\n" * bool(index) + "".join(f"{inner}{MARK}{each}\n" for each in titles) + lines[index]
        )
    body = "".join(lines)
    return f"{name} {inputs} => {_list(graph.outputs, '()', indent)}{values} {{\n{body}{indent}}}"


def _function(function: Function, headings: Headings | None) -> str:
    header = {
        "domain": function.domain,
        "overload": function.overload,
        "opset_import": function.opsets,
        "doc_string": function.doc_string,
    }
    defaults = (_attribute(item, "") for item in function.defaults.items if _has_syntax(item))
    attributes = ", ".join([*map(_word, function.parameters), *defaults])
    name = _word(function.graph.name) + (f" <{attributes}>" if attributes else "")
    return f"{_header(header)}{_graph(function.graph, name, '', headings)}\n"
