"""What every format gives the layers above it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from nanlint_server.formats.onnx_text.details_block import DetailsBlock
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.graph import Graph, Model, Node, Site, Value, graphs_of
from nanlint_server.ir.repairs import Repair
from nanlint_server.ir.source import Layout, Lines, Span, TextEdit
from nanlint_server.ir.types import Type


class Problem(NamedTuple):
    """A fault that a reader finds, under one of the structural rules."""

    rule: str
    span: Span | None
    message: str
    hint: str = ""
    value: str = ""
    fix: tuple[str, TextEdit] | None = None  # a title and its edit
    is_respelling: bool = False  # the fix writes the same thing another way. Any other is a guess


class Directive(NamedTuple):
    """A `nanlint:` comment. `text` is what follows the colon."""

    span: Span  # the whole comment
    text: str
    alone: bool  # nothing else is on its line


class Names:
    """Hands out names that a file does not use yet. Fixes that are applied together share one."""

    def __init__(self, models: Iterable[Model], taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._counts: dict[str, int] = {}
        for graph, *_ in (placed for model in models for placed in graphs_of(model)):
            self.taken.update(value.name for value in (*graph.inputs, *graph.outputs, *graph.values))
            for names in map(attrgetter, ("inputs", "outputs")):
                self.taken.update(chain.from_iterable(map(names, graph.nodes)))

    def fresh(self, wish: str) -> str:
        name, count = wish, self._counts.get(wish, 1)
        while name in self.taken:
            count += 1
            name = f"{wish}_{count}"
        self.taken.add(name)
        self._counts[wish] = count
        return name


@dataclass(eq=False)
class Parsed:
    """A file, read as far as it can be. A binary file has no text and no positions."""

    syntax: "Syntax"
    text: str
    models: tuple[Model, ...]  # one for each graph, none if nothing could be read
    problems: list[Problem] = field(default_factory=list)
    directives: list[Directive] = field(default_factory=list)
    cache: object = None  # the reader's own state, for the next parse
    # Text that was skipped after an error. A name in it may have been defined there.
    unread: list[str] = field(default_factory=list)
    details: DetailsBlock | None = None  # the end of the text, where it holds original names and metadata
    # `nanlint:` comments, in a format where they have no effect.
    unread_settings: list[str] = field(default_factory=list)
    has_misreads: bool = False  # some node's `Lowering` has one. Without it, no node is searched for them

    @property
    def end(self) -> int:
        """Where the part that people read ends."""
        return len(self.text) - (len(self.details.text) if self.details else 0)

    @property
    def is_pass_test(self) -> bool:
        return self.syntax.has_pass_tests and len(self.models) > 1

    @property
    def later_graphs(self) -> str:
        """Words for the graphs that a job leaves out, in the singular."""
        if self.is_pass_test:
            return "the graph after `// EXPECT`"
        return f"each graph after `@{self.models[0].graph.name}`" if len(self.models) > 1 else ""

    @cached_property
    def lines(self) -> Lines:
        return Lines(self.text)

    def line_number(self, place: Span | Site | None) -> int | None:
        """Counted from 1, as reports show it."""
        return None if place is None or place.start is None else self.lines.line_of(place.start) + 1

    def layout(self, item: Node | Value, start: int) -> Layout:
        if item.layout is None:
            item.layout = self.syntax.lay_out(self.text, item, start)
        return item.layout


class Syntax(ABC):
    name: str  # "onnx", "rlx", "rlxmodel" or "binary"
    comment: str  # what starts a comment
    is_binary = False
    has_header = True  # the file itself states its opsets
    has_decimal_literals = True  # a literal is written as the number that its author meant
    numbers_values = False  # a value's name is an id, which says nothing of the value in another file
    has_pass_tests = False  # a second graph is what the first should become

    @abstractmethod
    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        """Never fails on bad text. With `previous`, statements that did not change are reused."""

    @abstractmethod
    def lay_out(self, text: str, item: Node | Value, start: int) -> Layout:
        """The layout of a statement that was read without one."""

    @abstractmethod
    def spell_name(self, name: str) -> str:
        """A value's name as the file would write it."""

    @abstractmethod
    def spell_dtype(self, dtype: int) -> str: ...

    @abstractmethod
    def spell_type(self, dtype: int, shape: Iterable[Dim | str | None] | None) -> str: ...

    @abstractmethod
    def edits(
        self, parsed: Parsed, site: Site, repair: Repair, opsets: Mapping[str, int], names: Names
    ) -> list[TextEdit] | None:
        """The repair as text edits, or None where this format or opset cannot express it."""

    def for_drafts(self, parsed: Parsed) -> "Syntax":
        """What reads this file while fixes are being applied to it. See `drafts.py`."""
        return self

    def finishing(self, draft: Parsed) -> list[TextEdit]:
        """The edits that make a valid file of a draft."""
        return []

    def spell_declared(self, declared: Type) -> str:
        """A type as the file would declare it. Empty where the format has no declarations to correct."""
        return ""

    def reordering(self, parsed: Parsed, graph: Graph, base: int, order: Sequence[int]) -> TextEdit | None:
        """The edit that writes a graph's nodes in this order, if there is one."""
        return None

    def headings(self, parsed: Parsed) -> Iterable[tuple[str, Span]]:
        """The module that each heading names, and the span of that name."""
        return ()

    def count_nodes(self, graph: Graph) -> int:
        """The nodes as the file's author would count them."""
        return len(graph.nodes)

    def to_onnx(self, model: Model) -> tuple[Model, dict[str, list[str]]]:
        """The model as an ONNX file can hold it, and for each kind of loss the names that it concerns."""
        return model, {}
