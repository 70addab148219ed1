"""Parses one line of RLX. A line needs no other, so it is parsed once for as long as its text stands."""

import re
from collections.abc import Callable
from typing import NamedTuple

from nanlint_server.formats.rlx.dialect import RLX_DIALECT, Dialect
from nanlint_server.formats.rlx.dtypes import DTYPES, Dims, Typed
from nanlint_server.formats.rlx.payloads import Payload, read_json, read_payload
from nanlint_server.formats.rlx.scanner import Scanner, StatementError, not_one_of
from nanlint_server.ir.source import AttributeLayout, Layout, Span

ID = re.compile(r"%0*([0-9]{1,20})(?![0-9])")
_DIM = re.compile(r"(\??)0*([0-9]{1,18})(?![0-9])")
_WORD = re.compile(r"\w+")
_GRAPH = re.compile("graph")
_GRAPH_NAME = re.compile(r"[A-Za-z0-9_.]+")
_RETURN = re.compile("return")
# What people who come from other frameworks write.
_USUAL_DTYPES = {"float": "f32", "half": "f16", "double": "f64", "bfloat16": "bf16"}
_LONG_DTYPE = re.compile(r"(?:(f)loat|(i)nt|(u)int|(c)omplex)(\d+)")


class Statement(NamedTuple):
    result: Typed  # as declared
    payload: Payload
    operands: tuple[str, ...]
    label: str
    layout: Layout
    spelling: str  # the variant of an element-wise op, else the op
    dialect: Dialect = RLX_DIALECT
    lower: Callable[..., Typed] | None = None  # in place of the op's own, where a field depends on a dim

    def step_name(self, number: int) -> str:
        """For a value inside the statement. A label may hold dots, so `%a.1` could be another statement."""
        name = self.result.name
        return f"{name}.{number}" if name[1].isdigit() else f"{name}.#{number}"


def is_id(text: str) -> bool:
    """Whether `text` is an id as the reader names values: `%07` is not, since it means `%7`."""
    found = ID.fullmatch(text)
    return found is not None and id_of(found) == text


def id_of(found: re.Match[str]) -> str:
    return "%" + found.group(1)


def parse_header(line: str) -> re.Match[str]:
    """The graph's name. Like the rest, it raises StatementError."""
    scanner = Scanner(line)
    scanner.need(_GRAPH, "`graph @name {`")
    scanner.expect("@", "`@` and the graph's name")
    name = scanner.need(_GRAPH_NAME, "the graph's name")
    scanner.expect("{")
    return name


def parse_return(line: str) -> list[re.Match[str]]:
    scanner = Scanner(line)
    scanner.match(_RETURN)
    return _ids(scanner)


def parse_node(line: str) -> Statement:
    scanner = Scanner(line)
    name = scanner.need(ID, "a node such as `%0 = ...`, `return` or `}`")
    scanner.expect("=")
    payload = read_payload(scanner)
    operands, operand_list = [], None
    if scanner.take("("):
        start = scanner.at - 1
        operands = [] if scanner.peek() == ")" else _ids(scanner)
        scanner.expect(")", "`,` or `)`")
        operand_list = Span(start, scanner.at)
    scanner.expect(":", "`:` and the result's type")
    scanner.expect("[", "a shape such as `[?0, 4]`")
    type_start = scanner.at - 1
    result = Typed(id_of(name), dims=_dims(scanner), dtype=read_dtype(scanner))
    type_span = Span(type_start, scanner.at)
    named = [(id_of(found), Span(*found.span())) for found in (name, *operands)]
    return assembled(len(line), result, payload, named, operand_list, type_span, _label(scanner))


def assembled(
    length: int,
    result: Typed,
    payload: Payload,
    named: list[tuple[str, Span]],
    operand_list: Span | None,
    type_span: Span,
    label: str,
) -> Statement:
    """`named` holds the result, then the operands."""
    names, spans = zip(*named, strict=True)
    op_span = payload.places[payload.op,].key if payload.op == "Constant" else payload.span
    fields = tuple(
        AttributeLayout(path[1], *place) for path, place in payload.places.items() if len(path) == 2
    )
    data = payload.places.get(("Constant", "data"))
    layout = Layout(
        length, spans[:1], op_span, spans[1:], operand_list, fields, type_span, data and data.value
    )
    return Statement(result, payload, names[1:], label, layout, _spelling(payload))


def _spelling(payload: Payload) -> str:
    has_variant = payload.op in ("Activation", "Binary", "Compare") and isinstance(payload.body, str)
    return (has_variant and payload.body) or payload.op


def _ids(scanner: Scanner) -> list[re.Match[str]]:
    ids = [scanner.need(ID, "an id such as `%0`")]
    while scanner.take(","):
        ids.append(scanner.need(ID, "an id such as `%0`"))
    return ids


def _dims(scanner: Scanner) -> Dims:
    dims: list[int | str] = []
    while not scanner.take("]"):
        if dims:
            scanner.expect(",", "`,` or `]`")
        mark, digits = scanner.need(_DIM, "a size, or a dynamic dim such as `?0`").groups()
        dims.append(mark + digits if mark else int(digits))
    return tuple(dims)


def read_dtype(scanner: Scanner, ignores_case: bool = False) -> int:
    word = scanner.need(_WORD, "a dtype such as `f32`")
    name = word.group().lower() if ignores_case else word.group()
    if name in DTYPES:
        return DTYPES[name]
    long = _LONG_DTYPE.fullmatch(name)
    meant = "".join(long.groups("")) if long else _USUAL_DTYPES.get(name, "")
    raise not_one_of("syntax", Span(*word.span()), word.group(), DTYPES, "an RLX dtype", meant)


def _label(scanner: Scanner) -> str:
    label = ""
    if scanner.take("#"):
        if scanner.peek() != '"':
            hint = "`#` starts a label; a comment starts with `//` and takes a whole line"
            raise StatementError(
                "syntax", scanner.here(), "expected a label in double quotes after `#`", hint
            )
        label = read_json(scanner)
    if scanner.peek():
        raise scanner.expected("the end of the line")
    return label
