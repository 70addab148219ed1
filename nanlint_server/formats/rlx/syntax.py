"""RLX text as a `Syntax`. The reader is imported on first use, so that checking ONNX does not pay for it."""

import re
from collections.abc import Iterable, Mapping

from nanlint_server.formats.rlx.dialect import RLX_DIALECT
from nanlint_server.formats.rlx.dtypes import dtype_text
from nanlint_server.formats.syntax import Directive, Names, Parsed, Syntax
from nanlint_server.ir.dims import Dim
from nanlint_server.ir.graph import Graph, Model, Node, Site, Value
from nanlint_server.ir.repairs import Repair
from nanlint_server.ir.source import Layout, Span, TextEdit

_EXPECT = "// EXPECT"
_DIRECTIVE = re.compile(r"//[ \t]*nanlint:(.*)")


class Rlx(Syntax):
    name = "rlx"
    comment = "//"
    has_header = False
    has_decimal_literals = False
    numbers_values = True
    has_pass_tests = True
    dialect = RLX_DIALECT

    def parse(self, text: str, previous: Parsed | None = None) -> Parsed:
        from nanlint_server.formats.rlx.graphs import FileReader, Line
        from nanlint_server.formats.rlx.parse_cache import RlxParseCache

        # For each graph, its lines and the place to report that it has none.
        sections: list[tuple[list[Line], Span]] = [([], Span(0, min(len(text), 1)))]
        directives = []
        end = 1 if text.startswith("\ufeff") else 0
        for whole in text[end:].replace("\r", "\n").split("\n"):
            line = whole.lstrip()
            end += len(whole) + 1
            start, line = end - 1 - len(line), line.rstrip()
            if not line.startswith("//"):
                if line:
                    sections[-1][0].append((start, line))
            elif line == _EXPECT and len(sections) == 1:
                sections.append(([], Span(start, start + len(line))))
            elif found := _DIRECTIVE.match(line):
                directives.append(
                    Directive(Span(start, start + len(line)), found.group(1).strip(), alone=True)
                )
        old = previous and previous.cache
        reader = FileReader(old if isinstance(old, RlxParseCache) else RlxParseCache())
        models = tuple(reader.model(*section) for section in sections)
        return Parsed(
            self,
            text,
            models,
            reader.problems,
            directives,
            reader.kept,
            reader.unread,
            has_misreads=reader.has_misreads,
        )

    def lay_out(self, text: str, item: Node | Value, start: int) -> Layout:
        return item.layout or Layout(0)

    def spell_name(self, name: str) -> str:
        return name

    def spell_dtype(self, dtype: int) -> str:
        return dtype_text(dtype)

    def spell_type(self, dtype: int, shape: Iterable[Dim | str | None] | None) -> str:
        return self.dialect.type_text(dtype, shape)

    def edits(
        self, parsed: Parsed, site: Site, repair: Repair, opsets: Mapping[str, int], names: Names
    ) -> list[TextEdit] | None:
        from nanlint_server.formats.rlx.edits import write_repair

        return write_repair(self.dialect, parsed, site, repair, names)

    def count_nodes(self, graph: Graph) -> int:
        """Inputs are statements too, and one statement may be lowered to several nodes with one start."""
        return len(graph.inputs) + len(set(graph.nodes.starts))

    def to_onnx(self, model: Model) -> tuple[Model, dict[str, list[str]]]:
        from nanlint_server.formats.rlx.export import standalone

        return standalone(model)


RLX = Rlx()
