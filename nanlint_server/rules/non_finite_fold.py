"""An op on finite constants gives NaN or Inf.

Constants are folded in their own type, so the rule covers `1 / 0`, `Log(0)` and `Sqrt(-1)`, and also a
product or a `Cast` that overflows a half float.

It is an error where the result is proven to reach an output, or where every branch of an `If` has such a
fault. It is a warning where it may reach one, and where it is swallowed: it spoils runtime data, and a later
op makes that finite and wrong, as `Relu(x + Log(0))` does. It is a hint where it is dropped: it is selected
away, or it is an Inf that masks only part of a value. Ops that only pass it on are the finding's path, not
findings of their own.

An overflow in a half type is fixed by keeping the region in float32, or by a finite mask value. A pole or a
limited domain is fixed by a guard on the operand.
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
