"""What a parity job found."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.source import Span
from nanlint_server.jobs.parity.compare import Comparison, badness
from nanlint_server.jobs.parity.sides import Side
from nanlint_server.jobs.parity.tolerances import Tolerance
from nanlint_server.words import counted


@dataclass(eq=False)
class Row:
    """One value of the first graph. In a loop, it holds the first round that fails, or else the worst."""

    value: str
    site: Site | None
    comparison: Comparison
    other_site: Site | None = None
    is_output: bool = False
    rounds: tuple[int, ...] = ()  # of the loops around it, counted from 0
    cause: str = ""  # such as a stored operand that differs

    @property
    def op(self) -> str:
        return self.site.item.spelling if self.site and isinstance(self.site.item, Node) else ""

    def mention(self, side: Side) -> str:
        line = side.line(self.site)
        return f"`{self.value}`" + f" (line {line})" * bool(line)


@dataclass(eq=False)
class ParityOutcome:
    """One comparison of two runs. `rows` are in the order in which their verdicts came."""

    name: str
    tolerance: Tolerance
    first: Side
    second: Side
    rows: list[Row]
    only_first: list[str] = field(default_factory=list)
    only_second: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def first_divergence(self) -> Row | None:
        return next((row for row in self.rows if not row.comparison), None)

    @cached_property
    def worst(self) -> Row | None:
        differing = (row for row in self.rows if row.comparison.bits_different != 0)
        return max(differing, key=lambda row: badness(row.comparison), default=None)

    @property
    def passed(self) -> bool:
        return self.first_divergence is None

    @property
    def outputs(self) -> list[Row]:
        return [row for row in self.rows if row.is_output]

    @property
    def unpaired(self) -> int:
        return len(self.only_first) + len(self.only_second)

    @property
    def tells_nothing(self) -> bool:
        return bool(self.outputs) and all(row.comparison.tells_nothing for row in self.outputs)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.tells_nothing:
            blank = "all zero or all NaN" if any(row.comparison.total for row in self.outputs) else "empty"
            notes.append(f"every output is {blank} on both sides, so this run tells nothing")
        if shared := [row for row in self.rows if row.comparison.shared_non_finite]:
            outputs = sum(row.is_output for row in shared)
            among = f" ({counted(outputs, 'output')})" if outputs else ""
            notes.append(
                f"both sides have the same NaN or Inf in {counted(len(shared), 'value')}{among}, "
                f"from `{shared[0].value}` on; that counts as agreement"
            )
        return [*notes, *self.remarks]


class Divergence(NamedTuple):
    span: Span | None  # in the first file
    value: str
    message: str


@dataclass(eq=False)
class ParityResult:
    outcomes: list[ParityOutcome]
    seed: int
    dims: dict[str, int]
    generated: list[str]  # the inputs that were made up
    stand_ins: list[str]  # the missing weights that were made up
    reproduce: str  # the flags that give these inputs again
    notes: list[str]

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.outcomes)

    def summary(self) -> str:
        """The verdict in one line."""
        for outcome in self.outcomes:
            if row := outcome.first_divergence:
                place = row.mention(outcome.first)
                return f"Parity fails first at {place}, {outcome.name}: {row.comparison.reason}"
        checked = "; ".join(f"{o.name}, {counted(len(o.rows), 'op')}" for o in self.outcomes)
        caveats = [
            *[", with stand-ins for missing weights"] * bool(self.stand_ins),
            *[", but every output is all zero or NaN, which tells nothing"]
            * any(outcome.tells_nothing for outcome in self.outcomes),
        ]
        return f"Parity holds{''.join(caveats)}: {checked}"

    def divergences(self) -> list[Divergence]:
        return [
            Divergence(
                outcome.first.span(row.site),
                row.value,
                f"`{row.value}` is the first op to diverge, {outcome.name}: "
                + "; ".join(filter(None, (row.comparison.reason, row.comparison.worst_element, row.cause))),
            )
            for outcome in self.outcomes
            if (row := outcome.first_divergence)
        ]
