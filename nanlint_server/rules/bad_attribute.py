"""An attribute is unknown, missing, given twice, of the wrong type or out of range.

ONNX text takes an attribute's type from its literal, so `alpha = 1` is an integer even where the op
wants a float. The fix writes `alpha = 1.0`. For an unknown attribute, it offers the nearest name.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    activation (float[4] x) => (float[4] y)
    {
      y = Elu <alpha = 1> (x)  # <- an integer, where a float is wanted
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    activation (float[4] x) => (float[4] y)
    {
      y = Elu <alpha = 1.0> (x)
    }

A misspelt mode that onnxruntime runs all the same, such as the `reduction` of `ScatterND`, is a warning.
"""

import re
from collections.abc import Iterator

from nanlint_server.ir.graph import Node, Site
from nanlint_server.ir.repairs import ReplaceText
from nanlint_server.ir.source import AttributeLayout, Span
from nanlint_server.ops.events import Tolerated
from nanlint_server.ops.resolved import resolve
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.refusals import attribute_layout, refused, with_guess
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.spelling import nearest


def check(review: Review) -> Iterator[Finding]:
    for scope, site, index, (refusal,) in review.events(Tolerated):
        if refusal.rule != RULE.name:
            continue
        finding = refused(review, scope, site, index, refusal)
        yield finding._replace(
            severity="warning", message=f"{finding.message}; onnxruntime silently uses another mode"
        )
    for scope, site, index, refusal in review.refusals(RULE.name):
        finding, node, name = refused(review, scope, site, index, refusal), site.item, refusal.attribute
        schema = resolve(node, scope.opsets).schema if isinstance(node, Node) else None
        layout = attribute_layout(review, site, name)
        if schema is None or not isinstance(node, Node) or not name or finding.hint:
            yield finding
        elif name in schema.attributes:
            yield _retyped(finding, site, node, layout, schema.attributes[name].kind) if layout else finding
        elif guess := nearest(name, schema.attributes.keys() - node.attributes.values.keys()):
            yield with_guess(
                finding, site, guess, guess, layout and layout.name_span.shifted(site.start or 0)
            )
        else:
            listed = ", ".join(f"`{known}`" for known in schema.attributes)
            yield finding._replace(
                hint=f"its attributes are {listed}" if listed else "it takes no attributes"
            )


def _retyped(finding: Finding, site: Site, node: Node, layout: AttributeLayout, wanted: str) -> Finding:
    """Offers the same numbers in the type that the op wants."""
    (item, *repeats) = [item for item in node.attributes.items if item.name == layout.name]
    if repeats or item.kind == wanted:
        return finding
    if item.ref:
        text = (
            f": {wanted} = @{item.ref}" if not item.kind and re.fullmatch(r"\w+", item.ref, re.ASCII) else ""
        )
    else:
        text = _numbers(item.value if isinstance(item.value, tuple) else (item.value,), wanted)
    if not text:
        return finding
    repair, written = (
        ReplaceText(Span(layout.name_span.end, layout.value_span.end), text),
        f"{item.name}{text}",
    )
    return finding._replace(
        hint=f"write `{written}`", fixes=(Fix(f"Change to `{written}`", "safe", site, repair),)
    )


def _numbers(values: tuple[object, ...], wanted: str) -> str:
    whole = [
        int(value)
        for value in values
        if isinstance(value, int | float) and abs(value) < 2**53 and value % 1 == 0
    ]
    if wanted.removesuffix("s") not in ("int", "float") or not 0 < len(whole) == len(values) <= 64:
        return ""
    listed = ", ".join(f"{number}.0" if wanted.startswith("float") else str(number) for number in whole)
    return f" = [{listed}]" if wanted.endswith("s") else f" = {listed}" if len(whole) == 1 else ""


RULE = Rule("bad-attribute", "error", __doc__, check, structural=True)
