"""The counts of a `check` run, added up file by file."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nanlint_server.formats.atomic import is_cached
from nanlint_server.formats.syntax import Names
from nanlint_server.lint.binary_fixes import applies_to_binary
from nanlint_server.lint.files import UNFINISHED_RULES
from nanlint_server.lint.half_fit import HalfFit
from nanlint_server.lint.report import Report
from nanlint_server.words import counted


class HalfFile(NamedTuple):
    """A file with ops in half precision."""

    name: str
    fit: HalfFit
    lacks_weights: bool


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    unknown_ops: Counter[str] = field(default_factory=Counter)
    offers: set[str] = field(default_factory=set)  # "safe" and "unsafe" fixes, or any in a "cached" file
    targets: dict[str, None] = field(default_factory=dict)  # the names of those that were asked for
    target_rules_off: set[str] = field(default_factory=set)
    half: list[HalfFile] = field(default_factory=list)

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.unknown_ops.update(other.unknown_ops)
        self.offers |= other.offers
        self.targets |= other.targets
        self.target_rules_off |= other.target_rules_off
        self.half += other.half

    @property
    def unproven(self) -> list[HalfFile]:
        return [file for file in self.half if file.fit.unproven]

    @property
    def doubts(self) -> list[str]:
        """What may still go wrong where no rule fires, which a clean verdict must say."""
        above = self.counts["above_rank"]
        rank = f"the target may refuse the rank of {counted(above, 'value')}"
        return ["an overflow is not ruled out"] * bool(self.unproven) + [rank] * bool(above)

    @property
    def finished(self) -> bool:
        return not (self.counts["failures"] or self.counts["unfinished"])


def tally_of(name: str, report: Report) -> Tally:
    counts: Counter[str] = Counter(finding.severity for finding in report.findings) + report.unlisted
    counts.update(
        files=1,
        silenced=report.silenced,
        nodes=report.nodes,
        undecided=report.undecided_broadcasts,
        missing=report.missing_weights,
        unfolded=report.unfolded,
        above_rank=report.above_rank,
        wants_target=int(report.wants_target),
        broken=int(any(finding.rule == "syntax" for finding in report.findings)),
        unfinished=int(any(finding.rule in UNFINISHED_RULES for finding in report.findings)),
    )
    tally = Tally(counts, Counter(report.unknown_ops))
    if report.has_target:
        tally.targets = dict.fromkeys(target.name for target in report.targets)
        tally.target_rules_off = set(report.target_rules_off)
    if report.half_fit().ops:
        tally.half.append(HalfFile(name, report.half_fit(), bool(report.missing_weights)))
    tally.offers = set(_offers(report))
    if tally.offers and is_cached(Path(name)):
        tally.offers = {"cached"}
    return tally


def _offers(report: Report) -> Iterator[str]:
    is_binary = report.parsed.syntax.is_binary
    names = Names(())  # these edits are never shown, so their names need not be fresh
    for safety in ("safe", "unsafe"):
        problems = (finding for finding in report.findings if finding.severity != "hint")
        fixes = (fix for finding in problems for fix in finding.fixes if fix.safety == safety)
        if any(applies_to_binary(fix) if is_binary else report.edits(fix, names) for fix in fixes):
            yield safety
