"""Where a finding or a value comes from in the program that was exported: its Python line and its module."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import original_names, place_of
from nanlint_server.formats.onnx_text.details_block import DetailsBlock, Place
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.details import Details
from nanlint_server.ir.graph import Node, Placed, Value, graphs_of
from nanlint_server.ir.modules import modules_of
from nanlint_server.ir.stack_traces import StackFrame, frames_of
from nanlint_server.rules.findings import Finding

_NodeNotes = dict[Place, tuple[str, Details | None]]

# A block outlives the edits to the text above it, and unpacking it takes longer than a keystroke may.
_unpacked: WeakKeyDictionary[DetailsBlock, _NodeNotes] = WeakKeyDictionary()


class PythonSource(NamedTuple):
    frames: tuple[StackFrame, ...] = ()  # from the outside in
    modules: tuple[str, ...] = ()  # likewise, each as a whole path

    def __bool__(self) -> bool:
        return bool(self.frames or self.modules)

    @property
    def frame(self) -> StackFrame | None:
        """The innermost in the user's own code, else in a library."""
        return _last(each for each in self.frames if not each.is_library) or _last(self.frames)

    @property
    def model_frame(self) -> StackFrame | None:
        """The innermost outside PyTorch. Where the user only wraps a library's model, it says more."""
        return _last(each for each in self.frames if not each.is_pytorch) or self.frame

    @property
    def module(self) -> str:
        return "".join(self.modules[-1:])


NO_SOURCE = PythonSource()


def _last(frames: Iterable[StackFrame]) -> StackFrame | None:
    return next(reversed([*frames]), None)


class Sources:
    """Works alike on a binary and on text that was converted from one."""

    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed

    def of_finding(self, finding: Finding) -> PythonSource:
        """A stored tensor has no line of its own, so it gets that of the op which reads it."""
        if not finding.node:
            carriers = (step.value for step in finding.path if step.role in ("carrier", "output"))
            return self.of_value(finding.value, reader=next(carriers, ""))
        return best_source([self.of_statement(finding.node), *map(self.of_node, finding.nodes[1:])])

    def modules(self, finding: Finding) -> list[str]:
        return list(self.of_finding(finding).modules)

    def of_value(self, name: str, reader: str = "") -> PythonSource:
        """A value may go by its original name. `reader` is the value to prefer among those that read it."""
        own = self.of_result(name)
        node = self._producer(name)
        if own or (node and node.inputs):
            return own
        readers = self._readers.get(self._short_names.get(name, name), [])
        first = next((each for each in readers if reader in each.outputs), None)
        return self.of_node(first) if first else best_source(map(self.of_node, readers))

    def of_statement(self, item: Node | Value) -> PythonSource:
        if isinstance(item, Node) and ((own := self.of_node(item)) or item.inputs):
            return own
        return self.of_value(item.value)

    def of_result(self, name: str) -> PythonSource:
        """Nothing for an input or an initializer."""
        return self.of_node(node) if (node := self._producer(name)) else NO_SOURCE

    def of_node(self, node: Node) -> PythonSource:
        node = self.as_exported(node)
        return PythonSource(frames_of(node), tuple(modules_of(node) or ()))

    def as_exported(self, node: Node) -> Node:
        """With the names and metadata that a text keeps in its closing comments."""
        if node.details or not (block := self._parsed.details):
            return node
        name, details = _node_notes(block).get((*self._places.get(node, ()), node.value), ("", None))
        original = original_names(self._parsed).get(node.value, node.value)
        return Node(node.op, (), (original,), name=node.name or name, details=details)

    def _producer(self, name: str) -> Node | None:
        return self._producers.get(self._short_names.get(name, name))

    @cached_property
    def _graphs(self) -> list[Placed]:
        return [placed for model in self._parsed.models[:1] for placed in graphs_of(model)]

    @cached_property
    def _places(self) -> dict[Node, Place]:
        """Of the graph of each node outside the main one."""
        inner = ((place_of(placed), placed.graph.nodes) for placed in self._graphs[1:])
        return {node: place for place, nodes in inner for node in nodes}

    @cached_property
    def _short_names(self) -> dict[str, str]:
        block = self._parsed.details
        return {original: short for short, original in original_names(self._parsed).items()} if block else {}

    @cached_property
    def _producers(self) -> dict[str, Node | None]:
        """None for a name that several graphs define: a wrong line is worse than none."""
        found: dict[str, Node | None] = {}
        for node in self._nodes():
            for name in node.outputs:
                found[name] = None if name in found else node
        return found

    @cached_property
    def _readers(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in self._nodes():
            for name in filter(None, node.inputs):
                found.setdefault(name, []).append(node)
        return found

    def _nodes(self) -> Iterator[Node]:
        return (node for placed in self._graphs for node in placed.graph.nodes)


def best_source(sources: Iterable[PythonSource]) -> PythonSource:
    """The first with a stack trace, else the first with a module."""
    fallback = NO_SOURCE
    for source in sources:
        if source.frames:
            return source
        fallback = fallback or source
    return fallback


def _node_notes(block: DetailsBlock) -> _NodeNotes:
    """A damaged block has none: only a conversion must refuse it."""
    if block not in _unpacked:
        notes: _NodeNotes = {}
        with suppress(NanlintError):
            lines = block.with_details()
            notes = {line.place: (line.name, details) for line, details in lines if line.kind == "node"}
        _unpacked[block] = notes
    return _unpacked[block]
