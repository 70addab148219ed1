"""The frame that every page shares, and its pieces of prose. `htpy` escapes whatever is not `Markup`."""

import base64
import hashlib
import re
from collections.abc import Iterable
from datetime import datetime
from importlib.resources import files
from typing import Literal

import htpy as h
from markupsafe import Markup

from nanlint_server.words import plain

Tone = Literal["good", "doubt", "bad"]

_SCRIPTS = ("spots.js", "plot.js", "graph.js")
_STYLES = ("page.css", "plot.css", "graph.css")
_WORD = re.compile(r"[a-z]+[:,]?(?: |$)")
_TICKED = re.compile(r"`([^`]+)`")


def document(job: str, subject: str, tone: Tone, label: str, verdict: str, *content: h.Node) -> str:
    """All ASCII, so that it reads the same whatever encoding standard output has."""
    script = _assets(_SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    now = datetime.now().astimezone()
    head = h.head[
        h.meta(charset="utf-8"),
        h.meta({"http-equiv": "Content-Security-Policy"}, content=policy),
        h.meta(name="viewport", content="width=device-width, initial-scale=1"),
        h.link(rel="icon", href="data:,"),  # or a browser would ask the server for one
        h.title[plain(f"nanlint {job}: {subject}")],
        h.style[_assets(_STYLES)],
    ]
    header = h.header[
        h.p(".about")[
            h.b[f"nanlint {job}"],
            h.span(".subject")[subject],
            h.time(datetime=now.isoformat(timespec="seconds"))[f"{now:%Y-%m-%d %H:%M:%S}"],
        ],
        h.h1(class_=tone)[h.span(".label")[label], " ", h.span[prose(verdict)]],
    ]
    details = h.aside("#details", {"aria-live": "polite"}, hidden=True)
    body = h.body[Markup(plain(str(h.main[header, content]))), details, h.script[script]]
    return str(h.html(lang="en")[head, body]).encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _assets(names: Iterable[str]) -> Markup:
    folder = files(__package__) / "assets"
    return Markup("\n".join((folder / name).read_text("ascii") for name in names))


def prose(text: str) -> h.Node:
    """A message, with what stands between backticks set as code."""
    parts = enumerate(_TICKED.split(text))
    return [h.code[part] if index % 2 else _unbroken(part) for index, part in parts]


def _unbroken(text: str) -> h.Node:
    """A browser would end a line between the sign and the word."""
    return [h.span(".whole")[part] if part == "-Inf" else part for part in re.split("(-Inf)", text)]


def capitalised(text: str) -> str:
    """A sentence may start with a file's name, which must stay as it is."""
    return text[0].upper() + text[1:] if _WORD.match(text) else text


def bullets(sentences: Iterable[str]) -> h.Node:
    items = [h.li[prose(capitalised(sentence))] for sentence in sentences if sentence]
    return h.ul(".bullets")[items] if items else None


def titled(title: str, content: h.Node) -> h.Node:
    return h.section[h.h2[prose(title)], content] if content else None


def legend(entries: Iterable[tuple[str, str]]) -> h.Node:
    """Each entry is the class of a swatch, and its meaning."""
    return h.ul(".legend")[[h.li[h.i(class_=f"swatch {kind}"), text] for kind, text in entries]]


def table(headings: Iterable[str], rows: Iterable[h.Node]) -> h.Node:
    return h.div(".scrolls")[h.table[h.thead[h.tr[[h.th[each] for each in headings]]], h.tbody[list(rows)]]]
