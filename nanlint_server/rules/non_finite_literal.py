"""A literal or a weight holds NaN or Inf.

An Inf is usually meant: a mask, a bound of `Clip`, padding before a pool. It is an error only where it
is proven to reach an output, and a hint otherwise. A NaN is an error where it is proven to reach an
output, a warning where it may, and a hint where it is dropped.

Weights in other files are scanned when they are present. The fix writes the largest finite value of
the type for Inf, and 0 for NaN.

The numbers in an op's attributes count too, such as a scale, an epsilon or the leaves of a tree, and get no
fix. Left alone are an op's own marker for a missing value, and an Inf that is only a bound or a threshold.
"""

from collections.abc import Iterator

from nanlint_server.facts.classes import NAN
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ir.source import Span
from nanlint_server.ops.events import Birth
from nanlint_server.rules.births import Case, cases, ending, extent
from nanlint_server.rules.describe import kinds_text
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.literal_fixes import made_finite
from nanlint_server.rules.refusals import attribute_layout
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule

_STORED_NAN = "a stored NaN usually comes from diverged training or a bad conversion"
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
            continue
        message = f"`{item.value}` holds {kinds_text(birth.kinds)}{extent(birth)}"
        if not birth.origin.intended:
            hint, title = _STORED_NAN, "Write 0 for NaN"
        elif severity == "error":
            hint, title = "use a large finite value, or drop it before the output", ""
        else:
            hint, title = "this is usual for a mask, a bound or padding", ""
        if severity == "hint" and case.fate.verdict == "undecided":
            message += "; whether that is harmless depends on the input"
            hint = "a mask is fine unless it hides a whole row or meets a 0; `nanlint probe` tries that"
        else:
            message += ending(case)
        dtype = case.scope.rounding(birth.origin.name)
        largest = dtypes.FLOATS.get(dtype, dtypes.FLOATS[dtypes.FLOAT]).largest
        if not birth.kinds & NAN:
            title = f"Use the largest finite {review.syntax.spell_dtype(dtype)}"
        yield case.finding(
            RULE.name, severity, message, hint, made_finite(case.scope, case.site, title, largest)
        )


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
