"""The result of linting one file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nanlint_server.analysis.result import Analysis, Scope
from nanlint_server.formats.drafts import with_finishing
from nanlint_server.formats.syntax import Names, Parsed
from nanlint_server.ir import dtypes
from nanlint_server.ir.source import TextEdit
from nanlint_server.lint.half_fit import HalfFit
from nanlint_server.lint.sources import Sources
from nanlint_server.rules import broadcast_needs_expand, broadcast_rank
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.targets.ranks import values_above_rank
from nanlint_server.targets.target import BUILT_IN, DEFAULT, Target

if TYPE_CHECKING:
    from nanlint_server.lint.file_proof import FileProver


@dataclass(eq=False)
class Report:
    parsed: Parsed
    analyses: tuple[Analysis, ...]  # one for each of `parsed.models`
    findings: list[Finding]  # in the order of the file
    unknown_ops: dict[str, int] = field(default_factory=dict)  # nodes by op
    undecided_broadcasts: int = 0
    missing_weights: int = 0  # external tensors whose file is absent
    unlisted: Counter[str] = field(default_factory=Counter)  # findings past the limit, by severity
    uncapped: list[Finding] = field(default_factory=list)  # `findings`, with those past the limit
    ignored: list[Finding] = field(default_factory=list)  # by a comment or the settings
    rules_off: tuple[str, ...] = ()
    unfolded: int = 0  # ops on constants that were past the folding budget
    targets: tuple[Target, ...] = (DEFAULT,)
    has_target: bool = False  # `targets` were asked for
    _half_fit: HalfFit | None = field(default=None, init=False)

    @property
    def scopes(self) -> Iterator[Scope]:
        return (scope for analysis in self.analyses for scope in analysis.scopes)

    @property
    def silenced(self) -> int:
        return sum(finding.severity != "hint" for finding in self.ignored)

    @cached_property
    def sources(self) -> Sources:
        return Sources(self.parsed)

    @cached_property
    def nodes(self) -> int:
        """A statement counts once, however often its function is called."""
        return sum(map(self.parsed.syntax.count_nodes, {scope.graph for scope in self.scopes}))

    @cached_property
    def above_rank(self) -> int:
        """How many values have a higher rank than a target takes."""
        return values_above_rank(self.scopes, self.targets)

    @property
    def target_rules_off(self) -> list[str]:
        """The rules that a chosen target needs, and that the settings turn off."""
        needed = {
            broadcast_needs_expand.RULE.name: any(target.broadcast != "numpy" for target in self.targets),
            broadcast_rank.RULE.name: any(target.max_rank for target in self.targets),
        }
        return [rule for rule in self.rules_off if self.has_target and needed.get(rule)]

    @cached_property
    def wants_target(self) -> bool:
        """Whether none was chosen, although the verdict on the broadcasts depends on it."""
        if self.has_target or self.targets != (DEFAULT,):
            return False
        if any(map(broadcast_needs_expand.depends_on_target, self.findings)):
            return True
        most = min(target.max_rank for target in BUILT_IN.values() if target.max_rank)
        return any(len(each.result or ()) > most for scope in self.scopes for _, each in scope.broadcasts)

    @cached_property
    def has_half(self) -> bool:
        """Whether any value is in a half type, or would be by `precision`."""
        if any(analysis.assumptions.precision for analysis in self.analyses):
            return True
        return any(known.dtype in dtypes.HALVES for scope in self.scopes for known in scope.facts.values())

    def half_fit(self, prover: "FileProver | None" = None) -> HalfFit:
        """With half values the first call reads all the weights, unless `prover` has seen them."""
        if self._half_fit is None and self.has_half:
            from nanlint_server.lint.file_proof import FileProver

            self._half_fit = (prover or FileProver()).prove(self).fit
        return self._half_fit or HalfFit()

    def edits(self, fix: Fix, names: Names | None = None) -> list[TextEdit] | None:
        """A fix as text edits, or None where the file's format cannot express it.

        With `names` it is one of several, which together give a draft (`formats/drafts.py`).
        """
        edits = self._own_edits(fix, names)
        return edits if edits is None or names else with_finishing(self.parsed, edits)

    def _own_edits(self, fix: Fix, names: Names | None) -> list[TextEdit] | None:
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
