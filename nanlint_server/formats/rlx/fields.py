"""Takes the fields out of a payload, each with the type that its op wants."""

import re
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import Any

from nanlint_server.formats.rlx.op_names import near_miss
from nanlint_server.formats.rlx.scanner import StatementError, not_one_of
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.ir.source import Span, TextEdit

_LARGEST = 2**62


def is_integer(value: Any, least: int = 0) -> bool:
    return type(value) is int and least <= value < _LARGEST


def is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e300)


def tagged(value: Any) -> tuple[str, Any]:
    """A variant's name and what it holds. The name is empty for any other value."""
    return next(iter(value.items())) if isinstance(value, dict) and len(value) == 1 else ("", None)


def _word_span(line: str, span: Span) -> Span:
    """A variant's name, without the quotes or blanks around it."""
    text = line[span.start : span.end]
    start = span.end - len(text.lstrip('" \t'))
    return Span(start, start + len(text.strip('" \t,')))


class Fields:
    """Each reader raises StatementError. Fields that the op does not know are ignored, as upstream does."""

    def __init__(self, line: str, statement: Statement, known: Collection[str]) -> None:
        self.line = line
        self.payload = statement.payload
        self.dialect = statement.dialect
        self.known = known
        self.values: dict[str, Any] = self.payload.body if isinstance(self.payload.body, dict) else {}

    @property
    def op_span(self) -> Span:
        """The op's name, without quotes."""
        return self.payload.places[self.payload.op,].key

    def span(self, *path: str) -> Span:
        """The value that these keys lead to, or the nearest one around it."""
        place = self.payload.places.get((self.payload.op, *path))
        return place.value if place else self.span(*path[:-1])

    def fault(self, name: str, complaint: str) -> StatementError:
        return StatementError(
            "bad-attribute", self.span(name), f"`{name}` of `{self.payload.op}` {complaint}"
        )

    def has(self, name: str) -> bool:
        return self.values.get(name) is not None

    def get(self, name: str, fits: Callable[[Any], bool], wanted: str) -> Any:
        if name not in self.values:
            raise self._missing(name, wanted)
        if not fits(self.values[name]):
            raise self.fault(name, f"must be {wanted}")
        return self.values[name]

    def integer(self, name: str, least: int = 0) -> int:
        return int(self.get(name, lambda value: is_integer(value, least), f"an integer of at least {least}"))

    def signed(self, name: str) -> int:
        return int(self.get(name, lambda value: is_integer(value, -_LARGEST), "an integer"))

    def integers(self, name: str, least: int = 0) -> tuple[int, ...]:
        def fits(value: Any) -> bool:
            return isinstance(value, list) and all(is_integer(item, least) for item in value)

        return tuple(self.get(name, fits, f"a list of integers of at least {least}"))

    def number(self, name: str) -> float:
        return float(self.get(name, is_number, "a number"))

    def flag(self, name: str) -> bool:
        return bool(self.get(name, lambda value: type(value) is bool, "`true` or `false`"))

    def axis(self, rank: int, signed: bool = False) -> int:
        axis = self.signed("axis") if signed else self.integer("axis")
        if not -rank <= axis < rank:
            raise self.fault("axis", f"is {axis}, but the operand has rank {rank}")
        return axis % rank

    def choice(self, name: str, choices: Collection[str]) -> str:
        word = self.get(name, lambda value: isinstance(value, str), f"one of {', '.join(choices)}")
        return self._among(word, choices, self.span(name), f"a valid `{name}`")

    def variant(self, choices: Collection[str]) -> str:
        """The one word that is the whole body, as in `Binary(Div)`."""
        op, body = self.payload.op, self.payload.body
        if not isinstance(body, str):
            example = self.dialect.op_text({op: next(iter(choices))})
            raise StatementError("bad-attribute", self.span(), f"`{op}` needs a variant, as in `{example}`")
        return self._among(body, choices, self.span(), f"a variant of `{op}`", is_op=True)

    def word_in(self, name: str, word: str, choices: Collection[str], what: str, is_op: bool = False) -> str:
        """A variant somewhere in a list, where the payload keeps no places."""
        if word in choices:
            return word
        span = self.span(name)
        found = re.compile(rf"\b{re.escape(word)}\b").search(self.line, *span)
        if not found or not word.isidentifier():
            raise self.fault(name, f"holds a word that is not {what}")
        return self._among(word, choices, Span(*found.span()), what, is_op)

    def inside(self, name: str, variant: str) -> Any:
        """What a field such as `{"SlidingWindow":8}` holds, or None if it is another variant."""
        word, content = tagged(self.values.get(name))
        return content if self.meant(word, [variant]) == variant else None

    def meant(self, word: str, choices: Collection[str]) -> str:
        """The choice that a variant's name stands for, or else the name as it is written."""
        if word in choices or not self.dialect.ignores_case:
            return word
        return next((choice for choice in choices if choice.lower() == word.lower()), word)

    def _among(self, word: str, choices: Collection[str], span: Span, what: str, is_op: bool = False) -> str:
        word = self.meant(word, choices)
        if word not in choices:
            meant = near_miss(word, choices) if is_op else None
            rule = "unknown-op" if meant else "bad-attribute"
            raise not_one_of(rule, _word_span(self.line, span), word, [meant] if meant else choices, what)
        return word

    def _missing(self, name: str, wanted: str) -> StatementError:
        op, places = self.payload.op, self.payload.places
        message = f"`{op}` needs the field `{name}`, {wanted}"
        for stray in get_close_matches(name, [key for key in self.values if key not in self.known], n=1):
            if place := places.get((op, stray)):
                fix = f"Change to `{name}`", TextEdit(place.key, name)
                return StatementError("bad-attribute", place.key, message, f"did you mean `{name}`?", fix)
        return StatementError("bad-attribute", self.op_span, message)
