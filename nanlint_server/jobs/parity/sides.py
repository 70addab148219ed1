"""Reads the graphs to compare, and refuses one that is not well formed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nanlint_server.advice import advice
from nanlint_server.analysis.stale import stale_declarations
from nanlint_server.engines.stand_ins import StandIns
from nanlint_server.errors import NanlintError, prefixed
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.syntax import Parsed
from nanlint_server.ir.dims import Shape
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Model, Node, Site
from nanlint_server.ir.order import sorted_model
from nanlint_server.ir.source import Span
from nanlint_server.ir.types import Tensor
from nanlint_server.lint.files import lint_source
from nanlint_server.lint.report import Report
from nanlint_server.lint.sources import Sources
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.model import Settings
from nanlint_server.words import counted


@dataclass(frozen=True)
class Side:
    """A model that is ready to run, and the file it came from."""

    file: str
    sources: Sources
    model: Model
    missing_weights: int = 0
    transform: str = ""  # with one, the nodes have no place in the file
    is_dump: bool = False  # its nodes only stand for tensors that another program saved
    output_shapes: Mapping[str, Shape | None] = field(default_factory=dict)  # as declared or inferred

    @property
    def parsed(self) -> Parsed:
        return self.sources.parsed

    def line(self, site: Site | None) -> int | None:
        return None if self.transform else self.parsed.line_number(site)

    def where(self, site: Site | None) -> str:
        line = self.line(site)
        return (
            f"{self.file} after {self.transform}" if self.transform else self.file + f":{line}" * bool(line)
        )

    def span(self, site: Site | None) -> Span | None:
        """The statement's op, or else the name that it declares."""
        if site is None or site.start is None or self.transform:
            return None
        layout = self.parsed.layout(site.item, site.start)
        part = layout.op if isinstance(site.item, Node) else next(iter(layout.outputs), None)
        return (part or Span(0, layout.length)).shifted(site.start)

    def with_model(self, model: Model) -> "Side":
        return replace(self, model=model)


def read_checked(source: SourceFile, settings: Settings, tolerated: str = "") -> tuple[Report, list[str]]:
    """The file's report, and a message for each of its `nanlint:` comments that has no effect.

    Of `settings`, only the defined targets count. Errors of the rule `tolerated` do not stop the job.
    """
    structural = frozenset(name for name, rule in RULES.items() if rule.structural) - {tolerated}
    report = lint_source(replace(source, path=None), Settings(select=structural, targets=settings.targets))
    parsed = report.parsed

    def placed(span: Span | None, where: str) -> str:
        if span is None or not parsed.text:
            return f"{source.name}: {where}" if where else source.name
        return f"{source.name}:{parsed.line_number(span)}"

    # A wrong declaration of an output is an error, but the graph runs.
    stale = {each.site.item.value for analysis in report.analyses for each in stale_declarations(analysis)}
    errors = [
        found
        for found in report.findings
        if found.rule in structural and found.severity == "error" and found.value not in stale
    ]
    if errors:
        first, rest = errors[0], len(errors) - 1
        more = f" (and {counted(rest, 'more error')}{advice('; `nanlint check` lists them')})" if rest else ""
        raise NanlintError(f"{placed(first.span, first.where)}: {first.rule}: {first.message}{more}")
    if not parsed.models:
        raise NanlintError(f"{source.name} holds no graph")
    ignored = [found for found in report.findings if found.rule == "bad-setting"]
    return report, [f"{placed(found.span, found.where)}: {found.message}" for found in ignored]


def side_of(
    source: SourceFile, report: Report, index: int, stand_ins: StandIns, model: Model | None = None
) -> Side:
    """`model` is what to run in place of the file's model of this index."""
    missing = 0

    def load(tensor: Tensor) -> Array | None:
        nonlocal missing
        array = source.weights(tensor) if source.weights else None
        missing += array is None
        return array

    with prefixed(f"{source.name}:"):
        model = stand_ins.supply(model or sorted_model(report.parsed.models[index]), load)
    if not model.graph.outputs:
        raise NanlintError(f"{source.name}: the graph has no outputs, so there is nothing to compare")
    return Side(source.name, report.sources, model, missing)
