"""What a report says of each risky op, and of the limits beyond the assumed ranges."""

from collections.abc import Iterable, Iterator, Sequence

from nanlint_server.advice import option
from nanlint_server.ir.graph import Node, Site
from nanlint_server.jobs.probe.judge import Fault, statement_of
from nanlint_server.jobs.probe.limits import Breach
from nanlint_server.jobs.probe.result import HiddenFault, Limit, RiskyOp, Verdict
from nanlint_server.jobs.probe.subject import Subject


def risky_ops(subject: Subject, faults: Sequence[Fault]) -> list[RiskyOp]:
    """One for each statement, with the worst verdict of its nodes and calls."""
    ops = {
        statement_of(site): RiskyOp(site.item.value, _spelling(site), subject.side.line(site), verdict)
        for site, verdict in _rated(subject, faults)
    }
    return sorted(ops.values(), key=lambda op: op.line or 0)


def _rated(subject: Subject, faults: Sequence[Fault]) -> Iterator[tuple[Site, Verdict]]:
    """The best verdicts come first."""
    unproven = {risk.place for risk in subject.stated_risks if not risk.safe}
    # A given input may leave the ranges, and a stand-in weight is in no bound.
    carriers = {statement_of(site) for fault in faults for site in fault.trail.sites()}
    safe = [risk for risk in subject.risks if risk.safe and risk.listed]
    yield from ((risk.site, "proven_safe") for risk in safe if risk.place not in unproven)
    yield from ((risk.site, "fine_in_assumed_ranges") for risk in safe if risk.place in unproven)
    yield from ((risk.site, "undecided") for risk in safe if statement_of(risk.site) in carriers)
    yield from ((risk.site, "undecided") for risk in subject.risks if risk.listed and not risk.safe)
    yield from ((fault.birth.site, "shown_to_fail") for fault in faults)


def hidden_faults(subject: Subject, faults: Iterable[Fault]) -> list[HiddenFault]:
    sites = (fault.birth.site for fault in faults)
    return [
        HiddenFault(site.item.value, _spelling(site), subject.side.line(site), hider)
        for site in sites
        if (hider := subject.hider(site))
    ]


def limits_of(
    subject: Subject, breaches: Iterable[Breach], faults: Sequence[Fault], hidden: bool = False
) -> list[Limit]:
    """The lowest first, one for each op and input. An op that fails within the ranges has none."""
    failed = {statement_of(fault.birth.site) for fault in faults}
    limits: dict[object, Limit] = {}
    for site, name, magnitude, feeds, is_limit, in_sum in sorted(
        breaches, key=lambda breach: breach.magnitude
    ):
        if is_limit and statement_of(site) not in failed and subject.hides(site) == hidden:
            limit = Limit(
                site.item.value, _spelling(site), subject.side.line(site), name, magnitude, feeds, in_sum
            )
            limits.setdefault((statement_of(site), name), limit)
    return list(limits.values())


def unfinished_limits(subject: Subject, breaches: Iterable[Breach]) -> Iterator[str]:
    """Notes for when the time ran out."""
    rough = (each for each in breaches if not (each.is_limit or subject.hides(each.site)))
    if lowest := min(rough, key=lambda each: each.magnitude, default=None):
        value, name = lowest.site.item.value, lowest.input
        yield f"`{value}` fails when `{name}` reaches a magnitude of {lowest.magnitude:g}, or before"
    yield f"the search for limits past the assumed ranges was cut short; raise {option('--budget')}"


def _spelling(site: Site) -> str:
    return site.item.spelling if isinstance(site.item, Node) else "value"
