"""The target will misread a broadcast operand, or does not take it.

The target is the backend that the graph will run on. The default one, `modulo`, runs an elementwise op as
`out[i] = a[i % len(a)] op b[i % len(b)]`. That is right when an operand has the result's shape, has one
element, or equals the result's last axes. Any other operand needs an `Expand` first.

Faulty:

    <ir_version: 10, opset_import: ["" : 21]>
    channel_bias (float[1,3,8,8] x, float[1,3,1,1] bias) => (float[1,3,8,8] y)
    {
      y = Add(x, bias)  # <- read as one bias for each pixel in turn, not for each channel
    }

Mended:

    <ir_version: 10, opset_import: ["" : 21]>
    channel_bias (float[1,3,8,8] x, float[1,3,1,1] bias) => (float[1,3,8,8] y)
    {
      shape = Shape(x)
      expanded = Expand(bias, shape)
      y = Add(x, expanded)
    }

The fix inserts the `Expand`, which changes no result.

Few backends have such a kernel, so name yours: `target = "onnxruntime"` in `nanlint.toml`, which an editor's
quick fix writes. `onnxruntime`, `ncnn` and `qnn` never need an `Expand`. `tflite-gpu` needs one where every
operand is stretched, as in `[N,1] * [8]`.

An operand that differs only by leading 1s, such as `[1,8]` against `[4,8]`, is read correctly and gets a
hint. A named size is never assumed to be 1, so `[batch,1]` is no scalar. Shapes that cannot be decided are
silent, and the report counts them.

An RLX `ElementwiseRegion` carries its own modulus. One that misreads an operand is reported for every target,
and its fix does change the result.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from nanlint_server.analysis.result import Scope
from nanlint_server.ir.dims import Dim, Shape, shape_text
from nanlint_server.ir.graph import Site
from nanlint_server.rules import broadcast_outer
from nanlint_server.rules.findings import Finding, Fix
from nanlint_server.rules.misread_operands import MISREAD_GROUP, misread_operands
from nanlint_server.rules.review import Review, shown
from nanlint_server.rules.rule import Rule
from nanlint_server.rules.stretches import (
    LISTED,
    expansion,
    is_fixed,
    operands_of,
    outer_size,
    result_shape,
)
from nanlint_server.targets.broadcasts import BROADCASTS, stretched_axes
from nanlint_server.targets.judging import Judgement
from nanlint_server.targets.target import DEFAULT, Target


def depends_on_target(finding: Finding) -> bool:
    return finding.rule == RULE.name and finding.group != MISREAD_GROUP


def holding_back(findings: list[Finding]) -> list[Finding]:
    """An `Expand` would hide a `broadcast-outer` that still stands, so there it is not applied in bulk."""
    suspect = {(each.statement, each.where) for each in findings if each.rule == broadcast_outer.RULE.name}
    if not suspect:
        return findings
    return [
        each._replace(fixes=tuple(fix._replace(safety="guess") for fix in each.fixes))
        if (each.statement, each.where) in suspect and depends_on_target(each)
        else each
        for each in findings
    ]


def check(review: Review) -> Iterator[Finding]:
    yield from misread_operands(review, RULE.name)
    is_default, keep = review.targets == (DEFAULT,), review.analysis.assumptions.keep
    # A finding follows from its node, its step and these.
    around = review.token(RULE.name, review.targets, keep.patterns, keep.results)
    for scope, index, judgement in review.broadcasts:
        # A broadcast at too high a rank is not "read correctly".
        if not (judgement.misread or (judgement.leading_ones and not judgement.above_rank_of)):
            continue
        # For the default target, `broadcast-outer` speaks for both.
        if judgement.outer is None or not is_default or outer_size(scope, index, judgement) is None:
            site = scope.site(index)
            basis = around, site.item, scope.steps[index], is_fixed(scope)
            yield review.recalled(basis, site) or review.keep(
                basis, _finding(review, scope, site, index, judgement)
            )


def _finding(review: Review, scope: Scope, site: Site, index: int, judgement: Judgement) -> Finding:
    operands, wrong = operands_of(scope, index), bool(judgement.misread)
    slots = judgement.misread or judgement.leading_ones
    names = {slot: shown(scope, operands[slot].name) for slot in slots[:LISTED]}
    shapes = tuple([operands[slot].shape or () for slot in names])
    words = _wording(shapes, result_shape(scope, index), judgement)
    sides = " and ".join(map("{} {}".format, names.values(), words.sides))
    expanded = judgement.to_expand or slots
    title = (
        " and ".join(map(names.__getitem__, expanded)) if names.keys() >= {*expanded} else "these operands"
    )
    repair = expansion(review, scope, index, operands, expanded)
    return review.finding(
        RULE.name,
        "warning" if wrong else "hint",
        scope,
        site,
        review.operand_span(site, expanded[0]),
        f"{words.opening}: {sides} {words.ending}",
        hint=words.hint,
        fixes=(Fix(f"Expand {title}", "safe" if wrong else "guess", site, repair, scope.opsets),),
        group=words.group,
    )


class _Wording(NamedTuple):
    """All of a finding's words but the operands' names. Layers that are alike share them."""

    opening: str
    sides: list[str]  # what follows each name
    ending: str
    hint: str
    group: str


@lru_cache(maxsize=256)
def _wording(shapes: tuple[Shape, ...], result: Shape, judgement: Judgement) -> _Wording:
    unlisted = len(judgement.misread or judgement.leading_ones) - LISTED
    ending = f"to {shape_text(result)}" + f", like {unlisted:,} more" * (unlisted > 0)
    if judgement.misread:
        opening = ", and ".join(map(_complaint, judgement.misread_by))
        ending += _condition(judgement.misread_by, shapes, result)
        hint = "insert an `Expand`, so that the operand has the result's shape"
    else:
        opening = "a broadcast of leading 1s, which a modulo kernel reads correctly"
        hint = "a backend that wants equal shapes needs an `Expand`"
    sides = [f"{shape_text(shape)} is {_stretched(shape, result)}" for shape in shapes]
    group = f"{' and '.join(map(shape_text, shapes))} against {shape_text(result)}"
    return _Wording(opening, sides, ending, hint, group)


def _complaint(target: Target) -> str:
    if (target.name, target.broadcast) == (DEFAULT.name, DEFAULT.broadcast):
        return "a modulo kernel misreads this broadcast"
    return f"`{target.name}` {BROADCASTS[target.broadcast].complaint}"


def _own_axes(shape: Shape, result: Shape) -> list[int]:
    """The stretched axes that the operand has, counted in the result."""
    return [axis for axis in stretched_axes(shape, result) if axis >= len(result) - len(shape)]


def _stretched(shape: Shape, result: Shape) -> str:
    axes = _own_axes(shape, result) or stretched_axes(shape, result)
    if not axes:
        return "raised in rank"
    return f"stretched along {'axis' if len(axes) == 1 else 'axes'} {', '.join(map(str, axes))}"


def _condition(targets: Sequence[Target], shapes: Sequence[Shape], result: Shape) -> str:
    """The named sizes that must be above 1 for the fault to show. Each side needs one of its sizes to be."""
    sides: list[list[Dim]] = []
    kinds = {target.broadcast for target in targets}
    if kinds == {"one-sided"}:
        sides = [[result[axis] for axis in stretched_axes(shape, result)] for shape in shapes]
    elif kinds == {"modulo"}:
        # A size above 1 in the operand, and a stretch to a size above 1 after it.
        offset, axes = len(result) - len(shapes[0]), _own_axes(shapes[0], result)
        varying = {axis: size for axis, size in enumerate(shapes[0], offset) if size != 1 and axis < axes[-1]}
        sides = [list(varying.values()), [result[axis] for axis in axes if axis > min(varying)]]
    named = (
        dict.fromkeys(map(str, side)) for side in sides if not any(isinstance(size, int) for size in side)
    )
    terms = dict.fromkeys(" or ".join(names) + " > 1" for names in named)
    return f" (wrong when {' and '.join(terms)})" if terms else ""


RULE = Rule("broadcast-needs-expand", "warning", __doc__, check)
