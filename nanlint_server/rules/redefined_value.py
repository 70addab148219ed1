"""A name is defined twice.

Every value has one definition, and the nodes of a subgraph may not reuse a name from around it.
Give the second one a new name.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      hidden = Relu(x)
      hidden = Add(x, hidden)  # <- a name cannot be assigned again
      y = Tanh(hidden)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    residual (float[4] x) => (float[4] y)
    {
      hidden = Relu(x)
      summed = Add(x, hidden)
      y = Tanh(summed)
    }
"""

from collections.abc import Iterator

from nanlint_server.rules.findings import Finding
from nanlint_server.rules.refusals import all_refused
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def check(review: Review) -> Iterator[Finding]:
    for finding in all_refused(review, RULE.name):
        yield finding._replace(hint="a value is defined once: give this one a new name")


RULE = Rule("redefined-value", "error", __doc__, check, structural=True)
