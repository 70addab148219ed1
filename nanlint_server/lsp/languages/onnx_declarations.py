"""Where the cursor is in the header or a signature of ONNX text, however unfinished the text is.

The reader gives up on a graph that has no body yet, so this goes by the brackets alone.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
CONTAINERS = ("seq", "optional", "map", "sparse_tensor")
VALUE_LISTS = ("inputs", "outputs", "values")


@dataclass
class Bracket:
    """One that is still open. The file itself is the outermost."""

    role: str  # file, header, opsets, one of VALUE_LISTS or CONTAINERS, body, attributes, or "" for any other
    closer: str = ""
    entry: list[str] = field(default_factory=list)  # the tokens since the last comma; a pair is its closer
    firsts: list[str] = field(default_factory=list)  # the first token of each entry before that


def open_brackets(tokens: Iterable[re.Match[str]], outermost: str) -> list[Bracket]:
    stack = [Bracket(outermost)]
    for token in (found[0] for found in tokens if found[0][0] != "#"):
        if token == "(" and stack[-1].role == "header":
            stack.pop()  # it was never closed, and the graph has begun
        inner = stack[-1]
        if token in _CLOSERS:
            stack.append(Bracket(_role(inner, token), _CLOSERS[token]))
        elif any(each.closer == token for each in stack):
            while (closed := stack.pop()).closer != token:
                pass
            stack[-1].entry = [] if closed.role == "body" else [*stack[-1].entry, token]
        elif token == ",":
            inner.firsts += inner.entry[:1]
            inner.entry = []
        else:
            inner.entry.append(token)
    return stack


def _role(around: Bracket, opener: str) -> str:
    entry = around.entry
    if around.role == "file" or (around.role == "attributes" and "=" in entry):
        if opener == "(":
            return "outputs" if entry[-1:] == ["=>"] else "inputs"
        if opener == "<":
            return "values" if entry[-2:] == ["=>", ")"] else "" if entry else "header"
        return "body" if opener == "{" else ""
    if around.role == "header":
        return "opsets" if entry == ["opset_import", ":"] and opener == "[" else ""
    if around.role == "body":
        return "attributes" if opener == "<" else ""
    if around.role in (*VALUE_LISTS, *CONTAINERS) and opener == "(" and len(entry) == 1:
        return entry[0] if entry[0] in CONTAINERS else ""
    return ""


def later_keys(tokens: Iterable[re.Match[str]], closer: str) -> list[str]:
    """The tokens before each colon, from the cursor to the end of its list."""
    keys, last = [], ""
    for token in (found[0] for found in tokens if found[0][0] != "#"):
        if token[0] in (closer, ">", "(", "{"):
            break
        if token == ":":
            keys.append(last)
        last = token
    return keys
