"""Tells a result in the second graph's names and lines, for a reader who has that one open."""

from nanlint_server.jobs.parity.result import ParityResult


def turn_to_second(result: ParityResult) -> None:
    """Changes `result`. The first graph stays the reference: no measure and no verdict moves."""
    for outcome in result.outcomes:
        outcome.first, outcome.second = outcome.second, outcome.first
        for row in outcome.rows:
            row.site, row.other_site = row.other_site, row.site
            if row.partner is not None:
                row.slot, row.partner = row.slot._replace(name=row.partner), row.value
