"""`.rlxmodel` as a `Syntax`. The reader is imported on first use, so that ONNX does not pay for it."""

from collections.abc import Sequence

from nanlint_server.formats.rlx.syntax import Rlx
from nanlint_server.formats.rlxmodel.dialect import MODEL_DIALECT
from nanlint_server.formats.syntax import Parsed, Syntax
from nanlint_server.ir.source import TextEdit


class RlxModel(Rlx):
    """With `aliases` it reads drafts. They hold, for each graph, the names that were read by position."""

    name = "rlxmodel"
    dialect = MODEL_DIALECT
    has_pass_tests = False

    def __init__(self, aliases: Sequence[dict[str, str]] | None = None) -> None:
        self._aliases = aliases

    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        from nanlint_server.formats.rlxmodel.graphs import ModuleReader
        from nanlint_server.formats.rlxmodel.parse_cache import cache_of

        reader = ModuleReader(text, cache_of(previous), self._aliases)
        models = reader.models()
        found = reader.problems, reader.directives(), reader.kept, reader.unread
        return Parsed(self, text, models, *found, has_misreads=reader.has_misreads)

    def for_drafts(self, parsed: Parsed) -> Syntax:
        from nanlint_server.formats.rlxmodel.parse_cache import cache_of

        if self._aliases is not None:
            return self
        aliases = [graph.aliases for graph in cache_of(parsed).graphs]
        return RlxModel(aliases) if any(aliases) else _DRAFTS

    def finishing(self, draft: Parsed) -> list[TextEdit]:
        from nanlint_server.formats.rlxmodel.numbering import renumbering

        return list(renumbering(draft))


RLXMODEL = RlxModel()
_DRAFTS = RlxModel(())
