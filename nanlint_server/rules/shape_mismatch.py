"""Shapes do not fit the op, or a value does not have the shape declared for it.

That covers what onnxruntime refuses for every input: recurrent weights, attention heads and masks, groups,
the length of a quantiser's scales, and a constant index that is out of range.

Only fixed sizes are compared. `[batch,3]` against `[4,3]` is silent, since a batch of 1 or 4 would run.
A branch that is proven never to run is not held to the shapes around it.
"""

from collections.abc import Iterator

from nanlint_server.rules.findings import Finding
from nanlint_server.rules.refusals import all_refused
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def check(review: Review) -> Iterator[Finding]:
    return all_refused(review, RULE.name)


RULE = Rule("shape-mismatch", "error", __doc__, check, structural=True)
