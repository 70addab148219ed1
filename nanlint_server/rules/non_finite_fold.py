"""An op on finite constants gives NaN or Inf.

Constants are folded in their own type, so the rule covers `1 / 0`, `Log(0)` and `Sqrt(-1)`, and also a
product or a `Cast` that overflows a half float.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    with_prior (float[batch,3] logits) => (float[batch,3] y)
    <float[3] prior = {0.75, 0.25, 0}>
    {
      log_prior = Log(prior)  # <- the logarithm of 0 is -Inf
      y = Add(logits, log_prior)
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    with_prior (float[batch,3] logits) => (float[batch,3] y)
    <float[3] prior = {0.75, 0.25, 0}, float floor = {1e-6}>
    {
      floored = Max(prior, floor)
      log_prior = Log(floored)
      y = Add(logits, log_prior)
    }

Ops that only pass the NaN or Inf on are the finding's path, not findings of their own. The severity says
where it goes:

- An error: it is proven to reach an output, or every branch of an `If` has such a fault.
- A warning: it may reach an output, or it is swallowed. That is, it spoils runtime data, and a later op makes
  that finite and wrong, as `Relu(x + Log(0))` does.
- A hint: it is dropped. It is selected away, or it is an Inf that masks only part of a value.

An overflow in a half type is fixed by keeping the region in float32, or by a finite mask value. A division by
0, or an operand outside an op's domain, is fixed by a guard on the operand.
"""

from collections.abc import Iterator

from nanlint_server.rules.births import cases, ending, extent, operand_values, overflowing_sum
from nanlint_server.rules.describe import kinds_text
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stable_forms import remedy


def check(review: Review) -> Iterator[Finding]:
    for case in cases(review, "fold"):
        if case.birth.in_sum:
            message = overflowing_sum(case, "on constants")
        else:
            op = case.scope.graph.nodes[case.position].spelling
            message = f"`{op}` of constants gives {kinds_text(case.birth.kinds)}{extent(case.birth)}"
            message += operand_values(case) + ending(case)
        yield case.finding(RULE.name, case.severity, message, *remedy(case.scope, case.position))


RULE = Rule("non-finite-fold", "error", __doc__, check)
