"""What a parity job found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from nanlint_server.advice import option
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.source import Span
from nanlint_server.jobs.parity.compare import Comparison, badness
from nanlint_server.jobs.parity.pairs import Slot
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.parity.tolerances import Tolerance
from nanlint_server.lint.sources import PythonSource, best_source
from nanlint_server.words import counted, listed


@dataclass(eq=False)
class Row:
    """One value of the first graph. In a loop, it holds the first round that fails, or else the worst."""

    slot: Slot
    site: Site | None
    comparison: Comparison
    partner: str | None = None  # its name on the second side
    other_site: Site | None = None
    is_output: bool = False
    rounds: tuple[int, ...] = ()  # of the loops around it, counted from 0
    cause: str = ""  # such as a stored operand that differs
    has_collapsed: bool = False
    own_error: float | None = None  # as a share of its length, where that was measured

    @property
    def value(self) -> str:
        return self.slot.name

    @property
    def op(self) -> str:
        return self.site.item.spelling if self.site and isinstance(self.site.item, Node) else ""

    @property
    def is_harsh(self) -> bool:
        """Whether it fails in its shape, its type or its integers, where rounding is no excuse."""
        found = self.comparison
        return not found and (found.is_discrete or not found.is_measured)

    @property
    def severity(self) -> tuple[bool, bool, bool, float]:
        """Sorts the outputs that are most wrong last."""
        found = self.comparison
        is_lost = not found.is_measured or found.max_abs == float("inf")
        return not found, not found and is_lost, self.has_collapsed, found.gap.size

    def mention(self, side: Side) -> str:
        line = side.line(self.site)
        return f"`{self.value}`" + f" (line {line})" * bool(line)


class Suspect(NamedTuple):
    row: Row
    harm: float  # how far its own error alone moves the output, as a share of the output's error


class Blame(NamedTuple):
    """Where the error of the worst output is made."""

    row: Row  # the culprit, or else the first pair behind the place
    is_placed: bool
    last_agreed: Row | None = None  # the nearest pair before it
    ops: Sequence[str] = ()  # of the first graph, from `row` back to the pairs before it
    other_ops: Sequence[str] = ()
    own: Comparison | None = None  # of its two results on the same operands
    suspects: Sequence[Suspect] = ()  # those that were tried, the culprit first
    stands_out: bool = False  # of the noise of quantisation


class Attempt(NamedTuple):
    """The verdict on one set of inputs."""

    label: str
    passed: bool


@dataclass(eq=False)
class ParityOutcome:
    """One comparison of two sides. `rows` are in the order in which their verdicts came."""

    name: str
    tolerance: Tolerance
    judge: str
    first: Side
    second: Side
    rows: list[Row] = field(default_factory=list)
    only_first: list[str] = field(default_factory=list)
    only_second: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    halted: bool = False  # one side stopped before its outputs
    blame: Blame | None = None
    attempts: list[Attempt] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)  # the outputs that a dump lacks
    not_run: list[str] = field(default_factory=list)  # the subgraphs that no input reached
    other_side: str = "the second side"  # as a report calls `second`

    @property
    def passed(self) -> bool:
        judged = self.rows if self.judge == "ops" else self.outputs
        return not self.halted and all(row.comparison for row in judged)

    @property
    def differing(self) -> list[Row]:
        return [row for row in self.rows if not row.comparison]

    @property
    def first_divergence(self) -> Row | None:
        return None if self.passed else self.differing[0]

    @property
    def culprit(self) -> Row | None:
        return self.blame.row if self.blame and self.blame.is_placed else None

    def source_of(self, row: Row) -> PythonSource:
        """From the side that records more of it."""
        sites = (self.first, row.site), (self.second, row.other_site)
        return best_source(side.sources.of_statement(site.item) for side, site in sites if site)

    @cached_property
    def worst(self) -> Row | None:
        differing = (row for row in self.rows if row.comparison.bits_different != 0)
        return max(differing, key=lambda row: badness(row.comparison), default=None)

    @property
    def outputs(self) -> list[Row]:
        return [row for row in self.rows if row.is_output]

    @property
    def worst_output(self) -> Row | None:
        return max(self.outputs, key=lambda row: row.severity, default=None)

    @property
    def wrong_output(self) -> Row | None:
        worst = self.worst_output
        return worst if worst and not worst.comparison else None

    @property
    def unpaired(self) -> int:
        return len(self.only_first) + len(self.only_second)

    @property
    def tells_nothing(self) -> bool:
        return bool(self.outputs) and all(row.comparison.tells_nothing for row in self.outputs)

    @property
    def caveats(self) -> list[str]:
        """What a pass must be read with, each to follow "but"."""
        unseen = counted(len(self.not_run), "subgraph")
        lacking = counted(len(self.not_compared), "output was", "outputs were")
        is_spoiled = any(row.comparison.shared_non_finite for row in self.outputs)
        return [
            *["it tells nothing"] * self.tells_nothing,
            *["an output holds NaN or Inf on both sides"] * (is_spoiled and not self.tells_nothing),
            *[f"{lacking} not compared"] * bool(self.not_compared),
            *[f"{unseen} never ran"] * bool(self.not_run),
        ]

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.tells_nothing:
            blank = "all zero or all NaN" if any(row.comparison.total for row in self.outputs) else "empty"
            notes.append(f"every output is {blank} on both sides, so this run tells nothing")
        if self.not_compared:
            notes.append(f"{self.second.file} lacks {listed([f'`{name}`' for name in self.not_compared])}")
        if self.not_run:
            notes.append(
                f"no input reached {listed(self.not_run)}; give one that does with {option('--inputs')}"
            )
        if self.passed and (differing := self.differing):
            notes.append(
                f"{counted(len(differing), 'op is', 'ops are')} outside the tolerance without harm to the "
                f"outputs, from {differing[0].mention(self.first)} on; {option('--judge ops')} fails on that"
            )
        if shared := [row for row in self.rows if row.comparison.shared_non_finite]:
            outputs = sum(row.is_output for row in shared)
            among = f" ({counted(outputs, 'output')})" if outputs else ""
            notes.append(
                f"both sides have the same NaN or Inf in {counted(len(shared), 'value')}{among}, "
                f"from `{shared[0].value}` on; that counts as agreement"
            )
        return [*notes, *self.remarks]

    def verdict(self) -> tuple[str, str, Row]:
        """For a failure: whether the output is right, which op is to blame, and that op's row."""
        wrong, first = self.wrong_output, self.differing[0]
        if wrong:
            others = sum(not row.comparison for row in self.outputs) - 1
            outputs = f"the output `{wrong.value}` " + (
                f"and {others:,} more are wrong" if others else "is wrong"
            )
        elif self.halted:
            outputs = "the run stopped before its outputs"
        else:
            outputs = (
                "the outputs agree, but not every op" if not self.not_compared else "not every op agrees"
            )
        if not wrong and not self.halted:
            return outputs, f"first divergence at {_named(first)}", first
        if self.culprit:
            return outputs, f"the culprit is {_named(self.culprit)}", self.culprit
        return outputs, "no one op can be blamed", self.blame.row if self.blame else wrong or first


def _named(row: Row) -> str:
    rounds = f", in round {'.'.join(map(str, row.rounds))}" if row.rounds else ""
    return f"`{row.value}`" + f" ({row.op}{rounds})" * bool(row.op)


class Divergence(NamedTuple):
    span: Span | None  # in the first file
    value: str
    message: str


@dataclass(eq=False)
class ParityResult:
    outcomes: list[ParityOutcome]
    seed: int
    dims: dict[str, int]
    generated: Mapping[str, Any]  # the inputs that were made up, each with its value in a run that failed
    stand_ins: list[str]  # the missing weights that were made up
    reproduce: str  # the flags, or an editor's options, that give these inputs again
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    def summary(self) -> str:
        """The verdict in one line."""
        for outcome in self.outcomes:
            if not outcome.passed:
                outputs, blame, row = outcome.verdict()
                line = outcome.first.line(row.site)
                return f"Parity fails, {outcome.name}: {outputs}; {blame}" + f", line {line}" * bool(line)
        checked = "; ".join(f"{o.name}, {counted(len(o.rows), 'op')}" for o in self.outcomes)
        caveats = dict.fromkeys(f", but {each}" for outcome in self.outcomes for each in outcome.caveats)
        stand_ins = ", with stand-ins for missing weights" * bool(self.stand_ins)
        return f"Parity holds{stand_ins}{''.join(caveats)}: {checked}"

    def divergences(self) -> list[Divergence]:
        found = []
        for outcome in (outcome for outcome in self.outcomes if not outcome.passed):
            outputs, blame, row = outcome.verdict()
            details = filter(None, (blame, row.comparison.reason, row.comparison.worst_element, row.cause))
            message = f"{outputs}, {outcome.name}: {'; '.join(details)}"
            found.append(Divergence(outcome.first.span(row.site), row.value, message))
        return found
