"""What the NaN and Inf rules share: one finding on the culprit, rated by where its result goes."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nanlint_server import limits
from nanlint_server.analysis.result import Scope
from nanlint_server.facts.classes import NEG_INF
from nanlint_server.facts.fact import Fact
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ir.graph import Node, Site
from nanlint_server.ops.common.mask_rows import row_bounds
from nanlint_server.ops.events import Birth
from nanlint_server.ops.hazards import MaskedRow, StoredVariance, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.describe import (
    bounds_text,
    extent_text,
    index_text,
    kinds_text,
    number_text,
    sum_type_text,
)
from nanlint_server.rules.fates import Fate, fates, is_proven_in_operands
from nanlint_server.rules.findings import Finding, Fix, Severity
from nanlint_server.rules.provenance import path_of
from nanlint_server.rules.review import Review, shown

_DROPPED = Fate("dropped")


class Case(NamedTuple):
    review: Review
    scope: Scope
    site: Site
    position: int
    birth: Birth
    fate: Fate
    traced: bool  # whether its path is worked out: each one takes a walk through the graph
    has_other_calls: bool  # its function also runs on operands of which less is proven

    @property
    def severity(self) -> Severity:
        return self.fate.severity(self.birth.origin.intended)

    def finding(
        self, rule: str, severity: Severity, message: str, hint: str, fixes: tuple[Fix, ...]
    ) -> Finding:
        review, site, birth = self.review, self.site, self.birth
        quiet = severity == "hint" and birth.origin.intended
        path = path_of(review, self.scope, site, birth, self.fate) if self.traced and not quiet else ()
        span = review.span(site, "value")
        # Layers repeat a fault. Errors are each shown in full.
        group = f"{kinds_text(birth.kinds)} from {getattr(site.item, 'spelling', 'an initializer')}" * (
            severity != "error"
        )
        return review.finding(
            rule, severity, self.scope, site, span, message, hint=hint, path=path, fixes=fixes, group=group
        )


def cases(review: Review, cause: str) -> Iterator[Case]:
    born = [row for row in review.events(Birth) if row[3].cause == cause]
    if not born:
        return
    ends = fates(review)
    traced = 0
    # A statement of a function is reported once, so one call must not speak for another.
    harmful = {site.item for _, site, _, birth in review.events(Birth) if birth.origin in ends}
    calls = Counter(scope.graph for scope in review.analysis.scopes if scope.function)
    times = Counter(site.item for _, site, _, _ in review.events(Birth))
    for scope, site, index, birth in born:
        if birth.origin not in ends and scope.function and site.item in harmful:
            continue
        fate = ends.get(birth.origin, _DROPPED)
        traced += fate.severity(birth.origin.intended) != "hint"
        yield Case(
            review,
            scope,
            site,
            index,
            birth,
            fate,
            traced <= limits.PATHS,
            calls[scope.graph] > times[site.item],
        )


def extent(birth: Birth) -> str:
    """Where the bad elements are and how many, as in " at [1,0] (2 of 6 elements)"."""
    if birth.row:
        return f" at the {'last' if birth.row.end else 'first'} position of axis {birth.row.axis}"
    if not birth.first:
        return ""
    if birth.bad is None or birth.total is None:
        return " in every element" if birth.everywhere else f" at {index_text(birth.first)}"
    return extent_text(birth.first, birth.bad, birth.total)


def overflowing_sum(case: Case, when: str) -> str:
    """The message for a birth that is `in_sum`."""
    op, birth = case.scope.graph.nodes[case.position].spelling, case.birth
    start = f"the sum inside `{op}` overflows {when}, and gives {kinds_text(birth.kinds)}{extent(birth)}"
    return f"{start}{operand_values(case)}; {sum_type_text(case.scope.half_sums)}{ending(case)}"


def ending(case: Case) -> str:
    verdict, output, swallower, in_every_branch, broken = case.fate
    if broken and verdict != "reaches":
        return f"; it can become a 0, which `{broken}` cannot take"
    if swallower:
        node = swallower[0].graph.nodes[swallower[1]]
        result = swallower[0].fact(node.value)
        if result.is_constant and result.dtype in dtypes.FLOATS:
            return f"; the `{node.spelling}` that gives `{node.value}` hides that as a 0"
        spoils = "spoils" if is_proven_in_operands(*swallower, case.birth.origin) else "may spoil"
        return f"; it {spoils} runtime data, and the `{node.spelling}` that gives `{node.value}` hides that"
    if verdict == "reaches" and in_every_branch:
        return "; every branch has such a fault, so one reaches an output"
    if verdict == "reaches":
        return (
            f"; `{output}` is an output"
            if output == case.site.item.value
            else f"; it reaches the output `{output}`"
        )
    if verdict == "undecided":
        return f"; it may reach the output `{output}`" if output else ""
    if not case.review.is_whole:
        return ""
    return "; no output depends on it in this call" if case.has_other_calls else "; it reaches no output"


def _at(values: Array, index: tuple[int, ...]) -> object:
    """The element that broadcasts to an index."""
    pairs = zip(index[::-1], values.shape[::-1], strict=False)
    return values.item(*[min(at, size - 1) for at, size in pairs][::-1])


def _bad_row(known: Fact, label: str, placed: bool) -> str:
    if any(taint.kinds != NEG_INF for taint in known.taints):
        return f"{'that' if placed else 'a'} row of {label} holds Inf"
    row = next((row for row in known.mask_rows if row.bounds.high == -math.inf), None)
    which = "that" if placed else "a" if row is None else "the last" if row.end else "the first"
    return f"{which} row of {label} is all -Inf"


def _element(known: Fact, dtype: int, index: tuple[int, ...] | None) -> str:
    """What an operand is where an elementwise op's result has this index."""
    values = known.elements
    if values is not None and values.size and (index is not None or values.size == 1):
        return number_text(_at(values, index or ()))
    if known.zeros is not None and index is not None and _at(known.zeros, index):
        return "0"
    sure = [taint.proven for taint in known.taints if taint.proven]
    return kinds_text(sure[0]) if sure else bounds_text(known.bounds, dtype)


def operand_values(case: Case) -> str:
    """The operands at the first bad element, as in ": `n` is 0"."""
    node, index = case.site.item, case.birth.first
    if not isinstance(node, Node):
        return ""
    operands = {name: case.scope.fact(name) for name in node.inputs if name}
    entry, parts = entry_of(node), []
    variance, row = hazard_in(entry, StoredVariance), hazard_in(entry, MaskedRow)
    for name, known in operands.items():
        label, dtype = shown(case.scope, name), case.scope.rounding(name)
        if entry.elementwise:
            there = known.replace(bounds=row_bounds(known, case.birth.row)) if case.birth.row else known
            text = _element(there, dtype, index)
            parts += [f"{label} is {text}"] if text else [f"{label} may be 0"] * case.birth.tentative
        elif variance and not known.taints:
            if name == node.inputs[variance.operand] and index and len(index) > 1:
                epsilon = number_text(np.float32(case.scope.op(case.position).get("epsilon")))
                parts.append(
                    f"the variance {label} is {_element(known, dtype, index[1:2])} and epsilon is {epsilon}"
                )
        elif row and known.taints and node.inputs[row.operand : row.operand + 1] == (name,):
            parts.append(_bad_row(known, label, index is not None))
        elif case.birth.from_zeros and known.zeros is not None:
            parts.append(f"that row of {label} is all 0")
        elif known.taints:
            parts.append(f"{label} holds {kinds_text(known.taints[0].kinds)}")
        elif known.dtype in dtypes.FLOATS and (text := bounds_text(known.bounds, dtype)):
            parts.append(f"{label} is {text}")
    return ": " + " and ".join(parts[:4]) if parts else ""
