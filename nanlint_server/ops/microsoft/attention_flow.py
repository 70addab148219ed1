"""Where a NaN or Inf goes in fused attention."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nanlint_server.facts.cells import aligned, all_along, any_along, certain, is_set, only, summary
from nanlint_server.facts.classes import FINITE, INF, NAN, NEG_INF, NON_FINITE, POS_INF
from nanlint_server.facts.shapes import sizes_allow_empty
from nanlint_server.facts.taints import Taint, cells_of, from_cells, scattered
from nanlint_server.ir import dtypes
from nanlint_server.ir.dtypes import Array
from nanlint_server.ops.common.flows import Flow, FlowRule, per_taint
from nanlint_server.ops.common.mask_rows import hidden_row
from nanlint_server.ops.common.sizes import Size
from nanlint_server.ops.microsoft.attention_form import (
    ALL_COLUMNS,
    AttentionForm,
    Projection,
    ProjectionSource,
)
from nanlint_server.ops.op_context import OpContext

# A score of either kind makes NaN of its whole row.
_SPOILS_ROW = NAN | POS_INF


class _Enough(NamedTuple):
    """What a source must hold for a result to be spoiled."""

    classes: int
    in_every_token: bool


def attention_flow(form_of: Callable[[OpContext], AttentionForm]) -> FlowRule:
    return per_taint(lambda flow: _flow(flow, form_of(flow.op)), every_result=True)


def _flow(flow: Flow, form: AttentionForm) -> Taint | None:
    is_cache = flow.output in form.caches
    if not form.modelled or flow.op[flow.operand].dtype not in dtypes.FLOATS:
        return flow.undecided()
    if flow.output and not is_cache:
        return flow.undecided()
    if flow.operand in (form.score_bias, form.sink):
        if is_cache:
            return None
        return _from_sink(flow, form) if flow.operand == form.sink else _from_score_bias(flow, form)
    sources = [source for source in form.sources if source.slot == flow.operand]
    if not sources:
        return flow.undecided()
    return _into_cache(flow, form, sources) if is_cache else _into_output(flow, form, sources)


def _cells(taint: Taint, source: ProjectionSource) -> Array:
    cells = summary(cells_of(taint)) if source.columns is None else cells_of(taint)
    cells = aligned(cells, max(cells.ndim, 3))
    return cells[..., source.columns] if source.columns and cells.shape[-1] > 1 else cells


def _may_be_spoiled(flow: Flow, source: ProjectionSource) -> bool:
    return bool(is_set(_cells(flow.taint, source), NON_FINITE).any())


def _may_be_zero(size: Size) -> bool:
    return size is not None and sizes_allow_empty((size,))


def _is_proven(
    flow: Flow, sources: Sequence[ProjectionSource], enough: Callable[[ProjectionSource], _Enough | None]
) -> bool:
    """Whether some source surely holds enough. A fault whose place is unknown must be enough in each."""
    proven, wherever_it_is = flow.taint.proven, []
    for source in sources:
        needed = enough(source) if source.always_read else None
        if needed is None:
            wherever_it_is.append(False)
            continue
        cells = only(_cells(flow.taint, source), needed.classes)
        every_token = needed.in_every_token and source.per_token
        wherever_it_is.append(bool(proven) and not proven & ~needed.classes and not every_token)
        if (all_along(cells, (-2,)) if every_token else cells).any():
            return True
        if wherever_it_is[-1] and source.columns == ALL_COLUMNS:
            return True
    return all(wherever_it_is)


def _into_cache(flow: Flow, form: AttentionForm, sources: Sequence[ProjectionSource]) -> Taint | None:
    def enough(source: ProjectionSource) -> _Enough | None:
        if source.part not in form.caches[flow.output] or not form.fills_caches:
            return None
        return None if _may_be_zero(form.new_keys) and not source.past else _Enough(NON_FINITE, form.ragged)

    if not any(each.part in form.caches[flow.output] and _may_be_spoiled(flow, each) for each in sources):
        return None
    return scattered(flow.taint, _is_proven(flow, sources, enough) * flow.mixed_kinds, flow.mixed_kinds)


def _enough_for_output(flow: Flow, form: AttentionForm, source: ProjectionSource) -> _Enough | None:
    is_query, is_value = source.part is Projection.QUERY, source.part is Projection.VALUE
    if _may_be_zero(form.all_keys):
        return None
    if not is_query and (not form.fills_caches or (_may_be_zero(form.new_keys) and not source.past)):
        return None
    if not form.ragged:
        # Every score of an infinite query is NaN or Inf. An infinite key may only hide itself.
        hidden = not is_query and (form.masked or form.causal)
        classes = NON_FINITE if is_query or is_value else NAN
        return None if hidden and source.past else _Enough(classes, hidden)
    if is_value and _may_hide_every_key(flow, form):
        return None
    # The ragged kernel may give 0 for NaN scores in any row but the last, and lengths say which that is.
    # A pair of Infs cannot be turned without one sum of opposite Infs.
    is_turned = form.rotates and flow.operand == 0 and is_query and certain(_cells(flow.taint, source)).all()
    return _Enough(NON_FINITE if is_value or is_turned else NAN, in_every_token=True)


def _may_hide_every_key(flow: Flow, form: AttentionForm) -> bool:
    """Where all scores of a lone query are -Inf, the ragged kernel does not read the values."""
    for source in form.sources:
        taint = flow.op[source.slot].taint_from(flow.taint.origin)
        if taint and source.part is not Projection.VALUE and is_set(_cells(taint, source), INF).any():
            return True
    return form.score_bias is not None


def _into_output(flow: Flow, form: AttentionForm, sources: Sequence[ProjectionSource]) -> Taint | None:
    if not _is_proven(flow, sources, lambda source: _enough_for_output(flow, form, source)):
        return flow.undecided()
    # Only values can bring an Inf into the output.
    queries = [source for source in sources if source.part is Projection.QUERY and source.always_read]
    in_values = any(source.part is Projection.VALUE and _may_be_spoiled(flow, source) for source in sources)
    kinds = flow.mixed_kinds if in_values else NAN
    if form.ragged or not queries:
        return scattered(flow.taint, kinds, kinds)
    cells = certain(_cells(flow.taint, queries[0]))
    if not queries[0].per_token:
        rows = np.asarray(cells.all())
    else:
        # An operand that keys are made from too is projected, so one element spoils every head.
        is_projected = len(sources) > 1 and queries[0].columns == ALL_COLUMNS
        rows = (any_along if is_projected else all_along)(cells, (-1,))
    return from_cells(flow.taint.origin, np.where(rows, NAN, kinds | FINITE), kinds)


def _from_sink(flow: Flow, form: AttentionForm) -> Taint | None:
    taint = flow.taint
    if taint.kinds == NEG_INF:
        return None
    sure = taint.proven and not taint.proven & ~_SPOILS_ROW and not _may_be_zero(form.all_keys)
    return scattered(taint, NAN, NAN) if sure else flow.undecided()


def _from_score_bias(flow: Flow, form: AttentionForm) -> Taint | None:
    bias, taint, cells = flow.op[flow.operand], flow.taint, aligned(flow.cells, 4)
    if _may_be_zero(form.all_keys) or not form.fills_caches:
        return flow.undecided()
    if form.ragged:
        sure = bool(only(cells, _SPOILS_ROW).all())
    else:
        unhidden = not (form.masked or form.causal) and taint.proven and not taint.proven & ~_SPOILS_ROW
        sure = bool(unhidden or all_along(certain(cells), (-1,)).any())
        sure |= len(bias.taints) == 1 and hidden_row(bias, (3,)) is not None
    if sure:
        return scattered(taint, NAN, NAN)
    is_mask = taint.kinds == NEG_INF and len(bias.taints) == 1
    return None if is_mask and _leaves_a_key(form, ~is_set(cells, NEG_INF)) else flow.undecided()


def _leaves_a_key(form: AttentionForm, visible: Array) -> bool:
    """Whether each query sees a key that is `visible`, and that nothing else can hide."""
    if form.masked or form.windowed:
        return False
    if form.ragged:
        visible = visible[..., :1]
    elif form.causal:
        visible = visible & np.tri(*visible.shape[-2:], dtype=np.bool_)
    return bool(any_along(visible, (-1,)).all())
