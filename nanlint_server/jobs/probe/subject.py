"""One version of the graph that is probed, ready to run and to analyse."""

from collections.abc import Callable, Mapping
from functools import cached_property

from nanlint_server.analysis.kept_statements import kept_statements
from nanlint_server.analysis.proof import ProofMemo, prove
from nanlint_server.analysis.result import Analysis, Assumptions, Scope
from nanlint_server.analysis.walk import analyze
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.syntax import Names
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.jobs.options import JobOptions
from nanlint_server.jobs.parity.sides import read_checked, side_of
from nanlint_server.jobs.probe.births import outlooks
from nanlint_server.jobs.probe.judge import Judge
from nanlint_server.jobs.probe.risks import Risk, ScopePath, risks_of, scopes_by_path
from nanlint_server.jobs.stated import Stated
from nanlint_server.lint.ignores import unignored
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.reachable_non_finite import RULE
from nanlint_server.settings.model import Settings


class Subject:
    """Raises NanlintError for a graph that is not well formed."""

    def __init__(
        self, source: SourceFile, options: JobOptions, settings: Settings, stand_ins: StandIns
    ) -> None:
        self.source, self.options, self.stand_ins = source, options, stand_ins
        self.checked, self.warnings = read_checked(source, settings)
        parsed = self.checked.parsed
        if not parsed.models[0].graph.outputs:
            raise NanlintError(f"{source.name}: the graph has no outputs, so there is nothing to probe")
        stated = Stated(parsed, settings, options)
        self.comments, self.settings, self.keep = stated.comments, stated.before_options, stated.keep
        self.warnings += stated.unmatched
        self.severity = self.settings.severity_of(RULE.name, RULE.severity)
        self.ranges, self.precision = stated.settings.ranges, stated.settings.precision
        self.half_sums = stated.settings.half_sums
        self.half = dtypes.PRECISIONS.get(self.precision, 0)
        self.side = side_of(source, self.checked, 0, stand_ins)
        self.kept = kept_statements(self.checked.analyses[0], self.keep) if self.half else {}
        self._memo = ProofMemo()
        self._assumed: Mapping[str, tuple[float, float]] = {}

    def edits(self, fix: Fix) -> list[TextEdit] | None:
        """Those that give a draft."""
        return self.checked.edits(fix, Names(self.checked.parsed.models))

    def edited(self, text: str) -> "Subject":
        """A draft, in which each value keeps its name."""
        drafts = self.source.syntax.for_drafts(self.checked.parsed)
        return self._of(self.source.with_changes(text=text, syntax=drafts))

    def as_text(self) -> "Subject":
        """The version that fixes are tried on. Raises NanlintError for a binary that has no text."""
        if not self.source.binary:
            return self
        from nanlint_server.formats.binary_text import editable  # a text is probed without protobuf

        return self._of(editable(self.source))

    def _of(self, source: SourceFile) -> "Subject":
        other = Subject(source, self.options, self.settings, self.stand_ins)
        other.assume(self._assumed)
        return other

    def assume(self, ranges: Mapping[str, tuple[float, float]]) -> None:
        """Adds the ranges that made-up inputs keep to."""
        self._assumed = ranges
        for name in ("analysis", "scopes", "risks"):
            vars(self).pop(name, None)

    @cached_property
    def analysis(self) -> Analysis:
        return self._analysed({**self.ranges, **self._assumed})

    @cached_property
    def risks(self) -> list[Risk]:
        return self._risks_of(self.analysis)

    @cached_property
    def stated_risks(self) -> list[Risk]:
        """As the types and the user's own ranges alone leave them."""
        if self._assumed.keys() <= self.ranges.keys():
            return self.risks
        return self._risks_of(self._analysed(self.ranges))

    def _risks_of(self, analysis: Analysis) -> list[Risk]:
        """The proof reads every weight, so it is made only where plain bounds leave something open."""
        risks = list(risks_of(analysis))
        if all(risk.safe for risk in risks):
            return risks
        known = outlooks(analysis.root, prove(analysis, self._memo))
        return [risk.with_outlook(known.get((risk.scope, risk.place[1]))) for risk in risks]

    def _analysed(self, ranges: Mapping[str, tuple[float, float]]) -> Analysis:
        assumptions = Assumptions(ranges, self.half, self.source.weights, self.keep, self.half_sums)
        return analyze(self.side.parsed.models[0], assumptions)

    @cached_property
    def scopes(self) -> dict[ScopePath, Scope]:
        return scopes_by_path(self.analysis.root)

    @property
    def leaves_sums_open(self) -> bool:
        """Whether some float16 op has sums whose type the device chooses."""
        ops = (
            scope.op(index)
            for scope in self.analysis.scopes
            for index, node in enumerate(scope.graph.nodes)
            if node.outputs and entry_of(node).summing
        )
        return any(op.rounding == dtypes.FLOAT16 and op.may_sum_in_half for op in ops)

    def judge(self, tick: Callable[[], None]) -> Judge:
        """A new one each time, since it holds converted copies of the weights."""
        return Judge(self.side.model, self.half, tick, self.kept, bool(self.half_sums))

    def statement(self, site: Site) -> Span | None:
        item, start = site
        return None if start is None else Span(start, start + self.side.parsed.layout(item, start).length)

    def hides(self, site: Site) -> bool:
        return bool(self.hider(site))

    def hider(self, site: Site) -> str:
        """The setting or comment that turns the finding on a statement off, if any does."""
        if self.severity:
            finding = Finding(RULE.name, RULE.severity, self.statement(site), site.item.value, "")
            nodes = (site.item,) if isinstance(site.item, Node) else ()
            if not unignored(finding._replace(nodes=nodes), self.checked, self.settings):
                return "an ignore in the settings file"
            return "an `ignore` comment" * self.comments.silences(finding)
        if RULE.name in self.comments.settings.ignore:
            return "an `ignore-file` comment"
        if RULE.name in self.settings.ignore:
            return "the setting `ignore`"
        return f"the setting `{'severity' if self.settings.severities.get(RULE.name) == 'off' else 'select'}`"
