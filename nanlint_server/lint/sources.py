"""Where a finding or a value comes from in the program that was exported: its Python line and its module."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from nanlint_server.errors import NanlintError
from nanlint_server.formats.details import original_names, place_of, short_names_in
from nanlint_server.formats.onnx_text.details_block import DetailsBlock, Place
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.details import Details
from nanlint_server.ir.graph import Node, Placed, Value, graphs_of
from nanlint_server.ir.modules import modules_of
from nanlint_server.ir.stack_traces import StackFrame, frames_of, with_neighbours
from nanlint_server.rules.findings import Finding


class _Unpacked(NamedTuple):
    notes: dict[Place, tuple[str, Details | None]]  # a node's name and details
    frames: dict[StackFrame, StackFrame]  # as `with_neighbours` gives


# A block outlives the edits to the text above it, and unpacking it takes longer than a keystroke may.
_unpacked: WeakKeyDictionary[DetailsBlock, _Unpacked] = WeakKeyDictionary()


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


class Use(NamedTuple):
    source: PythonSource
    reader: Node | None = None  # where the source is that of a constant's reader


def _last(frames: Iterable[StackFrame]) -> StackFrame | None:
    return next(reversed([*frames]), None)


class Sources:
    """Works alike on a binary and on text that was converted from one."""

    def __init__(self, parsed: Parsed) -> None:
        self.parsed = parsed

    def of_finding(self, finding: Finding) -> PythonSource:
        return self.uses(finding)[0].source

    def uses(self, finding: Finding) -> list[Use]:
        """One, but for a constant: exporters merge equal ones, so several lines and modules may share it.

        The use on the finding's path is the first.
        """
        own = best_source(map(self.of_node, finding.nodes))
        is_constant = not finding.node.inputs if finding.node else self._is_stored(finding.value)
        if not is_constant:
            return [Use(own if finding.node else self.of_value(finding.value))]
        on_path = next((step.value for step in finding.path if step.role in ("carrier", "output")), "")
        readers = finding.readers or self._readers_of(finding.value)
        found: dict[object, Use] = {}
        for reader in sorted(readers, key=lambda node: on_path not in node.outputs):
            if source := self.of_node(reader):
                found.setdefault((source.model_frame, source.module), Use(source, reader))
        is_shared = len(found) > 1 or finding.readers
        return [*found.values()] if found and (is_shared or not own) else [Use(own)]

    def of_value(self, name: str) -> PythonSource:
        """A value may go by its original name. One that no op computes gets the line of one that reads it."""
        node = self._producer(name)
        return self.of_statement(node) if node else best_source(map(self.of_node, self._readers_of(name)))

    def of_statement(self, item: Node | Value) -> PythonSource:
        if isinstance(item, Node) and ((own := self.of_node(item)) or item.inputs):
            return own
        return best_source(map(self.of_node, self._readers_of(item.value)))

    def of_result(self, name: str) -> PythonSource:
        """Nothing for an input or an initializer."""
        return self.of_node(node) if (node := self._producer(name)) else NO_SOURCE

    def of_node(self, node: Node) -> PythonSource:
        node = self.as_exported(node)
        frames = tuple(self._frames.get(frame, frame) for frame in frames_of(node.details))
        return PythonSource(frames, tuple(modules_of(node) or ()))

    def as_exported(self, node: Node) -> Node:
        """With the names and metadata that a text keeps in its closing comments."""
        if node.details or not (block := self.parsed.details):
            return node
        name, details = _unpack(block).notes.get((*self._places.get(node, ()), node.value), ("", None))
        original = original_names(self.parsed).get(node.value, node.value)
        return Node(node.op, (), (original,), name=node.name or name, details=details)

    def _producer(self, name: str) -> Node | None:
        return self._producers.get(self._short_names.get(name, name))

    def _readers_of(self, name: str) -> list[Node]:
        return self._readers.get(self._short_names.get(name, name), [])

    def _is_stored(self, name: str) -> bool:
        return any(name in placed.graph.initializers for placed in self._graphs)

    @cached_property
    def _frames(self) -> dict[StackFrame, StackFrame]:
        if self.parsed.details:
            return _unpack(self.parsed.details).frames
        return with_neighbours(frame for node in self._nodes() for frame in frames_of(node.details))

    @cached_property
    def _graphs(self) -> list[Placed]:
        return [placed for model in self.parsed.models[:1] for placed in graphs_of(model)]

    @cached_property
    def _places(self) -> dict[Node, Place]:
        """Of the graph of each node outside the main one."""
        inner = ((place_of(placed), placed.graph.nodes) for placed in self._graphs[1:])
        return {node: place for place, nodes in inner for node in nodes}

    @cached_property
    def _short_names(self) -> Mapping[str, str]:
        return short_names_in(self.parsed)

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


def _unpack(block: DetailsBlock) -> _Unpacked:
    """A damaged block holds nothing: only a conversion must refuse it."""
    if block not in _unpacked:
        notes = {}
        with suppress(NanlintError):
            lines = block.with_details()
            notes = {line.place: (line.name, details) for line, details in lines if line.kind == "node"}
        frames = (frame for _, details in notes.values() for frame in frames_of(details))
        _unpacked[block] = _Unpacked(notes, with_neighbours(frames))
    return _unpacked[block]


def narrowed(finding: Finding, uses: Iterable[Use]) -> Finding:
    """The finding, for only these of its uses."""
    return finding._replace(readers=tuple(use.reader for use in uses if use.reader))
