"""Tells a result in the second graph's names and lines, for a reader who has that one open."""

from nanlint_server.jobs.parity.result import ParityResult


def turn_to_second(result: ParityResult) -> None:
    """Changes `result`. The first graph stays the reference: no measure and no verdict moves."""
    for outcome in result.outcomes[:1]:
        result.notes.append(f"of two values, the first is from {outcome.first.file}, which is the first side")
    for outcome in result.outcomes:
        outcome.first, outcome.second = outcome.second, outcome.first
        outcome.only_first, outcome.only_second = outcome.only_second, outcome.only_first
        outcome.other_side = outcome.second.file
        if blame := outcome.blame:
            outcome.blame = blame._replace(ops=blame.other_ops, other_ops=blame.ops)
        for row in outcome.rows:
            row.site, row.other_site = row.other_site, row.site
            if row.partner is not None:
                row.slot, row.partner = row.slot._replace(name=row.partner), row.value
