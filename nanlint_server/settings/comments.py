"""Reads what follows `nanlint:` in a comment."""

import re
from typing import NamedTuple

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.printer import print_string
from nanlint_server.settings.rule_names import rule_name
from nanlint_server.settings.targets import accumulator_name, target_names
from nanlint_server.settings.values import bounds, one_of, precision_name, quoted, words

DIRECTIVES = ("range", "precision", "keep", "target", "accumulate", "ignore", "ignore-file")

# A quoted name, the start of a remark, or a word.
_TOKEN = re.compile(r'"((?:[^"\\]|\\.)*)"(?!\S)|(#|//|--(?!\S))|(\S+)')


class Range(NamedTuple):
    name: str
    low: float
    high: float

    def as_comment(self) -> str:
        """What follows the comment's mark."""
        return f"nanlint: range {print_string(self.name)} {self.low!r} {self.high!r}"


class Precision(NamedTuple):
    name: str


class TargetNames(NamedTuple):
    names: tuple[str, ...]


class Accumulate(NamedTuple):
    name: str


class KeepStatement:
    pass


class Ignore(NamedTuple):
    rules: frozenset[str]


class IgnoreFile(NamedTuple):
    rules: frozenset[str]


def parse_directive(
    text: str,
) -> Range | Precision | TargetNames | Accumulate | KeepStatement | Ignore | IgnoreFile:
    """Raises NanlintError for a bad one. A remark may follow, after `#`, `//` or `--`."""
    tokens = _tokens(text)
    if not tokens:
        raise NanlintError(f"`nanlint:` needs one of {', '.join(map(quoted, DIRECTIVES))} after it")
    keyword, rest = one_of(tokens[0], DIRECTIVES, "setting"), tokens[1:]
    if keyword == "range":
        if len(rest) != 3:
            raise NanlintError("`range` takes an input's name and two numbers, as in `range mask 0 1`")
        return Range(rest[0], *bounds(rest[0], rest[1:]))
    if keyword == "precision":
        if len(rest) != 1:
            raise NanlintError("`precision` takes one type, `f16` or `bf16`")
        return Precision(precision_name(rest[0]))
    if keyword == "target":
        if not (names := target_names(rest)):
            raise NanlintError("`target` needs the name of a backend, as in `target onnxruntime`")
        return TargetNames(names)
    if keyword == "accumulate":
        if len(rest) != 1:
            raise NanlintError("`accumulate` takes one type, `f16` or `f32`")
        return Accumulate(accumulator_name(rest[0]))
    if keyword == "keep":
        if rest:
            raise NanlintError(
                "`keep` marks the statement that it stands on; put a reason after `--`, "
                "and a pattern in `keep` of a settings file"
            )
        return KeepStatement()
    rules = frozenset(map(rule_name, words(" ".join(rest))))
    if not rules:
        raise NanlintError(f"`{keyword}` needs a rule, as in `{keyword} broadcast-needs-expand`")
    return Ignore(rules) if keyword == "ignore" else IgnoreFile(rules)


def _tokens(text: str) -> list[str]:
    tokens = []
    for found in _TOKEN.finditer(text):
        name, remark, word = found.groups()
        if remark:
            break
        tokens.append(word or re.sub(r"\\(.)", r"\1", name))
    return tokens
