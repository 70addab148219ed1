"""What a probe found, as data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from nanlint_server.engines.base import Feeds, converted, is_float
from nanlint_server.engines.inputs import Inputs
from nanlint_server.ir import dtypes
from nanlint_server.lint.report import Report
from nanlint_server.rules.findings import Finding
from nanlint_server.words import counted, plain

Verdict = Literal["proven_safe", "fine_in_assumed_ranges", "shown_to_fail", "undecided"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
Ending = Literal["finished", "budget", "interrupted"]


class RiskyOp(NamedTuple):
    value: str
    op: str
    line: int | None
    verdict: Verdict


class Limit(NamedTuple):
    """An op that spoils an output once an input, whose range was assumed, reaches a magnitude."""

    value: str
    op: str
    line: int | None
    input: str
    magnitude: float
    feeds: Feeds  # of the run that showed it
    in_sum: bool = False  # a float16 sum inside the op is what fails


class HiddenFault(NamedTuple):
    """One that was shown to spoil an output, and is no finding."""

    value: str
    op: str
    line: int | None
    by: str  # what hides it, as in "the setting `ignore`"


class Applied(NamedTuple):
    """A fix that was run, and worked."""

    value: str  # the culprit's
    title: str


@dataclass
class Witness:
    """The input that shows a finding, in the types that the graph declares."""

    feeds: dict[str, Any]
    stand_ins: frozenset[str]  # the names among `feeds` that stand in for weights
    file: Path | None = None

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: fed for name, fed in self.feeds.items() if name not in self.stand_ins}


@dataclass(eq=False)
class ProbeResult:
    file: str
    report: Report  # with the probe's findings alone
    witnesses: list[Witness]  # one for each finding
    risky_ops: list[RiskyOp]
    inputs: Inputs
    searched: bool  # False when the inputs were given
    precision: str
    stand_ins: list[str]
    runs: int
    seconds: float
    ending: Ending
    reproduce: str  # flags, or an editor's options
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # settings that have no effect
    fixing: Literal["", "fix", "diff"] = ""
    applied: tuple[Applied, ...] = ()  # with `fixing`; the rest of the result is about the fixed graph
    shown_by: list[list[str]] = field(default_factory=list)  # for each finding, the given inputs that show it
    limits: list[Limit] = field(default_factory=list)  # the lowest first
    hidden: list[HiddenFault] = field(default_factory=list)
    accumulate: str = "f32"  # the type of the sums inside a float16 op
    summed_in_half: bool = False  # some op of the runs did

    @property
    def findings(self) -> list[Finding]:
        return self.report.findings

    def with_verdict(self, verdict: Verdict) -> list[RiskyOp]:
        return [op for op in self.risky_ops if op.verdict == verdict]

    def summary(self) -> str:
        given = f"on {self.runs:,} sets of given inputs" if self.runs > 1 else "on the given inputs"
        tried = f"in {counted(self.runs, 'run')}" if self.searched else given
        ending = {"finished": "", "budget": " (the budget ran out)", "interrupted": " (interrupted)"}[
            self.ending
        ]
        hiders = " and ".join(dict.fromkeys(each.by for each in self.hidden))
        if self.hidden and not self.findings:
            return f"Found {_faults(self.hidden, tried + ending)}, hidden by {hiders}"
        if not self.findings:
            undecided = len(self.with_verdict("undecided"))
            left = f"; {counted(undecided, 'risky op')} undecided" if undecided else ""
            is_assumed = self.limits or self.with_verdict("fine_in_assumed_ranges")
            within = " within the assumed ranges" if is_assumed else ""
            sums = ", with sums in float16" * self.summed_in_half
            return f"No NaN or Inf reached an output {tried}{within}{sums}{ending}{left}"
        more = f"; {len(self.hidden):,} more hidden by {hiders}" * bool(self.hidden)
        return f"Found {_faults(self.findings, tried + ending)}{more}"


def _faults(faults: Sequence[Finding | HiddenFault], tried: str) -> str:
    first = f"{'the first ' * (len(faults) > 1)}at `{plain(faults[0].value)}`"
    return f"{counted(len(faults), 'fault')} {tried}, {first}"


def as_numbers(array: dtypes.Array) -> dtypes.Array:
    """The values in a type that Python has."""
    if is_float(array):
        return converted(array, dtypes.DOUBLE)
    return array.astype(np.int64) if array.dtype.kind == "V" else array
