"""Part of the file was not checked, because it is past a limit or met a bug in nanlint.

The message names the limit, or the op or rule that failed. The rest is still checked, and `nanlint check`
exits with status 2, so the file never reads as clean.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    zeros_like (int64[128] ids) => (float[] y)
    {
      y = ConstantOfShape(ids)  # <- the ids are read as a shape, of more axes than nanlint follows
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    zeros_like (int64[128] ids) => (float[128] y)
    {
      shape = Shape(ids)
      y = ConstantOfShape(shape)
    }
"""

from collections.abc import Iterator

from nanlint_server.ops.events import Failure
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule


def failures(review: Review, rule: str) -> Iterator[Finding]:
    for scope, site, index, failure in review.events(Failure):
        if failure.rule == rule:
            yield review.finding(
                rule, "error", scope, site, review.span(site, "name" if index < 0 else "op"), failure.message
            )


def check(review: Review) -> Iterator[Finding]:
    return failures(review, RULE.name)


RULE = Rule("not-analysed", "error", __doc__, check, unfinished=True)
