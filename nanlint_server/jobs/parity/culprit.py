"""Finds the op whose own error does the most harm to the worst output."""

from collections.abc import Callable

from nanlint_server.jobs.parity.compare import judge
from nanlint_server.jobs.parity.edits import cause_of, is_unchanged
from nanlint_server.jobs.parity.inquiry import Inquiry
from nanlint_server.jobs.parity.lockstep import Lockstep
from nanlint_server.jobs.parity.pairs import Segments, Slot
from nanlint_server.jobs.parity.result import Blame, Row
from nanlint_server.ops.resolved import is_constant

_SOME_HARM = 0.1


def find_culprit(run: Lockstep, on_node: Callable[[int], None]) -> Blame | None:
    """For a comparison that failed. Also gives the rows their causes and own errors."""
    blame = _blame(run, on_node)
    for row in {run.outcome.differing[0], blame.row if blame else None}:
        if row and (pair := run.plan.pairing.pairs.get(row.slot)):
            row.cause = cause_of(pair, run.plan)
    return blame


def _blame(run: Lockstep, on_node: Callable[[int], None]) -> Blame | None:
    outcome, plan = run.outcome, run.plan
    output = outcome.worst_output
    if output and output.comparison.bits_different == 0:
        return None
    if output and run.rows.get(output.slot) is not output:
        return Blame(output, is_placed=output.partner is not None and not output.op)  # a stored output
    if output is None or not output.comparison.is_measured:
        return _placed(run, Blame(_first_wrong(run), is_placed=True), set(run.rows))
    if not (output.comparison or output.has_collapsed) and judge(*run.outputs[output.slot], plan.tolerance):
        outcome.remarks.append(
            "the output is right while each op is exposed, so a fusion is the likely cause"
        )
        return Blame(output, is_placed=False)
    changed = [row for row in run.rows.values() if _differs(row) and _is_changed(run, row)]
    if len(changed) == 1:
        return _placed(run, Blame(changed[0], is_placed=True, own=changed[0].comparison), set(run.rows))
    inquiry = Inquiry(run, output, on_node)
    blame = inquiry.blame(changed)
    return _placed(run, blame, inquiry.kept)


def _first_wrong(run: Lockstep) -> Row:
    """With no output to weigh errors by, a wrong shape or a wrong integer is likelier than rounding."""
    wrong = [row for row in run.rows.values() if not row.comparison]
    row = next((row for row in wrong if row.is_harsh), wrong[0])
    segments, seen = Segments(run.plan.first.graph, run.rows), {row}
    while not _is_changed(run, row):
        sources = {run.rows[slot] for slot in segments.of(row.slot).sources} - seen
        if not (differing := [each for each in run.rows.values() if each in sources and _differs(each)]):
            break
        seen.add(row := max(differing, key=lambda each: each.severity))
    return row


def _differs(row: Row) -> bool:
    return row.comparison.bits_different != 0


def _is_changed(run: Lockstep, row: Row) -> bool:
    return row.comparison.is_retyped or not is_unchanged(run.plan.pairing.pairs[row.slot], run.plan)


def _placed(run: Lockstep, blame: Blame, kept: set[Slot], passed: tuple[Row, ...] = ()) -> Blame:
    """The error is made at the blamed row, or in the unpaired ops before it. Most of a graph is no place."""
    plan, pairs, row = run.plan, run.plan.pairing.pairs, blame.row
    # A pair of other shapes cannot be run on the same operands, so its error shows at the next.
    fit = {
        slot for slot in kept if run.rows[slot].comparison.is_measured or run.rows[slot].own_error is not None
    }
    mine = Segments(plan.first.graph, fit).of(row.slot)
    unfit = next((each for slot, each in run.rows.items() if slot in mine.nodes and slot in kept - fit), row)
    if unfit is not row and pairs[unfit.slot].first.node.op == pairs[unfit.slot].second.node.op:
        return _placed(run, Blame(unfit, blame.is_placed), kept)
    pair, is_dump = pairs[row.slot], plan.second.side.is_dump
    theirs = Segments(plan.second.graph, {pairs[slot].second.slot for slot in fit}).of(pair.second.slot)
    is_most = 2 * mine.size > sum(not is_constant(node) for node in pair.first.graph.nodes)
    # Nothing but their being outputs says that these two ops are one.
    is_tail = row.is_output and not is_dump and pair.first.node.op != pair.second.node.op
    is_vague = (is_most or is_tail) and mine.size > 1 and (theirs.size > 1 or is_dump)
    before = [each for slot, each in run.rows.items() if slot in mine.sources]
    earlier = next((each for each in before if not each.comparison and each not in passed), None)
    if earlier and (is_vague or not blame.is_placed):
        # The error is older than this pair. Where it starts may be a culprit after all.
        harm = dict(blame.suspects).get(earlier, 0)
        start = Blame(
            earlier, harm >= _SOME_HARM, suspects=[each for each in blame.suspects if each.row is earlier]
        )
        return _placed(
            run, start if start.is_placed else start._replace(suspects=blame.suspects), kept, (*passed, row)
        )
    return blame._replace(
        is_placed=blame.is_placed and not is_vague,
        last_agreed=before[-1] if before else None,
        ops=mine.ops(),
        other_ops=[] if is_dump else theirs.ops(),
    )
