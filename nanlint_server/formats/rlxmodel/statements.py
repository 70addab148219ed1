"""Parses one statement. It needs only the header's dims, so it is not parsed again while its text stands."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nanlint_server.formats.rlx.dtypes import Dims, Typed, element_count
from nanlint_server.formats.rlx.op_names import OP_NAMES
from nanlint_server.formats.rlx.ops import OPS
from nanlint_server.formats.rlx.payloads import NAME, FieldSpans, Payload
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlx.signatures import SIGNATURES
from nanlint_server.formats.rlx.statements import Statement, assembled, read_dtype
from nanlint_server.formats.rlxmodel.constants import const_bytes
from nanlint_server.formats.rlxmodel.dialect import LEAVES, MODEL_DIALECT
from nanlint_server.formats.rlxmodel.sized_ops import sized_lowering
from nanlint_server.formats.rlxmodel.tokens import GAP, LABEL, FreeScanner, name_of, position_of, respelt
from nanlint_server.formats.rlxmodel.values import ValueReader
from nanlint_server.ir.source import Span

Named = tuple[str, Span]

KEYWORD_OPS = {**LEAVES, "const": "Constant"}
_RETURN, _AS, _NAME, _ORIGIN, _VAR = (
    re.compile(rf"{word}\b") for word in ("return", "as", "name", "origin", "var")
)
_SIZE = re.compile(r"[0-9]{1,18}(?![\w.])")
# A label that starts the next statement is no output.
_OUTPUT = re.compile(rf"{LABEL.pattern}(?!{GAP}=(?!{GAP}%))")
# RLX reads the name of an op or a variant in any letter case. `Fields` sees to the variants inside a field.
_BY_LOWER_CASE = {word.lower(): word for word in (*SIGNATURES, *OP_NAMES)}


class Written(NamedTuple):
    """Spans count from the statement's start."""

    text: str
    statement: Statement
    is_variable: bool
    undeclared: list[Named]  # the dims that it names and the header lacks
    bodies: list[Span]  # of the graphs inside it


class Returned(NamedTuple):
    value: Named
    variable: Named | None  # the one whose next value this is
    alias: str
    end: int


class StatementReader(ValueReader):
    """Each method raises StatementError."""

    def __init__(self, scanner: FreeScanner, dims: Mapping[str, str]) -> None:
        super().__init__(scanner, dims)
        self.bodies: list[Span] = []

    def variant_name(self, word: str) -> str:
        return proper_case(word)

    def statement(self) -> Written:
        scanner = self.scanner
        named = [self._label("a statement such as `%y = ...`, or `return`")]
        name = named[0][0]
        scanner.expect("=")
        payload, leaf = self._payload(name)
        while found := scanner.match(LABEL):
            named.append((name_of(found.group()), Span(*found.span())))
            if not scanner.take(","):
                break
        if scanner.peek() == "%" or (scanner.peek() == "(" and len(named) == 1):
            raise scanner.expected(
                "`,` before the next operand" if len(named) > 1 else "the operands without brackets"
            )
        operands = Span(named[1][1].start, named[-1][1].end) if len(named) > 1 else None
        scanner.expect(":", "`:` and the result's type")
        start = scanner.next
        if scanner.peek() == "[":
            raise scanner.expected("a dtype before the shape, as in `f32[2, 4]`")
        result = Typed(name, read_dtype(scanner, ignores_case=True), self._dims())
        type_span, has_formula = Span(start, scanner.at), self.has_formula
        label = self._note(name)
        is_variable = bool(scanner.match(_VAR)) or leaf == "var"
        payload = _with_data(payload, result, label, leaf == "const")
        statement = assembled(scanner.at, result, payload, named, operands, type_span, label)
        statement = statement._replace(dialect=MODEL_DIALECT, lower=sized_lowering(statement, has_formula))
        return Written(scanner.text[: scanner.at], statement, is_variable, self.undeclared, self.bodies)

    def graph_name(self) -> Named:
        """After the keyword. The opening brace is read too."""
        self.scanner.expect("@", "`@` and the graph's name")
        name = self.word_or_string("the graph's name")
        self.scanner.expect("{")
        return name

    def outputs(self) -> Iterator[Returned]:
        """After `return`."""
        scanner = self.scanner
        while found := scanner.match(_OUTPUT):
            value, variable = (name_of(found.group()), Span(*found.span())), None
            if scanner.take("="):
                value, variable = self._label("the variable's next value"), value
            alias = self.word_or_string("the output's name")[0] if scanner.match(_AS) else ""
            yield Returned(value, variable, alias, scanner.at)
            if not scanner.take(","):
                return

    def graph(self) -> str:
        """The body of an op. Its labels are its own, and what it computes is not analysed."""
        scanner, (name, _) = self.scanner, self.graph_name()
        start, defined, count = scanner.at - 1, set[str](), 0
        while not scanner.match(_RETURN):
            inner = StatementReader(scanner, self.dims)
            inner.depth, inner.undeclared, inner.bodies = self.depth, self.undeclared, self.bodies
            statement = inner.statement().statement
            own, (span,) = statement.result.name, statement.layout.outputs
            for operand in zip(statement.operands, statement.layout.inputs, strict=True):
                _check_defined(operand, defined)
            if position_of(own) not in (None, count):
                raise StatementError("syntax", span, misnumbered(own, count))
            if own in defined:
                raise StatementError("redefined-value", span, f"`{own}` is already defined")
            defined |= {own, f"%{count}"}
            count += 1
        for output in self.outputs():
            _check_defined(output.value, defined)
        scanner.expect("}")
        self.bodies.append(Span(start, scanner.at))
        return f"graph @{name}"

    def _label(self, what: str) -> Named:
        found = self.scanner.need(LABEL, what)
        return name_of(found.group()), Span(*found.span())

    def _payload(self, name: str) -> tuple[Payload, str]:
        """Also gives the keyword, if the op is written as one."""
        scanner = self.scanner
        word = scanner.need(NAME, "an op, such as `MatMul` or `Activation(Relu)`")
        key, leaf = Span(*word.span()), word.group()
        if leaf == "const":
            start, values = scanner.next, self.value(("Constant", "data"))
            place = FieldSpans(key, Span(start, scanner.at))
            places = {("Constant",): place, ("Constant", "data"): place}
            return Payload("Constant", values, places, Span(key.start, scanner.at)), leaf
        if leaf in LEAVES and scanner.peek() not in ("{", "("):
            if position_of(name) is not None:
                message = (
                    f"`{leaf}` takes its name from the label, as in `%x = {leaf}`, and `{name}` is a number"
                )
                raise StatementError("syntax", key, message)
            return Payload(
                LEAVES[leaf], {"name": name[1:]}, {(LEAVES[leaf],): FieldSpans(key, key)}, key
            ), leaf
        value, span = self.variant((), word), Span(key.start, scanner.at)
        if isinstance(value, str):
            return Payload(value, None, {(value,): FieldSpans(key, span)}, span), ""
        ((op, body),) = value.items()
        if op in OPS:
            self._refuse_quoted_variants()
        return Payload(op, body, self.places, span), ""

    def _refuse_quoted_variants(self) -> None:
        """As JSON has them. Of the ops that are modelled, only `name` holds a string."""
        for path, (_, span) in self.places.items():
            text = self.scanner.text
            if (
                text[span.start] == '"'
                and path[-1] != "name"
                and NAME.fullmatch(text, span.start + 1, span.end - 1)
            ):
                raise respelt(
                    span, "a variant is written without quotes", text[span.start + 1 : span.end - 1]
                )

    def _dims(self) -> Dims:
        scanner = self.scanner
        scanner.expect("[", "a shape such as `[2, 4]`")
        return tuple(
            int(found.group()) if (found := scanner.match(_SIZE)) else self.formula().text
            for _ in self.items("]")
        )

    def _note(self, name: str) -> str:
        """Reads `name` and `origin`, and gives the node's name."""
        scanner, label = self.scanner, node_name(name)
        self.places = {}
        if scanner.match(_NAME):
            start, given = scanner.next, self.value(())
            if given is not None and scanner.text[start] != '"':
                raise StatementError(
                    "syntax", Span(start, scanner.at), "a `name` is a string in double quotes"
                )
            label = given or ""
        if scanner.match(_ORIGIN):
            self.value(())
        return label


def node_name(label: str) -> str:
    """Of a statement that has no `name`."""
    return label[1:] if position_of(label) is None else ""


def proper_case(word: str) -> str:
    return _BY_LOWER_CASE.get(word.lower(), word)


def misnumbered(name: str, position: int) -> str:
    return f"a number in a label is the statement's position, so `{name}` must be `%{position}` here"


def _check_defined(use: Named, defined: set[str]) -> None:
    if use[0] not in defined:
        raise StatementError("undefined-value", use[1], f"`{use[0]}` is not defined above, in this body")


def _with_data(payload: Payload, result: Typed, label: str, is_const: bool) -> Payload:
    """What a constant holds is known only once its type is read."""
    if is_const:
        data = const_bytes(payload.body, result, payload.span, payload.places["Constant",].value)
        return payload._replace(body={"data": data})
    # RLX writes this for a weight that it has taken out of the graph.
    if (
        payload.op == "Constant"
        and payload.body in ({"data": []}, {"data": b""})
        and element_count(result.dims)
    ):
        return Payload("Param", {"name": label}, {("Param",): payload.places["Constant",]}, payload.span)
    return payload
