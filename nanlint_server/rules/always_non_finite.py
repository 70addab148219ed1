"""An op with a runtime operand gives NaN or Inf for every input.

The classic case is an attention mask built as `(1 - mask) * -inf`. Where the mask is 1, that is 0 times Inf,
which is NaN.

Faulty:

    # nanlint: range mask 0 1
    <ir_version: 10, opset_import: ["" : 21]>
    attention (float[4,4] scores, float[4,4] mask) => (float[4,4] weights)
    <float one = {1}, float hidden = {-inf}>
    {
      padding = Sub(one, mask)
      bias = Mul(padding, hidden)  # <- NaN or -Inf in every element
      masked = Add(scores, bias)
      weights = Softmax(masked)
    }

Mended:

    # nanlint: range mask 0 1
    <ir_version: 10, opset_import: ["" : 21]>
    attention (float[4,4] scores, float[4,4] mask) => (float[4,4] weights)
    <float one = {1}, float hidden = {-1e30}>
    {
      padding = Sub(one, mask)
      bias = Mul(padding, hidden)
      masked = Add(scores, bias)
      weights = Softmax(masked)
    }

Other cases:

- `x / 0`, a quantisation scale of 0, or a stored variance below 0.
- A softmax row that a constant mask hides entirely.
- The `Log` of an element that a constant mask makes 0, or of position 0 of a `Range`, at any length.
- An operand whose declared range lies outside the op's domain: `Sqrt(x)` with `# nanlint: range x -2 -1`.
- Under `accumulate f16`, a sum inside an op that overflows float16 in every order.

A division by a runtime value is silent; `nanlint probe` looks for an input that breaks it.

It is an error where the result is proven to reach an output, a warning where it may or where a later op
makes it finite and wrong, and a hint where it is proven dropped. The fix depends on the op: a stable form,
keeping the region in float32, a finite mask value, or a floor on the operand. An overflow is never clamped,
and no scale is made up.
"""

from collections.abc import Iterator

from nanlint_server.analysis.result import Scope
from nanlint_server.facts.bounds import magnitude
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.entry import Role
from nanlint_server.ops.hazards import MaskedRow, divided_scale, hazard_in
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.births import Case, cases, ending, extent, operand_values, overflowing_sum
from nanlint_server.rules.describe import kinds_text
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.provenance import way_of
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stable_forms import remedy


def _is_mask(scope: Scope, name: str, depth: int = 6) -> bool:
    """Whether a factor is made of zeros and ones, so that 0 is a value it really takes."""
    known = scope.fact(name)
    if known.is_constant or known.taints:
        return False
    if known.dtype in dtypes.INTEGERS or magnitude(known.bounds) == 1:
        return True
    node = scope.producer(name) if depth else None
    if node is None or not (entry_of(node).keeps_values or Role.SUBTRACTED in entry_of(node).role(0)):
        return False
    return any(_is_mask(scope, source, depth - 1) for source in node.inputs)


def _is_idiom(case: Case) -> bool:
    """Whether this is what healthy graphs do too, so that only a spoiled output makes it a fault.

    They divide by masked zeros and select the result away, scale a masked score by a runtime factor, and
    clear the rows of a softmax that a mask hides.
    """
    node, birth = case.scope.graph.nodes[case.position], case.birth
    if case.fate.verdict == "reaches":
        return False
    if birth.tentative:
        return not any(_is_mask(case.scope, name) for name in node.inputs)
    is_whole = birth.everywhere or (birth.bad is not None and birth.bad == birth.total)
    clears_rows = case.fate.swallower and birth.replaces and hazard_in(entry_of(node), MaskedRow)
    return not is_whole and bool(birth.from_zeros or clears_rows) and _is_selected(case)


def _is_selected(case: Case) -> bool:
    """Whether an op on the fault's way takes only some elements, and so may leave it out."""
    items = [place.site.item for place in way_of(case.review, case.birth.origin, case.fate)]
    if case.fate.swallower:
        items.append(case.fate.swallower[0].site(case.fate.swallower[1]).item)
    entries = (entry_of(item) for item in items if isinstance(item, Node))
    return not items or any(entry.copies and not (entry.move and entry.move.keeps_all) for entry in entries)


def _message(case: Case) -> str:
    node, place = case.scope.graph.nodes[case.position], extent(case.birth)
    if case.birth.in_sum:
        return overflowing_sum(case, "for any input")
    if (slot := divided_scale(entry_of(node))) is not None:
        scale = shown(case.scope, node.inputs[slot])
        return f"`{node.spelling}` divides by 0 for any input: the scale {scale} holds 0" + ending(case)
    start = f"`{node.spelling}` gives {kinds_text(case.birth.kinds)} for any input{place and ','}{place}"
    return start + operand_values(case) + ending(case)


def check(review: Review) -> Iterator[Finding]:
    for case in cases(review, "always"):
        severity = "hint" if _is_idiom(case) else case.severity
        yield case.finding(RULE.name, severity, _message(case), *remedy(case.scope, case.position))


RULE = Rule("always-non-finite", "error", __doc__, check)
