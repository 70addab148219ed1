"""Where to go on after an error, so that a broken statement costs that statement alone.

The grammar ignores lines, but people do not. Here a string ends with its line, and a line that looks
like the start of a statement is taken for one.
"""

import re

from nanlint_server.formats.onnx_text.cursor import SPACE, WORD, unquote
from nanlint_server.formats.onnx_text.values import TYPE_WORDS

_STRING = r'"(?:[^"\\\n]++|\\.)*+"'
_NAME = rf"(?:{_STRING}|{WORD})"
_OUTPUTS = rf"(?:\[ *+{_NAME}? *+\][ \t]*+)?((?:,[ \t]*+)*+{_NAME}(?:(?:[ \t]*+,)++[ \t]*+{_NAME})*+)"
_NODE_OUTPUTS = re.compile(rf"{_OUTPUTS}[ \t]*+=")
_NODE_START = re.compile(rf"{_OUTPUTS}[ \t]*+=[ \t]*+{_NAME}(?:[.:]{_NAME})*+[ \t]*+(?:<|\((?![^\n<]*=>))")
_BODY_TOKEN = re.compile(rf"{_STRING}|#[^\n]*|=>|[{{}}<>()\n]")
_SPACE = re.compile(SPACE)
_NAMES = re.compile(_NAME)
_TYPE = rf"(?:{'|'.join(sorted(TYPE_WORDS))})\b"
_NEXT_ENTRY = rf'(?:,{SPACE}|\n[ \t]*+)(?P<entry>{_TYPE}(?:[\[(]|[ \t]++["\w]))|#[^\n]*'
_ENTRY_OR_END = {
    ")": re.compile(rf"{_NEXT_ENTRY}|(?P<end>\){SPACE}(?:=>|[<{{])|=>|(?<=\n)[ \t]*+[<{{])"),
    ">": re.compile(rf"{_NEXT_ENTRY}|(?P<end>>{SPACE}\{{|(?<=\n)[ \t]*+\{{)"),
}
_BODY_START = re.compile(rf"(?:[)>]{SPACE}|\n[ \t]*+)(\{{)")
_GRAPH_START = re.compile(
    rf"^(?:<{SPACE}{WORD}{SPACE}:|[ \t]*+{_NAME}[ \t]*+(?:<[^\n>]*+>[ \t]*+)?\([^\n]*=>)", re.M
)


def _after_space(text: str, pos: int) -> int:
    found = _SPACE.match(text, pos)
    return found.end() if found else pos


def next_statement(text: str, start: int, error: int) -> tuple[int, int]:
    """Where the broken node at `start` ends, and where the next node or the body's `}` is."""
    opened: list[str] = []  # brackets, with "graph" for a subgraph's brace
    signature = False
    end = start
    for token in _BODY_TOKEN.finditer(text, start):
        symbol = token.group()
        if symbol[0] != "#" and symbol != "\n":
            end = token.end()
        elif gap := text[end : token.start()].rstrip():
            end += len(gap) if "#" not in gap else 0
        if symbol == "=>":
            signature = True
        elif symbol in ("(", "<"):
            opened.append(symbol)
        elif symbol == "{":
            before = text[max(start, token.start() - 200) : token.start()].rstrip()
            is_graph = signature and before.endswith((")", ">"))
            signature = signature and not is_graph
            opened.append("graph" if is_graph else symbol)
        elif symbol == "}":
            if not _close_brace(opened, text, token.start()) and token.start() > start:
                return len(text[start : token.start()].rstrip()) + start, token.start()
        elif symbol in (")", ">", "\n"):
            if opened and opened[-1] + symbol in ("()", "<>"):
                opened.pop()
            if "graph" not in opened and (symbol == "\n" or token.end() > error):
                ahead = _after_space(text, token.end())
                if _NODE_START.match(text, ahead) or (symbol == "\n" and _is_new(text, start, ahead, opened)):
                    return end, ahead
    return start + len(text[start:].rstrip()), len(text)


def _close_brace(opened: list[str], text: str, at: int) -> bool:
    """Whether the `}` closes a brace of the broken statement, and not the body around it."""
    first_on_line = not text[max(0, at - 200) : at].rpartition("\n")[2].strip()
    ahead = _after_space(text, at + 1)
    if "{" in opened[-1:] and (not first_on_line or text[ahead : ahead + 1] in (">", ",")):
        opened.pop()
        return True
    if "graph" in opened:
        while opened.pop() != "graph":
            pass
        return True
    # A stray brace inside the statement's own line, as in `<value = float 1}> ()`.
    return not first_on_line and bool(opened) and text[ahead : ahead + 1] in (">", ",", ")")


def _is_new(text: str, start: int, ahead: int, opened: list[str]) -> bool:
    """Whether the line at `ahead` is another statement, though a broken one too."""
    if not _NODE_OUTPUTS.match(text, ahead):
        return False
    return not opened or _column(text, ahead) <= _column(text, start)


def _column(text: str, offset: int) -> int:
    return offset - text.rfind("\n", 0, offset)


def outputs_of(statement: str) -> tuple[str, ...]:
    """The names that a broken node was to define, if they can be made out."""
    found = _NODE_OUTPUTS.match(statement)
    return tuple(unquote(name) for name in _NAMES.findall(found.group(1))) if found else ()


def next_entry(text: str, start: int, closer: str) -> tuple[int, int, bool]:
    """Where the broken entry at `start` ends, where to go on, and whether the list ends there."""
    for found in _ENTRY_OR_END[closer].finditer(text, start):
        if found.group("entry"):
            return found.start(), found.start("entry"), False
        if found.group("end"):
            return found.start(), found.start() + text.startswith(closer, found.start()), True
    return len(text), len(text), True


def body_start(text: str, pos: int) -> int:
    found = _BODY_START.search(text, pos)
    return found.start(1) if found else len(text)


def next_graph(text: str, pos: int) -> int:
    """The next line that starts a header, a graph or a function."""
    found = _GRAPH_START.search(text, pos)
    return found.start() if found else len(text)


def header_end(text: str, start: int) -> int:
    closer = text.find(">", start)
    return min(closer + 1 if closer >= 0 else len(text), next_graph(text, start + 1))
