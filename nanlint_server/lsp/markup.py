"""Keeps the user's text plain in Markdown and in notifications."""

import re
from collections.abc import Sequence

from nanlint_server.words import plain

_TICKS = re.compile("`+")
# Neovim shows each backslash, so a sign or a colon gets one only where it could start a list or a link.
_SPECIAL = re.compile(r"[\\`*_{}\[\]<>()#!|~&$@]|[-+](?!\w)|:(?! )|(?<=www)\.|(?<=\d)\.(?= )")
_QUOTED = re.compile(r"`([^`]+)`")
# A backtick that is part of a name has no gap or punctuation on its outer side.
_QUOTED_WORDS = re.compile(r"`(?<![^\s(\[]`)(.*?)`(?![^\s,.;:?)\]'])")
_MARKDOWN = re.compile(
    r"^(?P<fence>`{3,})\w*\n(?P<block>.*?)\n(?P=fence)$"
    r"|\\(?P<escaped>[!-/:-@\[-`{-~])"
    r"|(?P<ticks>`+)(?P<pad> ?)(?P<code>[^\n]*?)(?P=pad)(?<!`)(?P=ticks)(?!`)"
    r"|\[(?P<link>(?:\\.|[^\]\\])*)\]\(file:[^)]*\)"
    r"|^\*\*(?P<title>\w+)\*\*$"
    r"| +$",
    re.MULTILINE | re.DOTALL,
)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in _TICKS.findall(text))])


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", plain(text))


def code(text: str) -> str:
    text = plain(text)
    ticks, pad = _ticks(text, 1), " " * ("`" in text or not text)
    return f"{ticks}{pad}{text}{pad}{ticks}"


def block(text: str, language: str = "") -> str:
    text = plain(text)
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def prose(message: str) -> str:
    """One of our messages. What it has between backticks becomes code, and the rest stays as it reads."""
    # Two code spans with nothing between them would merge their backticks.
    parts = _QUOTED.split(message.replace("``", "` `"))
    return "".join(code(part) if index % 2 else escape(part) for index, part in enumerate(parts))


def unticked(message: str) -> str:
    """One of our messages, for a place that shows text as it is."""
    return "'".join(_QUOTED_WORDS.split(plain(message)))


def content(markdown: str, formats: Sequence[str]) -> dict[str, str]:
    """`formats` are those that the editor takes, the best first."""
    if next((each for each in formats if each in ("markdown", "plaintext")), None) == "markdown":
        return {"kind": "markdown", "value": markdown}
    return {"kind": "plaintext", "value": _MARKDOWN.sub(_unmarked, markdown)}


def _unmarked(found: re.Match[str]) -> str:
    if found["link"]:
        return _MARKDOWN.sub(_unmarked, found["link"])
    return "".join(filter(None, found.group("block", "escaped", "code", "title")))


def notice(message: str) -> str:
    """VS Code makes a link of `[text](command:...)` in a notification."""
    return unticked(message).replace("](", "] (")
