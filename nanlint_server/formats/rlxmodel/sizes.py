"""Sizes that depend on the dims: `seq`, `?0`, `h*w*4`, `seq*seq*2-seq`, `(audio)/256+1`."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from nanlint_server.formats.rlx.scanner import StatementError
from nanlint_server.formats.rlxmodel.tokens import FreeScanner, respelt
from nanlint_server.ir.source import Span

SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]*+|\?[0-9]{1,9}(?![0-9])")
_INTEGER = re.compile(r"-?[0-9]{1,18}(?![\w.])")
_NEGATIVE = re.compile(r"-[0-9]{1,18}(?![\w.])")
_SUBTRACTED = re.compile(rf"-({SYMBOL.pattern})")


class Term(NamedTuple):
    factor: int
    symbols: tuple[str, ...]


class Formula(NamedTuple):
    """The sum of `divided`, over `divisor` and rounded down, plus the sum of `added`."""

    text: str  # without blanks, and with each symbol under its name
    divided: tuple[Term, ...]
    divisor: int = 1
    added: tuple[Term, ...] = ()


class FormulaReader:
    """`name` gives the name of the symbol that is written at a span."""

    def __init__(self, scanner: FreeScanner, name: Callable[[str, Span], str]) -> None:
        self.scanner, self.name = scanner, name
        self.text = ""

    def formula(self) -> Formula:
        if not self._take("("):
            terms = self._sum()
            return Formula(self.text, terms)
        terms = self._sum()
        for mark in ")/":
            self.scanner.expect(mark)
        self.text += ")/"
        start, divisor = self.scanner.next, self._integer("a divisor")
        if divisor < 1:
            raise StatementError("syntax", Span(start, self.scanner.at), "a divisor is at least 1")
        added = self._more("")
        return Formula(self.text, terms, divisor, added)

    def _sum(self) -> tuple[Term, ...]:
        factor, symbols = 1, [self._symbol(self.scanner.need(SYMBOL, "a size, or a dim such as `?0`"))]
        while self._take("*"):
            if len(symbols) == 1 and (found := self.scanner.match(SYMBOL)):
                symbols.append(self._symbol(found))
            else:
                factor = self._integer("a whole number")
        return Term(factor, tuple(symbols)), *self._more(symbols[0] if len(symbols) == 2 else "")

    def _more(self, bare: str) -> tuple[Term, ...]:
        """The later terms. Only the symbol `bare` may stand in them without a factor."""
        scanner, terms = self.scanner, list[Term]()
        while True:
            start = scanner.next
            if found := scanner.match(_NEGATIVE):
                self.text += found.group()
                return *terms, Term(int(found.group()), ())
            if found := scanner.match(_SUBTRACTED):
                self.text += "-"
                sign, symbol = -1, self._symbol(found, 1)
            elif not self._take("+"):
                return tuple(terms)
            elif found := scanner.match(SYMBOL):
                sign, symbol = 1, self._symbol(found)
            else:
                return *terms, Term(self._integer("a whole number or a dim"), ())
            has_factor = self._take("*")
            terms.append(Term(sign * (self._integer("a whole number") if has_factor else 1), (symbol,)))
            if symbol != bare and (sign < 0 or not has_factor):
                right = f"+{symbol}*{terms[-1].factor}"
                raise respelt(
                    Span(start, scanner.at), f"another dim is added with a factor: `{right}`", right
                )

    def _take(self, mark: str) -> bool:
        found = self.scanner.take(mark)
        self.text += mark * found
        return found

    def _symbol(self, found: re.Match[str], group: int = 0) -> str:
        word = found.group(group)
        name = self.name(f"?{int(word[1:])}" if word[0] == "?" else word, Span(*found.span(group)))
        self.text += name
        return name

    def _integer(self, what: str) -> int:
        number = int(self.scanner.need(_INTEGER, what).group())
        self.text += str(number)
        return number


@lru_cache(maxsize=256)
def formula_of(dim: str) -> Formula:
    """Of a dim that was read before."""
    return FormulaReader(FreeScanner(dim), lambda word, _: word).formula()
