"""A literal or a weight holds NaN or Inf.

An Inf is usually meant: a mask, a bound of `Clip`, padding before a pool. It is an error only where it
is proven to reach an output, and a hint otherwise. A NaN is an error where it is proven to reach an
output, a warning where it may or where a later op swallows it, and a hint where it is dropped.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[batch,3] x) => (float[batch,3] y)
    <float[3] bias = {0.1, nan, -0.2}>  # <- saved after training diverged
    {
      y = Add(x, bias)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[batch,3] x) => (float[batch,3] y)
    <float[3] bias = {0.1, 0.3, -0.2}>
    {
      y = Add(x, bias)
    }

Weights in other files are scanned when they are present. An Inf that is used as a mask or a fill has a fix:
a finite value, with room for what is added to it. No value is made up for a NaN, or for any other Inf.

The numbers in an op's attributes count too, such as a scale, an epsilon or the leaves of a tree, and get no
fix. Left alone are an op's own marker for a missing value, and an Inf that is only a bound or a threshold.
"""

from collections.abc import Iterator

from nanlint_server.advice import advice
from nanlint_server.ir.graph import Node
from nanlint_server.ir.source import Span
from nanlint_server.ops.events import Birth
from nanlint_server.rules.births import Case, cases, ending, extent
from nanlint_server.rules.describe import kinds_text
from nanlint_server.rules.findings import FEW_NODES, Finding, Fix
from nanlint_server.rules.masks import finite_mask, finite_mask_if_asked
from nanlint_server.rules.refusals import attribute_layout
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule

_STORED_NAN = "a stored NaN usually comes from diverged training or a bad conversion"
_STORED_INF = "an Inf that is no mask usually comes from a conversion that overflowed: see the source model"
# A longer attribute is pointed at by its name.
_SHORT_ATTRIBUTE = 80


def check(review: Review) -> Iterator[Finding]:
    blamed_elsewhere = {origin for *_, birth in review.events(Birth) for origin in birth.replaces}
    for case in cases(review, "literal"):
        item, birth, severity = case.site.item, case.birth, case.severity
        if severity == "hint" and (
            birth.origin in blamed_elsewhere or (isinstance(item, Node) and item.is_inner)
        ):
            continue
        if birth.attribute:
            yield _in_attribute(case)
        elif severity == "hint" and birth.origin.intended and len(case.scope.graph.nodes) > FEW_NODES:
            yield _of_mask(case)
        else:
            yield _in_constant(case, finite_mask(case.scope, case.site) if birth.origin.intended else ())


def _of_mask(case: Case) -> Finding:
    """A large graph has one in each layer, so it is kept from edit to edit, without its fix."""
    review, site, fixes = case.review, case.site, finite_mask_if_asked(case.scope, case.site)
    if case.fate.swallower:  # the words are then about another statement too
        return _in_constant(case, fixes)
    birth = case.birth if case.birth.before is None else case.birth._replace(before=None)
    basis = site.item, birth, case.fate, case.has_other_calls, review.is_whole
    # The fix holds this analysis, which must not outlive the edit.
    found = review.recalled(basis, site)
    return (found or review.keep(basis, _in_constant(case, fixes)._replace(fixes=())))._replace(fixes=fixes)


def _in_constant(case: Case, fixes: tuple[Fix, ...]) -> Finding:
    birth, severity = case.birth, case.severity
    message = f"a constant holds {kinds_text(birth.kinds)}{extent(birth)}: `{case.site.item.value}`"
    if not birth.origin.intended:
        hint = _STORED_NAN
    elif severity == "hint" and not (case.fate.swallower or case.fate.breaks):
        hint = "this is usual for a mask, a bound or padding"
    else:
        hint = "use a large finite value, or drop it before the output" if fixes else _STORED_INF
    if severity == "hint" and case.fate.verdict == "undecided":
        message += "; whether that is harmless depends on the input"
        probe = advice("`nanlint probe`", "Probe")
        hint = f"a mask is fine unless it hides a whole row or meets a 0; {probe} tries that"
    else:
        message += ending(case)
    return case.finding(RULE.name, severity, message, hint, fixes)


def _in_attribute(case: Case) -> Finding:
    """It offers no fix: only the model's source knows what the number should be."""
    birth, site = case.birth, case.site
    holder = f"the attribute `{birth.attribute}` of `{getattr(site.item, 'spelling', '')}`"
    message = f"{holder} holds {kinds_text(birth.kinds)}{extent(birth)}{ending(case)}"
    hint = "unless it is meant, export the model again" if birth.origin.intended else _STORED_NAN
    finding = case.finding(RULE.name, case.severity, message, hint, ())
    layout = attribute_layout(case.review, site, birth.attribute)
    if layout is None or site.start is None:
        return finding
    whole = Span(layout.name_span.start, layout.value_span.end)
    span = whole if whole.end - whole.start < _SHORT_ATTRIBUTE else layout.name_span
    return finding._replace(span=span.shifted(site.start))


RULE = Rule("non-finite-literal", "error", __doc__, check)
