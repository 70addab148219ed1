"""The result of linting one file."""

from collections import Counter
from dataclasses import dataclass, field

from nanlint_server.analysis.result import Analysis
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir.source import TextEdit
from nanlint_server.rules.findings import Finding, Fix


@dataclass(eq=False)
class Report:
    parsed: Parsed
    analyses: tuple[Analysis, ...]  # one for each of `parsed.models`
    findings: list[Finding]  # in the order of the file
    nodes: int = 0
    unknown_ops: dict[str, int] = field(default_factory=dict)  # nodes by op
    undecided_broadcasts: int = 0
    missing_weights: int = 0  # external tensors whose file is absent
    unlisted: Counter[str] = field(default_factory=Counter)  # findings past the limit, by severity
    unfolded: int = 0  # ops on constants that were past the folding budget

    def edits(self, fix: Fix, names: Names | None = None) -> list[TextEdit] | None:
        """A fix as text edits, or None where the file's format cannot express it."""
        if isinstance(fix.repair, TextEdit):
            return [fix.repair]
        if fix.site is None or fix.site.start is None:
            return None
        names = names or Names(self.parsed.models)
        edits = []
        for site in (fix.site, *fix.also):
            found = self.parsed.syntax.edits(self.parsed, site, fix.repair, fix.opsets, names)
            if found is None:
                return None
            edits += found
        return edits
