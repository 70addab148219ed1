"""Takes out of a model what ONNX text cannot hold, and puts it back."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from nanlint_server.errors import NanlintError
from nanlint_server.formats.onnx_text.details_block import DetailLine, Place, print_block
from nanlint_server.formats.onnx_text.printer import is_word, subgraph_name
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir.details import Details
from nanlint_server.ir.graph import Attribute, Attributes, Function, Graph, Model, Node, Placed, Value
from nanlint_server.ir.rebuilding import renamed_model
from nanlint_server.ir.source import TextEdit
from nanlint_server.ir.types import Tensor

# Gets a kind, a place, a name and details. Gives the name and the details to go on with.
_Visit = Callable[[str, Place, str, Details | None], tuple[str, Details | None]]


def separated(model: Model, short_names: Mapping[str, str] | None = None) -> tuple[Model, str]:
    """The model to print, and the block of comments to follow it. Short names leave nodes without theirs."""
    lines = [DetailLine("value", (short,), name) for name, short in (short_names or {}).items()]
    numbers: dict[Details, int] = {}

    def visit(kind: str, place: Place, name: str, details: Details | None) -> tuple[str, Details | None]:
        shown = "" if kind == "node" and short_names is not None else _printable(kind, place, name)
        if details or shown != name:
            number = numbers.setdefault(details, len(numbers)) if details else None
            lines.append(DetailLine(kind, place, "" if shown == name else name, number))
        return shown, details

    printed = _visited(renamed_model(model, short_names) if short_names else model, visit)
    own = Details(model.header.get("doc_string", ""), model.header.get("metadata_props", ()))
    # ONNX text has no escape for a carriage return, and an editor would take it for a line end.
    if any("\r" in text for text in (own.doc_string, *chain(*own.metadata))):
        visit("model", (), "", own)
        printed = replace(printed, header={**model.header, "doc_string": "", "metadata_props": ()})
    return printed, print_block(lines, list(numbers))


def _printable(kind: str, place: Place, name: str) -> str:
    if kind == "graph" and len(place) > 1:
        return subgraph_name(name)
    return "" if kind == "tensor" and not is_word(name) else name


def _with_details(model: Model, parsed: Parsed) -> Model:
    """The model of this text with its details and the names of its nodes. Its values keep their names."""
    if not parsed.details:
        return model
    known: dict[tuple[str, Place], deque[tuple[str, Details | None]]] = defaultdict(deque)
    for line, details in parsed.details.with_details():
        known[line.kind, line.place].append((line.name, details))

    def visit(kind: str, place: Place, name: str, details: Details | None) -> tuple[str, Details | None]:
        if not (waiting := known.get((kind, place))):
            return name, details
        original, details = waiting.popleft()
        # A name that was written into the text is meant.
        is_stand_in = original and name in ("", subgraph_name(original) if kind == "graph" else "")
        return original if is_stand_in else name, details

    if own := visit("model", (), "", None)[1]:
        doc_string = model.header.get("doc_string") or own.doc_string
        metadata = (*own.metadata, *model.header.get("metadata_props", ()))
        model = replace(model, header={**model.header, "doc_string": doc_string, "metadata_props": metadata})
    return _visited(model, visit)


def restored(model: Model, parsed: Parsed) -> Model:
    """The model of this text as it was before it was converted, but for the edits."""
    return _renamed_apart(_with_details(model, parsed), original_names(parsed))


def named_as(other: Parsed | None, model: Model, parsed: Parsed) -> Model:
    """The same, but each value is called what `other` calls it, so that the two graphs can be paired."""
    if other is parsed:
        return _with_details(model, parsed)
    short_names = short_names_in(other) if other else {}
    return _renamed_apart(restored(model, parsed), short_names)


def _renamed_apart(model: Model, wishes: Mapping[str, str]) -> Model:
    """A value whose wish is another value's name keeps its own."""
    present = Names([model]).taken if wishes else set()
    # Of two values with one wish, the last gets it.
    claims = {new: old for old, new in wishes.items() if old in present}
    names = {old: new for new, old in claims.items()}
    while clashes := [old for old, new in names.items() if new in present and new not in names]:
        for old in clashes:
            del names[old]
    return renamed_model(model, names) if names else model


def original_names(parsed: Parsed) -> Mapping[str, str]:
    """By short name. A damaged block has none: only a conversion must refuse it."""
    with suppress(NanlintError):
        return parsed.details.original_names if parsed.details else {}
    return {}


def short_names_in(parsed: Parsed) -> Mapping[str, str]:
    """By original name."""
    return {original: short for short, original in original_names(parsed).items()}


def moved_details(parsed: Parsed, old: Place, new: Place) -> list[TextEdit]:
    """The edits that go with a rename. The original name of a value is given up: the new one is meant."""
    return [
        TextEdit(span.shifted(parsed.end), line._replace(place=(*new, *line.place[len(old) :])).printed())
        for span, line in (parsed.details.lines if parsed.details else ())
        if line.kind != "value" and line.place[: len(old)] == old
    ]


def place_of(placed: Placed) -> Place:
    """What the places of a graph's statements start with."""
    if not placed.parent:
        return (function_key(placed.function),) if placed.function else ()
    holder = placed.parent.graph.nodes[placed.holder]
    attribute = next(name for name, graph in holder.attributes.graphs if graph is placed.graph)
    return (*place_of(placed.parent), _node_key(holder), attribute)


def function_key(function: Function, name: str = "") -> str:
    return f"{function.domain}.{name or function.graph.name}({function.overload})"


def _node_key(node: Node) -> str:
    """Not its own name, which a text with short names leaves out."""
    return next(filter(None, node.outputs), "")


def _visited(model: Model, visit: _Visit) -> Model:
    def value(kind: str, old: Value, scope: Place) -> Value:
        _, details = visit(kind, (*scope, old.name), "", old.details)
        return old if details is old.details else replace(old, details=details)

    def attribute(old: Attribute, owner: Place) -> Attribute:
        place = (*owner, old.name)
        changes: dict[str, Any] = {"details": visit("attribute", place, "", old.details)[1]}
        if old.kind == "graph" and not old.ref:
            changes["value"] = graph(old.value, place)
        elif old.kind == "tensor" and not old.ref:
            held: Tensor = old.value
            name, changes["tensor_details"] = visit("tensor", place, held.name, old.tensor_details)
            if name != held.name:
                changes["value"] = Tensor(held.dtype, held.shape, held.array(), held.external, name)
        return (
            old if all(getattr(old, key) is new for key, new in changes.items()) else old._replace(**changes)
        )

    def attributes(old: Attributes, owner: Place) -> Attributes:
        items = [attribute(item, owner) for item in old.items]
        return old if all(a is b for a, b in zip(items, old.items, strict=True)) else Attributes(items)

    def node(old: Node, scope: Place) -> Node:
        place = (*scope, _node_key(old))
        name, details = visit("node", place, old.name, old.details)
        return old.replace(name=name, details=details, attributes=attributes(old.attributes, place))

    def graph(old: Graph, scope: Place) -> Graph:
        name, details = visit("graph", scope, old.name, old.details)
        return Graph(
            name,
            old.inputs.mapped(lambda each: value("input", each, scope)),
            old.outputs.mapped(lambda each: value("output", each, scope)),
            old.values.mapped(lambda each: value("initializer" if each.tensor else "type", each, scope)),
            old.nodes.mapped(lambda each: node(each, scope)),
            details=details,
        )

    def function(old: Function) -> Function:
        scope = (function_key(old),)
        return replace(old, graph=graph(old.graph, scope), defaults=attributes(old.defaults, (*scope, "")))

    return replace(model, graph=graph(model.graph, ()), functions=tuple(map(function, model.functions)))
