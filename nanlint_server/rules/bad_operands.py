"""A node has too many or too few operands or results, or leaves out one that its op needs.

onnxruntime refuses such a graph. What an op takes can change from one opset to the next.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    total (float[4] a, float[4] b, float[4] c) => (float[4] y)
    {
      y = Add(a, b, c)  # <- `Add` takes two operands
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    total (float[4] a, float[4] b, float[4] c) => (float[4] y)
    {
      y = Sum(a, b, c)
    }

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
