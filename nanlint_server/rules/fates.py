"""What becomes of each NaN or Inf: it reaches an output, may do so, is swallowed, or is dropped."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from nanlint_server import limits
from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import has_zero
from nanlint_server.facts.classes import NAN
from nanlint_server.facts.taints import Origin
from nanlint_server.ir.graph import Site
from nanlint_server.ops.events import Alternatives, Birth, Contact, LostOrigins
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import Severity
from nanlint_server.rules.guards import Read, poles_after
from nanlint_server.rules.review import Review


class Fate(NamedTuple):
    verdict: Literal["reaches", "undecided", "swallowed", "dropped"]
    output: str = ""
    swallower: tuple[Scope, int] | None = None  # the node that makes it finite again
    in_every_branch: bool = False  # it reaches the output if its branch runs, and another fault does if not
    breaks: str = ""  # the value of an op that cannot take the 0 which it becomes

    def severity(self, intended: bool) -> Severity:
        if self.verdict == "reaches":
            return "error"
        return "hint" if intended or self.verdict == "dropped" else "warning"


def fates(review: Review) -> dict[Origin, Fate]:
    """For every origin that is not simply dropped."""
    root = review.analysis.root
    found = {origin: Fate("undecided") for *_, lost in review.events(LostOrigins) for origin in lost.origins}
    for value in reversed(root.graph.outputs):
        for taint in root.fact(value.name).taints:
            if taint.proven or found.get(taint.origin, Fate("dropped")).verdict != "reaches":
                found[taint.origin] = Fate("reaches" if taint.proven else "undecided", value.name)
    found |= _in_one_output_or_another(root)
    found = _swallowed(review, found) | found
    for scope, site, index, birth in review.events(Birth):
        if birth.from_zeros and birth.origin in found:
            for origin in _masks_behind(scope, index):
                found[origin] = found.get(origin, Fate("dropped"))._replace(breaks=site.item.value)
    for scope, site, index, contact in review.events(Contact):
        is_gone = scope.taken and contact.origin not in found and _leaves_a_number(scope, index, contact)
        if is_gone and (pole := _pole_behind(scope, site)):
            found[contact.origin] = Fate("dropped", breaks=pole.node.value)
    _share_among_branches(review, found)
    return found


def _share_among_branches(review: Review, found: dict[Origin, Fate]) -> None:
    """Gives the fault of each branch the fate of the origin that stands for them all."""
    branches = {event.origin: event.members for *_, event in review.events(Alternatives)}
    pending = [origin for origin in branches if origin in found]
    for joint in pending:
        fate = found[joint]
        for member in branches[joint]:
            if member not in found or (fate.verdict == "reaches" and found[member].verdict != "reaches"):
                found[member] = fate._replace(in_every_branch=True)
                pending += [member] * (member in branches)


def _in_one_output_or_another(root: Scope) -> dict[Origin, Fate]:
    """The faults of an `If` that gives the graph's outputs, where each branch spoils another of them."""
    outputs = {value.name for value in root.graph.outputs}
    found: dict[Origin, Fate] = {}
    for holder, children in groupby(root.children, lambda child: child.holder):
        sides = [
            {
                taint.origin: Fate("reaches", name, in_every_branch=True)
                for name, value in zip(root.graph.nodes[holder].outputs, child.graph.outputs, strict=False)
                for taint in child.fact(value.name).taints
                if taint.proven
                and name in outputs
                and not any(each.proven for each in root.fact(name).taints)
            }
            for child in children
        ]
        if len(sides) > 1 and all(sides):
            found |= {origin: fate for side in sides for origin, fate in side.items()}
    return found


def _masks_behind(scope: Scope, index: int) -> Iterator[Origin]:
    """The Infs that became the zeros in a node's operands."""
    pending = [name for name in scope.graph.nodes[index].inputs if scope.fact(name).zeros is not None]
    for name in pending:
        for source in getattr(scope.producer(name), "inputs", ()):
            known = scope.fact(source)
            yield from (taint.origin for taint in known.taints)
            is_masked = known.zeros is not None or known.saturated is not None
            if is_masked and source not in pending and len(pending) < limits.PATH_STEPS:
                pending.append(source)


def is_proven_in_operands(scope: Scope, index: int, origin: Origin) -> bool:
    taints = (known.taint_from(origin) for known in scope.steps[index].operands)
    return any(taint and taint.proven for taint in taints)


def _leaves_a_number(scope: Scope, index: int, contact: Contact) -> bool:
    """Each layer of an exported attention replaces a NaN that is seldom there, so that must be proven."""
    if contact.kind != "replaces":
        return contact.kind in ("absorbs", "folds", "inverts")
    return is_proven_in_operands(scope, index, contact.origin)


def _pole_behind(scope: Scope, site: Site) -> Read | None:
    """The op that cannot take a 0, where a mask may have become one."""
    known = scope.fact(site.item.value)
    if known.zeros is None and known.saturated is None and not (has_zero(known.bounds) or known.taints):
        return None
    has_loop = any(child.graph.inputs and not child.is_call for child in scope.children)
    is_only_saturated = known.zeros is None and known.saturated is not None
    if is_only_saturated and not has_loop:
        return None
    # Zeros that are followed all the way have a birth to show for what they break. A loop's rounds blur them.
    for pole in poles_after(scope, site.item.value):
        is_lost = not is_only_saturated and pole.scope.fact(pole.name).zeros is None
        if is_lost or (has_loop and pole.scope is not scope):
            return pole
    return None


def _swallowed(review: Review, settled: dict[Origin, Fate]) -> dict[Origin, Fate]:
    places: dict[Origin, dict[str, list[tuple[Scope, int]]]] = defaultdict(lambda: defaultdict(list))
    for scope, _, index, contact in review.events(Contact):
        if contact.origin not in settled and scope.taken:
            places[contact.origin][contact.kind].append((scope, index))
    born_nan = {birth.origin for *_, birth in review.events(Birth) if birth.kinds & NAN}
    in_use, found = _InUse(), {}
    for origin, by_kind in places.items():
        # `x * (1 / Inf)` is `x / Inf`.
        if inverting := [place for place in by_kind["inverts"] if place in in_use]:
            found[origin] = Fate("swallowed", swallower=inverting[0])
        elif "spoils" in by_kind or origin in born_nan:
            absorbing, testing, replacing = (
                [place for place in by_kind[kind] if place in in_use]
                for kind in ("absorbs", "tests", "replaces")
            )
            # After a test, it is the selection on its answer that puts a number in.
            if ends := absorbing or (testing and (replacing or testing)):
                found[origin] = Fate("swallowed", swallower=ends[0])
    return found


class _InUse:
    """The nodes whose values, and not only whose shapes, an output depends on."""

    def __init__(self) -> None:
        self._nodes: dict[Scope, set[int]] = {}

    def __contains__(self, place: tuple[Scope, int]) -> bool:
        scope, index = place
        if scope not in self._nodes:
            self._nodes[scope] = used = set()
            names = {value.name for value in scope.graph.outputs}
            for position, node in reversed(list(enumerate(scope.graph.nodes))):
                if not names.isdisjoint(filter(None, node.outputs)):
                    used.add(position)
                    names.update(() if entry_of(node).reads_sizes else node.reads())
        return index in self._nodes[scope] and (scope.parent is None or (scope.parent, scope.holder) in self)
