"""Definition, declaration, references, highlight and rename."""

from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import function_key, moved_details, place_of
from nanlint_server.formats.syntax import Names
from nanlint_server.ir.graph import Model, Placed
from nanlint_server.ir.source import TextEdit
from nanlint_server.lint.sources import NO_SOURCE, PythonSource
from nanlint_server.lsp.features.mentions import (
    Mention,
    function_at,
    function_mentions,
    mentions_of,
    value_at,
)
from nanlint_server.lsp.features.view import View, enclosing_graphs, holds
from nanlint_server.lsp.python_links import location
from nanlint_server.lsp.text import Json

_READ, _WRITE = 2, 3


def _mentions(view: View, offset: int) -> list[Mention]:
    if named := value_at(view, offset):
        return mentions_of(view, named.owner, named.mention.name)
    function = function_at(view, offset)
    return function_mentions(view, function) if function else []


def _locations(view: View, mentions: list[Mention]) -> list[Json]:
    return [{"uri": view.uri, "range": where} for where in view.text.ranges([each.span for each in mentions])]


def definition(view: View, offset: int) -> list[Json]:
    return _locations(view, [each for each in _mentions(view, offset) if each.defines])


def exported_from(view: View, owner: Placed, name: str) -> PythonSource:
    node = next((node for node in owner.graph.nodes if name in node.outputs), None)
    return view.report.sources.of_node(node) if node else NO_SOURCE


def declaration(view: View, offset: int) -> list[Json]:
    """The Python line that made a value, or the statement at the cursor. Without one, the definition."""
    if named := value_at(view, offset):
        source = exported_from(view, named.owner, named.mention.name)
    else:
        site = (place := view.place_at(offset)) and view.site_at(place, offset)
        source = view.report.sources.of_statement(site.item) if site else NO_SOURCE
    links = view.python.of_source(source) if view.python else []
    return [location(link.found) for link in links if link.found] or definition(view, offset)


def references(view: View, offset: int, with_definition: bool) -> list[Json]:
    return _locations(view, [each for each in _mentions(view, offset) if with_definition or not each.defines])


def highlights(view: View, offset: int) -> list[Json]:
    mentions = _mentions(view, offset)
    return [
        {"range": location["range"], "kind": _WRITE if mention.defines else _READ}
        for mention, location in zip(mentions, _locations(view, mentions), strict=True)
    ]


def prepare_rename(view: View, offset: int) -> Json | None:
    here = next((each for each in _mentions(view, offset) if holds(each.span, offset)), None)
    return {"range": view.text.range(here.span), "placeholder": here.name} if here else None


def rename(view: View, offset: int, wish: str) -> Json | None:
    mentions = _mentions(view, offset)
    if not mentions:
        return None
    name = view.language.valid_name(wish)
    if name != mentions[0].name and name in _taken(view, offset):
        raise NanlintError(f"the name `{name}` is already in use")
    # A `range` comment may name an RLX input without its `%`.
    spelled, text = view.spell(name), view.parsed.text
    edits = [
        TextEdit(span, spelled if text[span.start] == "%" else spelled.removeprefix("%"))
        for _, span, *_ in mentions
    ]
    return view.workspace_edit([*edits, *_moved_details(view, offset, name)])


def _moved_details(view: View, offset: int, name: str) -> list[TextEdit]:
    """What the end of the file holds for a statement must follow it to its new name."""
    if not view.parsed.details:
        return []
    if named := value_at(view, offset):
        scope = place_of(named.owner)
        return moved_details(view.parsed, (*scope, named.mention.name), (*scope, name))
    function = function_at(view, offset)
    return (
        moved_details(view.parsed, (function_key(function),), (function_key(function, name),))
        if function
        else []
    )


def _taken(view: View, offset: int) -> set[str]:
    if named := value_at(view, offset):
        *_, top = enclosing_graphs(named.owner)
        return Names([Model(top.graph)]).taken
    renamed = function_at(view, offset)
    functions = view.parsed.models[0].functions
    return {each.graph.name for each in functions if renamed and each.key[::2] == renamed.key[::2]}
