"""Reads a file's pieces into graphs. A piece that does not parse costs only itself."""

import re
from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

from nanlint_server.formats.rlx.bodies import BodyReader, FileReading, model_of
from nanlint_server.formats.rlx.parse_cache import Body
from nanlint_server.formats.rlx.scanner import not_one_of
from nanlint_server.formats.rlxmodel.header import read_header
from nanlint_server.formats.rlxmodel.numbering import first_misnumbered
from nanlint_server.formats.rlxmodel.parse_cache import Aliases, GraphText, ModelParseCache, resolved
from nanlint_server.formats.rlxmodel.pieces import Closing, Cutter, Opening, Returning, Unparsed
from nanlint_server.formats.rlxmodel.runs import StatementRun, block_sizes
from nanlint_server.formats.rlxmodel.statements import Named
from nanlint_server.formats.rlxmodel.tokens import LABEL, PROSE, SETTING, FreeScanner, name_of, position_of
from nanlint_server.formats.syntax import Directive, Problem
from nanlint_server.ir.graph import Graph, Model
from nanlint_server.ir.source import Layout, Span, line_start

_PROSE = re.compile(PROSE)
_DIRECTIVE = re.compile(rf"//[ \t]*{SETTING}(.*)")
# Old statements are forgotten once they outnumber those in the file by this many.
_SPARE_STATEMENTS = 4096


class ModuleReader(FileReading):
    """With `aliases`, one for each graph, the text is a draft: a number is a name like any other."""

    def __init__(self, text: str, old: ModelParseCache, aliases: Sequence[Aliases] | None) -> None:
        header = old.header
        if header.problems or not header.text or not text.startswith(header.text + "graph "):
            header = read_header(text)
        old = old if header.dims == old.header.dims else ModelParseCache()
        super().__init__(old.lowered, old.lowered)
        self.text, self.aliases = text, aliases
        self.distinct = [graph.distinct for graph in old.graphs]
        cutter = Cutter(text, header.dims, old.known)
        self.pieces = list(cutter.pieces(len(header.text)))
        self.kept = ModelParseCache(lowered=old.lowered, header=header, known=cutter.kept)

    def models(self) -> tuple[Model, ...]:
        header = self.kept.header
        for problem in header.problems:
            self.report(problem)
        self.kept.graphs += self._graph_texts()
        metadata = {"metadata_props": header.metadata} if header.metadata else {}
        readers = (_GraphReader(self, index, graph) for index, graph in enumerate(self.kept.graphs))
        models = tuple(model_of(reader.read(), **metadata) for reader in readers)
        self._report_undeclared_dims()
        self._forget_old_statements()
        return models

    def directives(self) -> list[Directive]:
        text, found = self.text, []
        # The runs, which are nearly all of the text, are not searched again.
        ends = {start: start + len(run.text) for start, run in self._runs() if not run.may_hold_settings}
        for first, end in pairwise([0, *(start for start, _ in self.pieces), len(text)]):
            start = ends.get(first, first)
            for token in _PROSE.finditer(text, start, end) if text.find(SETTING, start, end) >= 0 else ():
                if comment := _DIRECTIVE.match(token.group().rstrip()):
                    at = token.start()
                    alone = not text[line_start(text, at) : at].strip(" \t\ufeff")
                    found.append(Directive(Span(at, at + comment.end()), comment[1].strip(), alone))
        return found

    def expected(self, what: str, start: int) -> None:
        self.report(FreeScanner(self.text, start).expected(what).problem)

    def _graph_texts(self) -> Iterator[GraphText]:
        graph, is_stray = None, False
        for start, piece in self.pieces:
            if graph and isinstance(piece, Opening):
                yield graph
                graph = None
            if not graph and not isinstance(piece, Opening):
                if not is_stray:
                    self.expected("`graph @name {`", start)
                is_stray = True
                if not isinstance(piece, StatementRun):
                    continue
            graph, is_stray = graph or GraphText(), False
            graph.pieces.append((start, piece))
            if isinstance(piece, Closing):
                yield graph
                graph = None
        if graph:
            yield graph

    def _runs(self) -> Iterator[tuple[int, StatementRun]]:
        return ((start, piece) for start, piece in self.pieces if isinstance(piece, StatementRun))

    def _report_undeclared_dims(self) -> None:
        """Once for each name. A header that does not parse may be where they are declared."""
        header, firsts = self.kept.header, dict[str, Span]()
        for start, run in () if header.problems else self._runs():
            for name, span in run.undeclared:
                firsts.setdefault(name, span.shifted(start))
        free = next(number for number in range(len(header.dims) + 1) if f"?{number}" not in header.dims)
        for name, span in firsts.items():
            near = not_one_of(
                "undefined-value", span, name, header.dim_spans, "declared in the header's `dims`"
            )
            hint = (
                near.problem.hint
                if near.problem.fix
                else f"declare it there, as in `dims {{{name}: {free}}}`"
            )
            self.report(near.problem._replace(message=f"the dim {near.problem.message}", hint=hint))

    def _forget_old_statements(self) -> None:
        kept, count = self.kept, sum(len(run.written) for _, run in self._runs())
        if max(len(kept.lowered), len(kept.known.statements)) > 2 * count + _SPARE_STATEMENTS:
            live = {written.text for _, run in self._runs() for _, written in run.written}
            # Copied first, since another thread may be trying a fix on the same text.
            statements, lowered = kept.known.statements.copy(), kept.lowered.copy()
            kept.known.statements = {key: each for key, each in statements.items() if each.text in live}
            kept.lowered = {text: memo for text, memo in lowered.items() if text in live}


class _GraphReader:
    def __init__(self, file: ModuleReader, index: int, text: GraphText) -> None:
        self.file, self.text, self.graph = file, text, Graph()
        self.runs = [piece for _, piece in text.pieces if isinstance(piece, StatementRun)]
        of_inputs = {dim: at for run in reversed(self.runs) for dim, at in run.input_sources.items()}
        of_others = {dim: at for run in reversed(self.runs) for dim, at in run.other_sources.items()}
        self.body = BodyReader(file, self.graph, of_inputs, of_others)
        self.wanted = self._wanted(file.distinct[index] if index < len(file.distinct) else ())
        self.added: list[StatementRun] = []
        self.given: Aliases | None = None if file.aliases is None else dict(*file.aliases[index : index + 1])

    def _wanted(self, distinct: Container[StatementRun]) -> set[str]:
        """The names that one piece may read from another, or define again. A keystroke visits no others."""
        wanted, seen = set[str](), set[StatementRun]()
        for _, piece in self.text.pieces:
            if isinstance(piece, StatementRun):
                wanted.update(piece.free, piece.names if piece in seen or piece not in distinct else ())
                seen.add(piece)
            elif isinstance(piece, Returning):
                wanted.update(
                    each[0] for output in piece.outputs for each in (output.value, output.variable) if each
                )
        return wanted

    def read(self) -> Graph:
        file, text, body = self.file, self.text, self.body
        is_whole, has_returned = True, False
        for start, piece in text.pieces:
            if has_returned and not isinstance(piece, Closing):
                file.expected("`}`, since `return` ends a graph", start)
            has_returned = isinstance(piece, Returning)
            if isinstance(piece, StatementRun):
                self._run(start, piece)
                self.added.append(piece)
            elif isinstance(piece, Unparsed):
                self._broken(start, piece)
                is_whole = False
            elif isinstance(piece, Returning):
                self._return(start, piece)
                is_whole = is_whole and not piece.problem
        body.finish()
        self._frame(is_whole)
        text.distinct = frozenset(() if body.redefines else self.runs)
        text.is_whole = is_whole and not body.early_uses and not body.redefines
        if text.is_whole and self.given is None and (problem := first_misnumbered(text)):
            file.report(problem)
        file.kept.bodies.append(Body(text.lines, self.graph.nodes))
        return self.graph

    def _frame(self, is_whole: bool) -> None:
        file, graph = self.file, self.graph
        (start, first), (last_start, last) = self.text.pieces[0], self.text.pieces[-1]
        end = last_start + len(last.text)
        graph.span = graph.body_span = Span(start, end)
        if isinstance(first, Opening):
            graph.body_span = Span(start + len(first.text) - 1, end)
            if first.name:
                graph.name, graph.name_span = first.name[0], first.name[1].shifted(start)
            if first.problem:
                file.report(first.problem, start)
        has_return = any(self.text.returns())
        if not isinstance(last, Closing):
            if is_whole and not (isinstance(last, Opening) and last.problem):
                wanted = "`}`" if has_return else "`return` and `}`"
                file.report(Problem("syntax", Span(end - 1, end), f"expected {wanted} after this"))
        elif is_whole and not has_return:
            file.expected("`return` and the graph's outputs", last_start)

    @cached_property
    def _labels(self) -> list[str]:
        return self.text.labels()

    @cached_property
    def _defined(self) -> set[str]:
        return set[str]().union(*(run.names for run in self.runs))

    def _meant(self, name: str) -> str:
        """The label of the statement that `name` refers to."""
        position = None if name in self.body.types else position_of(name)
        if position is None or name in self._defined:
            return name
        if self.given is None:
            label = self._labels[position] if position < len(self._labels) else ""
        else:
            label = self.given.get(name, "")
        self.body.types.update((label, run.types[label]) for run in self.added if label in run.names)
        if label in self.body.types and position_of(label) is None:
            self.text.aliases[name] = label
        return self.text.aliases.get(name, name)

    def _run(self, start: int, run: StatementRun) -> None:
        body = self.body
        if run.replay(body, start, self.wanted):
            return
        sizes, is_sound = block_sizes(self.graph), True
        for at, written in run.written:
            statement = written.statement
            if any(name not in body.types and self._meant(name) != name for name in statement.operands):
                for name in statement.operands:
                    self._meant(name)
                statement, is_sound = resolved(statement, self.text.aliases), False
            is_sound &= body.statement(start + at, written.text, statement)
        if is_sound:
            run.record(body, start, sizes)

    @cached_property
    def _redefined_by_broken(self) -> set[str]:
        broken = {_label_of(piece)[0] for _, piece in self.text.pieces if isinstance(piece, Unparsed)}
        return set[str]().union(*(run.names & broken for run in self.runs))

    def _broken(self, start: int, piece: Unparsed) -> None:
        name, span = _label_of(piece)
        self.body.broken(start, piece.text, piece.problem, name, span, name in self._redefined_by_broken)

    def _return(self, start: int, piece: Returning) -> None:
        if piece.problem:
            self.file.report(piece.problem, start)
            self.file.unread.append(piece.text)
        for (name, span), variable, alias, end in piece.outputs:
            first = variable[1].start if variable else span.start
            read = (variable[1].shifted(-first),) if variable else ()
            if variable:
                self._check_variable(start, variable)
            layout = Layout(end - first, (span.shifted(-first),), inputs=read)
            self.body.output(start + first, self._meant(name), layout, alias)

    @cached_property
    def _variables(self) -> set[str]:
        return {name for run in self.runs for name in run.variables}

    def _check_variable(self, start: int, variable: Named) -> None:
        name, span = self._meant(variable[0]), variable[1]
        if name not in self.body.types:
            self.body.early_uses.append(("", span, name))
            self.file.report(Problem("undefined-value", span, f"`{name}` is not defined", value=name), start)
        elif self.body.types[name] and name not in self._variables:
            message, hint = f"`{name}` is given a next value, but is not a `var`", "declare it with `var`"
            self.file.report(Problem("syntax", span, message, hint, name), start)


def _label_of(piece: Unparsed) -> Named:
    found = LABEL.match(piece.text)
    return (name_of(found.group()), Span(*found.span())) if found else ("", Span(0, 0))
