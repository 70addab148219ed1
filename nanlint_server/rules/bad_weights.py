"""A weights file is there but cannot be used.

It is shorter than the tensor, or its path is absolute, leaves the model's folder or goes through a link.
Nothing outside the folder is opened, so put the weights beside the model, or in a folder below it.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[4] x) => (float[4] y)
    <float[4] bias = ["location": "../weights.bin"]>  # <- outside the model's folder
    {
      y = Add(x, bias)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[4] x) => (float[4] y)
    <float[4] bias = ["location": "weights.bin"]>
    {
      y = Add(x, bias)
    }

The tensor is treated as unknown and finite, and `nanlint check` exits with status 2. A weights file that is
simply absent is no error.
"""

from collections.abc import Iterator

from nanlint_server.rules.findings import Finding
from nanlint_server.rules.not_analysed import failures
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def check(review: Review) -> Iterator[Finding]:
    return failures(review, RULE.name)


RULE = Rule("bad-weights", "error", __doc__, check, unfinished=True)
