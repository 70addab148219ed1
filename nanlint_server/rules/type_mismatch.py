"""An operand has a type that its op does not take, or a value is not of the type declared for it.

ONNX converts nothing by itself: adding a `float` to a `float16` needs a `Cast`.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[4] x, float16[4] bias) => (float[4] y)
    {
      y = Add(x, bias)  # <- float and float16
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    biased (float[4] x, float16[4] bias) => (float[4] y)
    {
      wide = CastLike(bias, x)
      y = Add(x, wide)
    }
"""

from collections.abc import Iterator

from nanlint_server.rules.findings import Finding
from nanlint_server.rules.refusals import all_refused
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def check(review: Review) -> Iterator[Finding]:
    return all_refused(review, RULE.name)


RULE = Rule("type-mismatch", "error", __doc__, check, structural=True)
