"""Broadcasts that a statement's own kernel misreads. The fault is in the file, so no target changes it."""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Site
from nanlint_server.ir.misreads import Misread
from nanlint_server.ir.repairs import ExpandOperands, Operand, Repair, ReplaceText, Several
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.review import Review

MISREAD_GROUP = "an operand that a region misreads"


def misread_operands(review: Review, rule: str) -> Iterator[Finding]:
    scope = review.analysis.root
    for index, node in enumerate(scope.graph.nodes if review.parsed.has_misreads else ()):
        if node.lowering and (misread := node.lowering.misread):
            site = scope.site(index)
            span = review.parsed.layout(node, site.start or 0).inputs[misread.slot].shifted(site.start or 0)
            fixes = (_fix(scope, site, misread),) if misread.title else ()
            yield review.finding(
                rule,
                "warning",
                scope,
                site,
                span,
                misread.message,
                hint=misread.hint,
                fixes=fixes,
                group=MISREAD_GROUP,
            )


def _fix(scope: Scope, site: Site, misread: Misread) -> Fix:
    steps: list[Repair] = [ReplaceText(*edit) for edit in misread.edits]
    if misread.expanded:
        operands = tuple(
            Operand(name, scope.fact(name).dtype, scope.fact(name).shape) for name in misread.expanded
        )
        steps.append(ExpandOperands(operands, operands, scope.fact(site.item.value).shape or (), fixed=False))
    repair = Several(lambda _: [(site, step) for step in steps])
    return Fix(misread.title + CHANGES, "unsafe", site, repair, scope.opsets)
