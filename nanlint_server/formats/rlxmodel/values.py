"""Reads a value into what JSON would give. It has more forms than the value form of `.rlx`, and no JSON."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from nanlint_server import limits
from nanlint_server.formats.rlx import payloads
from nanlint_server.formats.rlx.payloads import FieldSpans, Path, PayloadReader
from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel.sizes import Formula, FormulaReader
from nanlint_server.formats.rlxmodel.tokens import GAP, FreeScanner, respelt
from nanlint_server.ir.source import LINE_BREAK, Span

_NUMBER = re.compile(r"(?:-?inf|-?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?|-\.[0-9]++)(?![\w.])")
_NAN = re.compile(rf"nan\b(?:{GAP}\({GAP}0x([0-9a-fA-F]{{16}}|[0-9a-fA-F]{{8}}){GAP}\))?")
_BLOCK = re.compile(r'"""(?:\r\n?|\n)(.*?)"""', re.DOTALL)
_TRAILING_BLANKS = re.compile(r"[ \t]+(?=[\r\n])")
_BYTES = re.compile(r'b64"([A-Za-z0-9+/=\s]*+)"')
_ARITHMETIC = re.compile(rf"{GAP}[-+*]")
# A version such as 1.2.0 is one token.
_DOTTED = re.compile(r"[0-9][\w.]*+")


class ValueReader(PayloadReader):
    """`dims` has the name of each symbol that has one, under that name and under its number."""

    scanner: FreeScanner

    def __init__(self, scanner: FreeScanner, dims: Mapping[str, str]) -> None:
        super().__init__(scanner)
        self.dims = dims
        self.undeclared: list[tuple[str, Span]] = []
        self.has_formula = False
        self.depth = 0

    def graph(self) -> str:
        """A graph that stands as a value, after its keyword."""
        raise StatementError("syntax", self.scanner.here(), "a graph cannot stand here")

    def variant_name(self, word: str) -> str:
        return word

    def value(self, path: Path) -> Any:
        if self.depth == limits.NESTING:
            raise payloads.too_deep(self.scanner)
        self.depth += 1
        found = self._value(path)
        self.depth -= 1
        return found

    def _value(self, path: Path) -> Any:
        scanner = self.scanner
        if found := scanner.match(_NUMBER):
            return payloads.number_of(found.group())
        if scanner.take("["):
            return [self.value((*path, "")) for _ in self.items("]")]
        if scanner.take("{"):
            return dict(self.entry(path) for _ in self.items("}"))
        if scanner.take("#{"):
            return dict(self._pair(path) for _ in self.items("}"))
        if scanner.take("("):
            return scanner.expect(")")
        if scanner.peek() == '"':
            return self.string()
        if scanner.peek() == "?":
            return self._sized()
        if found := scanner.match(_NAN):
            return payloads.nan_of(found.group(1))
        if scanner.text.startswith('b64"', scanner.next):
            found = scanner.need(_BYTES, "base64 and its closing quote")
            return payloads.decoded("".join(found.group(1).split()), Span(*found.span()))
        name = scanner.need(payloads.NAME, "a value")
        word = name.group()
        if word in payloads.WORDS:
            return payloads.WORDS[word]
        if word == "graph":
            return self.graph()
        if _ARITHMETIC.match(scanner.text, scanner.at) or (
            word in self.dims and scanner.peek() not in ("{", "(")
        ):
            scanner.at = name.start()
            return self._sized()
        return self.variant(path, name)

    def variant(self, path: Path, name: re.Match[str]) -> Any:
        scanner, word = self.scanner, self.variant_name(name.group())
        inner, start = (*path, word), scanner.next
        if scanner.take("("):
            first, items = scanner.next, []
            for _ in self.items(")"):
                items.append(self.value((*inner, "")))
                end = scanner.at
            if not items:
                return word
            body, span = (items[0], Span(first, end)) if len(items) == 1 else (items, Span(start, scanner.at))
        elif scanner.peek() == "{":
            body, span = self.value(inner), Span(start, scanner.at)
        else:
            return word
        self.places[inner] = FieldSpans(Span(*name.span()), span)
        return {word: body}

    def field(self, path: Path, key: Span, read: Callable[[Path], Any]) -> Any:
        self.scanner.expect(":")
        start, value = self.scanner.next, read(path)
        self.places[path] = FieldSpans(key, Span(start, self.scanner.at))
        return value

    def string(self) -> str:
        scanner = self.scanner
        if not scanner.text.startswith('"""', scanner.next):
            return payloads.unescaped(scanner.need(payloads.STRING, "a string and its closing quote"))
        if found := scanner.match(_BLOCK):
            return LINE_BREAK.sub("\n", found.group(1))
        span = Span(scanner.next, scanner.next + 3)
        if LINE_BREAK.match(scanner.text, span.end):
            raise StatementError("syntax", span, 'this text has no closing `"""`')
        if blanks := _TRAILING_BLANKS.match(scanner.text, span.end):
            raise respelt(Span(*blanks.span()), 'no blanks may follow an opening `"""`', "", "Remove them")
        raise StatementError("syntax", span, 'a text in `"""` starts on the next line')

    def word_or_string(self, what: str) -> tuple[str, Span]:
        """A name, which is quoted if it is odd."""
        scanner, start = self.scanner, self.scanner.next
        word = self.string() if scanner.peek() == '"' else scanner.need(payloads.NAME, what).group()
        return word, Span(start, scanner.at)

    def version(self) -> tuple[str, Span]:
        found = self.scanner.match(_DOTTED)
        return (
            (found.group(), Span(*found.span())) if found else self.word_or_string("a version such as 0.2.18")
        )

    def formula(self) -> Formula:
        return FormulaReader(self.scanner, self._dim_name).formula()

    def _sized(self) -> Formula:
        self.has_formula = True
        return self.formula()

    def _dim_name(self, word: str, span: Span) -> str:
        if word not in self.dims and word[0] != "?":
            self.undeclared.append((word, span))
        return self.dims.get(word, word)

    def _pair(self, path: Path) -> tuple[str, Any]:
        start, key = self.scanner.next, str(self.value((*path, "")))
        return key, self.field((*path, key), Span(start, self.scanner.at), self.value)
