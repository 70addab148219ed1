"""The result of linting one file."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nanlint_server.analysis.result import Analysis
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir.source import TextEdit
from nanlint_server.lint.half_fit import HalfFit
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.wide_regions import HALVES

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import FileProver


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
    silenced: int = 0  # errors and warnings under an `ignore` comment
    rules_off: tuple[str, ...] = ()
    unfolded: int = 0  # ops on constants that were past the folding budget
    _half_fit: HalfFit | None = field(default=None, init=False)

    @cached_property
    def has_half(self) -> bool:
        """Whether any value is in a half type, or would be by `precision`."""
        if any(analysis.assumptions.precision for analysis in self.analyses):
            return True
        scopes = (scope for analysis in self.analyses for scope in analysis.scopes)
        return any(known.dtype in HALVES for scope in scopes for known in scope.facts.values())

    def half_fit(self, prover: "FileProver | None" = None) -> HalfFit:
        """With half values the first call reads all the weights, unless `prover` has seen them."""
        if self._half_fit is None and self.has_half:
            from nanlint_server.lint.file_proof import FileProver

            self._half_fit = (prover or FileProver()).prove(self).fit
        return self._half_fit or HalfFit()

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
