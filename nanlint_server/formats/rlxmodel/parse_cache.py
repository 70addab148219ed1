"""What one parse leaves for the next, for fixes and for the editor."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from nanlint_server.formats.rlx.parse_cache import CachedLine, RlxParseCache
from nanlint_server.formats.rlx.statements import Statement
from nanlint_server.formats.rlxmodel.header import ModelHeader
from nanlint_server.formats.rlxmodel.pieces import KnownPieces, Piece, Returning, Unparsed
from nanlint_server.formats.rlxmodel.runs import StatementRun
from nanlint_server.formats.rlxmodel.statements import Written
from nanlint_server.formats.syntax import Parsed

# A named statement can be read by its position too. This has the name for each position that is so used.
Aliases = dict[str, str]


def resolved(statement: Statement, aliases: Aliases) -> Statement:
    if aliases.keys().isdisjoint(statement.operands):
        return statement
    return statement._replace(operands=tuple(aliases.get(name, name) for name in statement.operands))


@dataclass
class GraphText:
    pieces: list[tuple[int, Piece]] = field(default_factory=list)
    aliases: Aliases = field(default_factory=dict)
    distinct: frozenset[StatementRun] = frozenset()  # runs of which no two define one name
    is_whole: bool = False  # each statement parses, and each label means one that stands above it

    def written(self) -> Iterator[tuple[int, Written]]:
        for start, piece in self.pieces:
            if isinstance(piece, StatementRun):
                yield from ((start + at, each) for at, each in piece.written)

    def lines(self) -> Iterator[CachedLine]:
        return (
            CachedLine(at, each.text, resolved(each.statement, self.aliases)) for at, each in self.written()
        )

    def returns(self) -> Iterator[tuple[int, Returning]]:
        return ((start, piece) for start, piece in self.pieces if isinstance(piece, Returning))

    def labels(self) -> list[str]:
        """By position. That of a statement which does not parse is empty."""
        labels: list[str] = []
        for _, piece in self.pieces:
            if isinstance(piece, StatementRun):
                labels += [each.statement.result.name for _, each in piece.written]
            elif isinstance(piece, Unparsed) and piece.text[0] == "%":
                labels.append("")
        return labels


@dataclass
class ModelParseCache(RlxParseCache):
    header: ModelHeader = field(default_factory=ModelHeader)
    known: KnownPieces = field(default_factory=KnownPieces)
    graphs: list[GraphText] = field(default_factory=list)


def cache_of(parsed: Parsed | None) -> ModelParseCache:
    """An empty one for a text that was not read."""
    return parsed.cache if parsed and isinstance(parsed.cache, ModelParseCache) else ModelParseCache()
