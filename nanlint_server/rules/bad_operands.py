"""A node has too many or too few operands or results, or leaves out one that its op needs.

The rule also covers a subgraph whose inputs or outputs do not match its node, and an integer division
by a constant 0, which onnxruntime refuses.
"""

from collections.abc import Iterator

from nanlint_server.rules.findings import Finding
from nanlint_server.rules.refusals import all_refused
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def check(review: Review) -> Iterator[Finding]:
    return all_refused(review, RULE.name)


RULE = Rule("bad-operands", "error", __doc__, check, structural=True)
