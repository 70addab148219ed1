"""Runs of consecutive statements. One that an edit does not reach is put into the graph whole."""

from typing import Any, NamedTuple

import numpy as np

from nanlint_server.formats.rlx.bodies import BodyReader, has_misread, sources_in
from nanlint_server.formats.rlx.builder import Sources
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlxmodel.statements import Written
from nanlint_server.formats.rlxmodel.tokens import SETTING, position_of
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Block, Graph


class _Lowered(NamedTuple):
    operands: list[Typed | None]
    sources: tuple[Sources, Sources]
    items: list[list[Any]]  # for each block
    has_misreads: bool
    starts: Array  # of all the items, counted from the run's. An array is quicker to shift than a list
    shifted: dict[int, list[list[int]]]  # those of each block, by where the run last stood

    def starts_at(self, start: int) -> list[list[int]]:
        if (found := self.shifted.get(start)) is None:
            starts, done = (self.starts + start).tolist(), 0
            found = [starts[done : (done := done + len(items))] for items in self.items]
            self.shifted.clear()
            self.shifted[start] = found
        return found


def _blocks(graph: Graph) -> tuple[Block[Any], ...]:
    return graph.nodes, graph.values, graph.inputs


class StatementRun:
    def __init__(self, text: str, written: list[tuple[int, Written]]) -> None:
        self.text = text
        self.may_hold_settings = SETTING in text
        self.written = written  # with starts that count from the run's
        statements = [each.statement for _, each in written]
        self.types = {statement.result.name: statement.result for statement in statements}
        self.names = frozenset(self.types)
        self.free = list({name for each in statements for name in each.operands} - self.types.keys())
        self.input_sources, self.other_sources = (sources_in(statements, each) for each in (True, False))
        self.variables = [each.statement.result.name for _, each in written if each.is_variable]
        self.undeclared = [(name, span.shifted(at)) for at, each in written for name, span in each.undeclared]
        positions = (position_of(statement.result.name) for statement in statements)
        # Where the run starts in its graph, by each label that is a number.
        self.claims = {position - index for index, position in enumerate(positions) if position is not None}
        self._lowered: _Lowered | None = None

    def replay(self, body: BodyReader, start: int, wanted: set[str]) -> bool:
        """Adds what was last recorded, if that still holds. The body is told only of the `wanted` names."""
        last, told = self._lowered, self.names & wanted
        if (
            last is None
            or last.operands != [*map(body.types.get, self.free)]
            or last.sources != (body.input_sources, body.sources)
            or not body.types.keys().isdisjoint(told)
        ):
            return False
        body.file.has_misreads |= last.has_misreads
        for name in told:
            body.types[name] = self.types[name]
        for block, items, starts in zip(_blocks(body.graph), last.items, last.starts_at(start), strict=True):
            block += items
            block.starts += starts
        return True

    def record(self, body: BodyReader, start: int, sizes: list[int]) -> None:
        """`sizes` are those that `block_sizes` gave before the run was added."""
        added = list(zip(_blocks(body.graph), sizes, strict=True))
        items = [block[size:] for block, size in added]
        starts = np.array([at for block, size in added for at in block.starts[size:]], np.int64) - start
        operands, sources = [*map(body.types.get, self.free)], (body.input_sources, body.sources)
        self._lowered = _Lowered(operands, sources, items, has_misread(items[0]), starts, {})


def block_sizes(graph: Graph) -> list[int]:
    return [len(block) for block in _blocks(graph)]
