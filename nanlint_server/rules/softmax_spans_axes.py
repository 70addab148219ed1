"""A `Softmax` before opset 13 spans more axes than the one that it names.

Up to opset 12, `Softmax`, `LogSoftmax` and `Hardmax` take `axis` and all the axes behind it as one row, and
`axis` is 1 unless it is given. On `[batch,classes,height,width]` a whole image then sums to 1, not the
classes of each pixel as in PyTorch, TensorFlow and opset 13.

Faulty:

    <ir_version: 7, opset_import: ["" : 11]>
    segment (float[1,3,8,8] logits) => (float[1,3,8,8] y)
    {
      y = Softmax <axis = 1> (logits)  # <- over 3 x 8 x 8 values, not 3
    }

Mended:

    <ir_version: 7, opset_import: ["" : 11]>
    segment (float[1,3,8,8] logits) => (float[1,3,8,8] y)
    {
      last = Transpose <perm = [0, 2, 3, 1]> (logits)
      classes = Softmax <axis = 3> (last)
      y = Transpose <perm = [0, 3, 1, 2]> (classes)
    }

The fix moves the axis last, and back again after the op. If the wide row is meant, as in a softmax over
all the pixels of a heat map, reshape those axes into one.

The rule is silent where the named axis, or every axis behind it, has size 1. A size with a name counts as
larger than 1.
"""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.dims import shape_text
from nanlint_server.ops.suspects import SpannedAxes
from nanlint_server.rules.findings import CHANGES, Finding, Fix
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule


def _is_alike_in_every_call(review: Review, scope: Scope, index: int) -> bool:
    """A function's statement is written once, whatever axis and rank each of its callers gives it."""
    node = scope.graph.nodes[index]
    calls = (other for other in review.analysis.scopes if other.graph is scope.graph)
    ranks = {len(call.fact(node.inputs[0]).shape or ()) for call in calls}
    return len(ranks) == 1 and not node.attributes.has_refs


def check(review: Review) -> Iterator[Finding]:
    for scope, site, index, (axis, behind, along_one) in review.events(SpannedAxes):
        if not scope.taken:
            continue
        node = scope.graph.nodes[index]
        operand = f"{shown(scope, node.inputs[0])} {shape_text(scope.fact(node.inputs[0]).shape)}"
        *others, last = map(str, behind)
        spanned = f"axes {', '.join(others)} and {last}" if others else f"axis {last}"
        fixes: tuple[Fix, ...] = ()
        if along_one and _is_alike_in_every_call(review, scope, index):
            title = f"Move axis {axis} last, and back{CHANGES}"
            fixes = (Fix(title, "unsafe", site, along_one(node.inputs[0]), scope.opsets),)
        yield review.finding(
            RULE.name,
            "warning",
            scope,
            site,
            review.span(site, "call"),
            f"`{node.spelling}` on axis {axis} also spans {spanned} before opset 13: it reads {operand}",
            hint=f"move axis {axis} last, or export at opset 13; if it is meant, reshape the axes into one",
            fixes=fixes,
            group=f"`{node.spelling}` on axis {axis} also spans {spanned}",
        )


RULE = Rule("softmax-spans-axes", "warning", __doc__, check)
