"""What the structural rules share: each reports the analysis's refusals under its own name."""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.graph import Site
from nanlint_server.ir.repairs import ReplaceText
from nanlint_server.ir.source import AttributeLayout, Span
from nanlint_server.ops.events import Refusal
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.review import Review


def attribute_layout(review: Review, site: Site, name: str) -> AttributeLayout | None:
    """The last attribute of this name, which is the faulty one where it is given twice."""
    layouts = () if site.start is None else review.parsed.layout(site.item, site.start).attributes
    return next((layout for layout in reversed(layouts) if layout.name == name), None)


def _span(review: Review, site: Site, index: int, refusal: Refusal) -> Span | None:
    if site.start is None or index < 0:
        return review.span(site, "name")
    if refusal.operand is not None:
        return review.operand_span(site, refusal.operand)
    if found := attribute_layout(review, site, refusal.attribute):
        short = found.value_span.end - found.name_span.start < 80
        return Span(found.name_span.start, (found.value_span if short else found.name_span).end).shifted(
            site.start
        )
    outputs = review.parsed.layout(site.item, site.start).outputs
    if refusal.output is not None and refusal.output < len(outputs):
        return outputs[refusal.output].shifted(site.start)
    return review.span(site, "op" if refusal.rule in ("unknown-op", "bad-attribute") else "call")


def refused(review: Review, scope: Scope, site: Site, index: int, refusal: Refusal) -> Finding:
    message = (
        refusal.message if isinstance(refusal.message, str) else refusal.message(review.syntax.spell_dtype)
    )
    span = _span(review, site, index, refusal)
    return review.finding(refusal.rule, "error", scope, site, span, message, hint=refusal.hint)


def all_refused(review: Review, rule: str) -> Iterator[Finding]:
    return (refused(review, *row) for row in review.refusals(rule))


def with_guess(finding: Finding, site: Site, word: str, text: str, span: Span | None) -> Finding:
    """Adds a "did you mean" hint, and a fix that writes `text` over `span`."""
    finding = finding._replace(hint=f"did you mean `{word}`?")
    if span is None or site.start is None:
        return finding
    return finding._replace(
        fixes=(Fix(f"Change to `{word}`", "guess", site, ReplaceText(span.shifted(-site.start), text)),)
    )
