"""A finite constant is Inf at the declared precision.

With `precision f16` or `bf16`, every float32 is linted as if it had that type. float16 ends at 65504,
so a mask value of `-3.4e38` or a large stored variance becomes Inf. It is a warning even where the
output stays finite, since `x / Inf` is a wrong 0. A bound of `Clip`, or a constant that no output
depends on, is a hint.

Faulty:

    # nanlint: precision f16
    <ir_version: 10, opset_import: ["" : 21]>
    masked (float[4,4] scores, bool[4,4] visible) => (float[4,4] weights)
    <float hidden = {-1e9}>  # <- -Inf in float16, so a row that is all hidden gives NaN
    {
      kept = Where(visible, scores, hidden)
      weights = Softmax(kept)
    }

Mended:

    # nanlint: precision f16
    <ir_version: 10, opset_import: ["" : 21]>
    masked (float[4,4] scores, bool[4,4] visible) => (float[4,4] weights)
    <float hidden = {-1e4}>
    {
      kept = Where(visible, scores, hidden)
      weights = Softmax(kept)
    }

The fix keeps the ops from the constant to where values fit again in float32, with `keep` comments. For a
mask there is a second one: a value that is finite in the type, with room for what is added to it.

The rule speaks only of constants, so a graph without this finding may still overflow as it runs. `check`
counts the ops that are not proven to fit, and `nanlint halve` writes a model that keeps those in float32.
"""

from collections.abc import Iterator

from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Node
from nanlint_server.ops.entry import Role
from nanlint_server.ops.events import Birth
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.births import Case, cases, ending, extent
from nanlint_server.rules.describe import kinds_text, number_text
from nanlint_server.rules.findings import Finding, Severity
from nanlint_server.rules.halve_hint import or_halve
from nanlint_server.rules.keep_wide import keep_wide
from nanlint_server.rules.masks import finite_mask
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stable_forms import remedy


def _is_harmless(case: Case) -> bool:
    name, nodes = case.birth.origin.name, case.scope.graph.nodes
    readers = (nodes[index] for index in case.scope.readers.get(name, ()))
    only_bounds = all(
        entry_of(node).role(node.inputs.index(name) if name in node.inputs else 0)
        & (Role.FLOOR | Role.CEILING)
        for node in readers
    )
    return case.fate.verdict == "dropped" and (only_bounds or not case.scope.taken)


def _first_value(birth: Birth) -> str:
    before = birth.before
    if before is None or (before.size > 1 and not birth.first):
        return "a value"
    return number_text(before.item(birth.first) if before.size > 1 and birth.first else before.item())


def check(review: Review) -> Iterator[Finding]:
    precision = review.analysis.assumptions.precision
    for case in cases(review, "precision"):
        birth, largest = case.birth, dtypes.FLOATS[precision].largest
        narrow, wide = map(review.syntax.spell_dtype, (precision, dtypes.FLOAT))
        item = case.site.item
        computed = isinstance(item, Node) and not entry_of(item).literal
        message = f"a constant overflows {narrow} to {kinds_text(birth.kinds)}{extent(birth)}: "
        message += f"`{item.value}` {'comes to' if computed else 'holds'} {_first_value(birth)}"
        message += ending(case) if case.fate.verdict == "reaches" else ""
        hint = (
            f"{narrow} ends at {number_text(largest)}: keep this part in {wide}, or scale the constant down"
        )
        if computed:
            fixes = remedy(case.scope, case.position)[1]
        else:
            fixes = (*keep_wide(case.scope, birth.origin.name), *finite_mask(case.scope, case.site))
        severity: Severity = "hint" if _is_harmless(case) else "warning"
        hint = hint if severity == "hint" else or_halve(hint, precision)
        yield case.finding(RULE.name, severity, message, hint, fixes)


RULE = Rule("precision-overflow", "warning", __doc__, check)
