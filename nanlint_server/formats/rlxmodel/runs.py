"""Runs of consecutive statements. One that an edit does not reach is put into the graph whole."""

from typing import Any, NamedTuple

from nanlint_server.formats.rlx.bodies import BodyReader, sources_in
from nanlint_server.formats.rlx.builder import Sources
from nanlint_server.formats.rlx.dtypes import Typed
from nanlint_server.formats.rlxmodel.statements import Written
from nanlint_server.formats.rlxmodel.tokens import position_of
from nanlint_server.ir.graph import Block, Graph


class _Lowered(NamedTuple):
    operands: list[Typed | None]
    sources: tuple[Sources, Sources]
    blocks: list[Block[Any]]  # their starts count from the run's


def _blocks(graph: Graph) -> tuple[Block[Any], ...]:
    return graph.nodes, graph.values, graph.inputs


class StatementRun:
    def __init__(self, text: str, written: list[tuple[int, Written]]) -> None:
        self.text = text
        self.written = written  # with starts that count from the run's
        statements = [each.statement for _, each in written]
        self.types = {statement.result.name: statement.result for statement in statements}
        self.free = list({name for each in statements for name in each.operands} - self.types.keys())
        self.input_sources, self.other_sources = (sources_in(statements, each) for each in (True, False))
        self.variables = [each.statement.result.name for _, each in written if each.is_variable]
        self.undeclared = [(name, span.shifted(at)) for at, each in written for name, span in each.undeclared]
        positions = (position_of(statement.result.name) for statement in statements)
        # Where the run starts in its graph, by each label that is a number.
        self.claims = {position - index for index, position in enumerate(positions) if position is not None}
        self._lowered: _Lowered | None = None

    def replay(self, body: BodyReader, start: int) -> bool:
        """Adds what was last recorded, if that still holds."""
        last = self._lowered
        if (
            last is None
            or last.operands != [*map(body.types.get, self.free)]
            or last.sources != (body.input_sources, body.sources)
            or not body.types.keys().isdisjoint(self.types)
        ):
            return False
        body.types.update(self.types)
        for block, added in zip(_blocks(body.graph), last.blocks, strict=True):
            block += added
            block.starts += [start + at for at in added.starts]
        return True

    def record(self, body: BodyReader, start: int, sizes: list[int]) -> None:
        """`sizes` are those that `block_sizes` gave before the run was added."""
        blocks = [
            Block(block[size:], [at - start for at in block.starts[size:]])
            for block, size in zip(_blocks(body.graph), sizes, strict=True)
        ]
        self._lowered = _Lowered(
            [*map(body.types.get, self.free)], (body.input_sources, body.sources), blocks
        )


def block_sizes(graph: Graph) -> list[int]:
    return [len(block) for block in _blocks(graph)]
