"""Shapes do not fit the op, or a value does not have the shape declared for it.

Only fixed sizes are compared. `[batch,3]` against `[4,3]` is silent, since a batch of 1 or 4 would run.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    linear (float[batch,8] x, float[4,8] weight) => (float[batch,4] y)
    {
      y = MatMul(x, weight)  # <- 8 columns against 4 rows
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    linear (float[batch,8] x, float[4,8] weight) => (float[batch,4] y)
    {
      turned = Transpose(weight)
      y = MatMul(x, turned)
    }

The error covers what onnxruntime refuses for every input, also in recurrent weights, attention heads and
masks, groups, the length of a quantiser's scales, and a constant index that is out of range. A branch that is
proven never to run is not held to the shapes around it.

A declaration is stale when the shape that it states is no longer the one that the ops give, as after an
edit. That is a warning where onnxruntime runs the model all the same. So is a wrong element type on a
`Constant` or in a function. The inferred type is used from there on, later declarations that repeat the
mistake share the warning, and the fix rewrites them.

A wrong declaration is an error in these places:

- On an output of the model, which callers rely on. Its fix is only offered, since the graph may be what is
  wrong.
- In a subgraph of a function, or as a wrong rank on an output of a `Scan`'s body. onnxruntime refuses those.
- In RLX, where the declared type is the one that runs. Its fix is only offered. A plain `RmsNorm` may
  declare its leading axes as one; no other norm may.

The fix is also only offered where it could change a shape at run time. onnxruntime may believe a stale
declaration when it folds a `Shape` or drops an `Expand` behind it, or when a loop runs no round.
"""

from collections.abc import Iterator
from itertools import groupby

from nanlint_server.analysis.result import Scope
from nanlint_server.analysis.stale import Stale, stale_declarations
from nanlint_server.ir.graph import Value
from nanlint_server.ir.source import TextEdit, joined
from nanlint_server.ops.events import Tolerated
from nanlint_server.ops.resolved import entry_of
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.refusals import all_refused, refused
from nanlint_server.rules.review import Review
from nanlint_server.rules.rule import Rule
from nanlint_server.words import counted

_TOLERATED = "onnxruntime goes by what it infers, but ONNX's checker refuses the model"


def check(review: Review) -> Iterator[Finding]:
    yield from all_refused(review, RULE.name)
    if review.events(Tolerated):
        known: dict[Scope, set[str]] = {}
        for _, in_scope in groupby(stale_declarations(review.analysis), lambda stale: stale.scope):
            found = list(in_scope)
            sizing = _deciding_sizes(found[0].scope, known)
            for chain in _chains(found):
                yield _finding(review, chain[0], chain[1:], any(stale.name in sizing for stale in chain))


def _deciding_sizes(scope: Scope, known: dict[Scope, set[str]]) -> set[str]:
    """The values whose declared shape a runtime may turn into the shape of a result."""
    if scope in known:
        return known[scope]
    names = known[scope] = set()
    if scope.parent:
        holder = scope.parent.graph.nodes[scope.holder]
        control = None if scope.is_call else entry_of(holder, scope.parent.opsets).control
        if (control and not control.branches) or _deciding_sizes(scope.parent, known) & set(holder.outputs):
            names.update(value.name for value in scope.graph.outputs)
    holders = {child.holder for child in scope.children}
    for index, node in reversed(list(enumerate(scope.graph.nodes))):
        entry = entry_of(node, scope.opsets)
        stretches = entry.move and entry.move.in_place and not entry.move.in_order
        if entry.reads_sizes or stretches or index in holders or not names.isdisjoint(node.outputs):
            names.update(filter(None, node.reads()))
    return names


def _mistakes(stale: Stale) -> set[object]:
    """What is wrong with a declaration, in a form that one copied from it would share."""
    found: set[object] = set()
    for site, new in stale.corrections:
        if isinstance(site.item, Value) and (old := site.item.type):
            before, after = old.dims or (), new.dims or ()
            pairs = zip(before, after, strict=False)
            same_rank = len(before) == len(after)
            found |= (
                {pair for pair in pairs if pair[0] != pair[1]} if same_rank else {len(before) - len(after)}
            )
    return found


def _chains(found: list[Stale]) -> list[list[Stale]]:
    """Each stale declaration, with those that repeat its mistake on values computed from it."""
    chains = [[stale] for stale in found if stale.position < 0]
    by_name = {stale.name: stale for stale in found}
    inherited: dict[str, dict[object, list[Stale]]] = {}
    for node in found[0].scope.graph.nodes[max(found[0].position, 0) : max(s.position for s in found) + 1]:
        earlier = {key: chain for name in node.reads() for key, chain in inherited.get(name, {}).items()}
        for name in node.outputs:
            inherited[name] = earlier
            if stale := by_name.pop(name, None):
                mistakes = _mistakes(stale)
                chain = next((earlier[key] for key in earlier if key in mistakes), [])
                if not chain:
                    chains.append(chain)
                chain.append(stale)
                inherited[name] = earlier | dict.fromkeys(mistakes, chain)
    return chains


def _finding(review: Review, first: Stale, echoes: list[Stale], decides_sizes: bool) -> Finding:
    finding = refused(review, first.scope, first.site, first.position, first.refusal)
    more = f"; {counted(len(echoes), 'later declaration')} with the same mistake" if echoes else ""
    is_output = any(site.item in review.analysis.model.graph.outputs for site, _ in first.corrections)
    edits = [
        TextEdit(span.shifted(site.start), text)
        for stale in (first, *echoes)
        for site, new in stale.corrections
        if site.start is not None
        and (span := review.parsed.layout(site.item, site.start).type)
        and (text := review.syntax.spell_declared(new))
    ]
    fixes: tuple[Fix, ...] = ()
    if edits:
        title = f"Correct the {len(edits)} declarations" if echoes else f"Declare it as `{edits[0].text}`"
        edit = joined(review.parsed.text, edits)
        fixes = (Fix(title, "guess" if is_output or decides_sizes else "safe", None, edit),)
    return finding._replace(
        severity="error" if is_output else "warning",
        message=finding.message + more,
        hint="callers rely on it: correct the declaration, or the graph" if is_output else _TOLERATED,
        group="a stale declaration",
        fixes=fixes,
    )


RULE = Rule("shape-mismatch", "error", __doc__, check, structural=True)
