"""Reads an op's payload, in the JSON form or the value form, into the values that JSON would give."""

import base64
import binascii
import json
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

from nanlint_server import limits
from nanlint_server.formats.rlx.scanner import Scanner, StatementError
from nanlint_server.ir.source import Span

Path = tuple[str, ...]

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPERANDS = re.compile(r"\([ \t]*(?:[%)]|$)")
_NUMBER = re.compile(r"[-+]?(?:inf\b|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_NAN = re.compile(r"nan\b(?:\(0x([0-9a-fA-F]{16}|[0-9a-fA-F]{8})\))?")
STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_BYTES = re.compile(r'b64"([^"]*)"')
_ESCAPE = re.compile(r"\\(?:u\{([0-9a-fA-F]{1,6})\}|(.))")
_ESCAPED = {'"': '"', "\\": "\\", "n": "\n", "t": "\t", "r": "\r"}
WORDS = {"none": None, "true": True, "false": False}
# An op, a field and a variant inside it. Nothing deeper is ever pointed at.
_PLACED_DEPTH = 3


class FieldSpans(NamedTuple):
    key: Span  # without quotes
    value: Span


class Payload(NamedTuple):
    """`{"Softmax":{"axis":-1}}` and `Softmax{axis: -1}` have the same op and body."""

    op: str
    body: Any
    places: dict[Path, FieldSpans]  # by the keys that lead there, the op first
    span: Span


def read_payload(scanner: Scanner) -> Payload:
    reader = PayloadReader(scanner)
    is_json = scanner.peek() in ("{", '"')
    start = scanner.at
    value = reader.json(()) if is_json else reader.variant((), scanner.need(NAME, "an op"))
    span = Span(start, scanner.at)
    if isinstance(value, str):
        name = Span(start + is_json, scanner.at - is_json)
        return Payload(value, None, {(value,): FieldSpans(name, span)}, span)
    if len(value) != 1:
        raise StatementError("syntax", span, f"a payload names one op, but this one has {len(value)} keys")
    ((op, body),) = value.items()
    return Payload(op, body, reader.places, span)


def read_json(scanner: Scanner) -> Any:
    try:
        value, scanner.at = _JSON.raw_decode(scanner.text, scanner.at)
    except json.JSONDecodeError as error:
        scanner.at = error.pos
        if error.msg.startswith("Expecting"):
            raise scanner.expected(_JSON_WANTS.get(error.msg[10:13], "a JSON value")) from None
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        raise StatementError("syntax", scanner.here(), f"{cause.lower()} in JSON") from None
    except RecursionError:
        raise too_deep(scanner) from None
    except ValueError:
        hint = "NaN and infinity need the value form, as in `Clamp{min: 0.0, max: inf}`"
        raise StatementError("syntax", scanner.here(), "this holds a number that JSON cannot", hint) from None
    return value


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)


_JSON = json.JSONDecoder(parse_constant=_refuse)
_JSON_WANTS = {"','": "`,` or a closing bracket", "':'": "`:`", "pro": "a key in double quotes"}


def too_deep(scanner: Scanner) -> StatementError:
    return StatementError("syntax", scanner.here(), f"the payload nests more than {limits.NESTING} deep")


class PayloadReader:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.places: dict[Path, FieldSpans] = {}

    def json(self, path: Path) -> Any:
        scanner = self.scanner
        if scanner.peek() != "{" or len(path) == _PLACED_DEPTH:
            return read_json(scanner)
        scanner.at += 1
        fields = {}
        for _ in self.items("}", trailing_comma=False):
            if scanner.peek() != '"':
                raise scanner.expected("a key in double quotes")
            start, key = scanner.at, read_json(scanner)
            fields[key] = self.field((*path, key), Span(start + 1, scanner.at - 1), self.json)
        return fields

    def items(self, closer: str, trailing_comma: bool = True) -> Iterator[None]:
        """Yields before each item of a list whose opening bracket has been read."""
        done = self.scanner.take(closer)
        while not done:
            yield
            if not self.scanner.take(","):
                self.scanner.expect(closer, f"`,` or `{closer}`")
                return
            done = trailing_comma and self.scanner.take(closer)

    def field(self, path: Path, key: Span, read: Callable[[Path], Any]) -> Any:
        self.scanner.expect(":")
        self.scanner.peek()
        start = self.scanner.at
        value = read(path)
        self.places[path] = FieldSpans(key, Span(start, self.scanner.at))
        return value

    def variant(self, path: Path, name: re.Match[str]) -> Any:
        scanner, inner = self.scanner, (*path, name.group())
        bracket = scanner.text[scanner.at : scanner.at + 1]
        if bracket not in ("{", "(") or (not path and _OPERANDS.match(scanner.text, scanner.at)):
            return name.group()
        start = scanner.at
        body = self.value(inner)
        span = Span(start, scanner.at)
        if bracket == "(" and len(body) == 1:
            body, span = body[0], Span(start + 1, scanner.at - 1)
        self.places[inner] = FieldSpans(Span(*name.span()), span)
        return {name.group(): body}

    def value(self, path: Path) -> Any:
        scanner = self.scanner
        if len(path) > limits.NESTING:
            raise too_deep(scanner)
        for opener, closer in ("[]", "()"):
            if scanner.take(opener):
                return [self.value((*path, "")) for _ in self.items(closer)]
        if scanner.take("{"):
            return dict(self.entry(path) for _ in self.items("}"))
        if found := scanner.match(_NUMBER):
            return number_of(found.group())
        if found := scanner.match(_NAN):
            return nan_of(found.group(1))
        if found := scanner.match(_BYTES):
            return decoded(found.group(1), Span(*found.span()))
        if found := scanner.match(STRING):
            return unescaped(found)
        name = scanner.need(NAME, "a value")
        return WORDS[name.group()] if name.group() in WORDS else self.variant(path, name)

    def entry(self, path: Path) -> tuple[str, Any]:
        quoted = self.scanner.match(STRING)
        found = quoted or self.scanner.need(NAME, "a field's name")
        key = unescaped(found) if quoted else found.group()
        return key, self.field((*path, key), Span(*found.span(1 if quoted else 0)), self.value)


def number_of(text: str) -> int | float:
    digits = text.lstrip("+-")
    return int(text) if digits.isdigit() and len(digits) < 40 else float(text)


def nan_of(digits: str | None) -> float:
    bits = bytes.fromhex(digits or "7fc00000")
    return float(struct.unpack(">f" if len(bits) == 4 else ">d", bits)[0])


def decoded(digits: str, span: Span) -> bytes:
    try:
        return base64.b64decode(digits, validate=True)
    except (binascii.Error, ValueError):
        raise StatementError("syntax", span, "this is not standard, padded base64") from None


def unescaped(string: re.Match[str]) -> str:
    def character(escape: re.Match[str]) -> str:
        code, letter = escape.groups()
        if letter in _ESCAPED:
            return _ESCAPED[letter]
        if code and (point := int(code, 16)) <= 0x10FFFF and not 0xD800 <= point <= 0xDFFF:
            return chr(point)
        span = Span(*escape.span()).shifted(string.start(1))
        hint = r"the escapes are `\"`, `\\`, `\n`, `\t`, `\r` and `\u{hex}`"
        raise StatementError("syntax", span, f"`{escape.group()}` is not an escape", hint)

    return _ESCAPE.sub(character, string.group(1))
