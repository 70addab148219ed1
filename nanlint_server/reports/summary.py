"""The lines that end the report of `check`: counts, fixes on offer, half precision, what was not analysed."""

from typing import TextIO

from nanlint_server.advice import advice
from nanlint_server.reports.baseline_text import baseline_line, gone_lines
from nanlint_server.reports.check_result import CheckResult
from nanlint_server.reports.ordering import SEVERITIES
from nanlint_server.reports.tally import Tally
from nanlint_server.reports.terminal import Paint, printable
from nanlint_server.targets.target import OTHER_NAMES
from nanlint_server.words import counted, listed

_NAMED_OPS = 4


def summary_text(result: CheckResult, stream: TextIO) -> str:
    tally, fixing, unsafe = result.tally, result.fixing, result.unsafe
    counts, paint = tally.counts, Paint(stream)
    if not counts["files"]:
        return "".join(f"{line}\n" for line in _baseline(result, stream))
    lines = []
    if counts["fixes"]:
        fixes = f"{counted(counts['fixes'], 'finding')} in {counted(counts['fixed files'], 'file')}"
        lines.append(paint(f"{'Would fix' if fixing == 'diff' else 'Fixed'} {fixes}.", "green"))
    elif fixing and not counts["failures"]:
        is_clean = not (counts["error"] or counts["warning"])
        lines.append("Nothing to fix." if is_clean else f"No finding has a {'' if unsafe else 'safe '}fix.")
    lines.append(verdict_text(tally, paint))
    lines += _baseline(result, stream)
    if fixing and unsafe and (counts["unsafe fixes"] or not counts["failures"]):
        lines += still_unproven(tally, paint, would=fixing == "diff")
    if not fixing and "safe" in tally.offers:
        more = advice("; `--unsafe-fixes` adds those that do") * ("unsafe" in tally.offers)
        lines.append(f"{advice('`--fix`', 'Fixing all')} applies the fixes that change no result{more}.")
    elif "unsafe" in tally.offers and not (fixing and unsafe):
        lines.append(
            advice("`--fix --unsafe-fixes`", "A quick fix") + " applies the fixes that change results."
        )
    if "cached" in tally.offers and fixing != "fix":
        how = advice(": `nanlint convert IN OUT.onnx`, then `nanlint check OUT.onnx --fix`")
        lines.append(f"A model in a shared cache is not fixed in place, so fix a copy{how}.")
    lines += (printable(line, stream) for line in target_lines(tally))
    if tally.half:
        lines += _half_precision(result, stream)
    if gaps := gaps_of(tally):
        separator = "\n  " if len(gaps) > 1 else " "
        items = "".join(separator + printable(gap, stream) for gap in gaps)
        lines.append(f"{paint('Not analysed:', 'bold')}{items}{'.' * (len(gaps) == 1)}")
    return "".join(f"{line}\n" for line in lines)


def _baseline(result: CheckResult, stream: TextIO) -> list[str]:
    if not result.baseline:
        return []
    gone = gone_lines(result.baseline)
    lines = [baseline_line(result.baseline), *gone[:1], *(f"  {row}" for row in gone[1:])]
    return [printable(line, stream) for line in lines]


def verdict_text(tally: Tally, paint: Paint) -> str:
    counts = tally.counts
    scope = f"{counted(counts['files'], 'file')} ({counted(counts['nodes'], 'node')})"
    omitted = ((counts["silenced"], "finding", "ignored"), (counts["excluded"], "file", "excluded"))
    rest = "".join(f"; {counted(count, noun)} {verb}" for count, noun, verb in omitted if count)
    found = [paint(counted(counts[each], each), each) for each in SEVERITIES if counts[each]]
    if counts["error"] or counts["warning"]:
        return f"Found {' and '.join(filter(None, [', '.join(found[:-1]), found[-1]]))} in {scope}{rest}."
    clean = paint(
        f"No {'new ' * bool(counts['accepted'])}errors or warnings",
        *["green"] * (tally.finished and not tally.doubts),
    )
    doubt = f", {paint('but ' + ' and '.join(tally.doubts), 'yellow')}" * bool(tally.doubts)
    return f"{clean} in {scope}{doubt}{f'; {found[0]}' if found else ''}{rest}."


def target_lines(tally: Tally) -> list[str]:
    """Which backends the broadcasts were judged for, or how to choose one."""
    lines = []
    if tally.targets:
        names = listed([f"`{name}`" for name in tally.targets], 6)
        off = " and ".join(f"`{rule}`" for rule in sorted(tally.target_rules_off))
        lines.append(
            f"Broadcasts were not fully judged for {names}: the settings turn off {off}."
            if off
            else f"Broadcasts were judged for {names}."
        )
    if tally.counts["wants_target"]:
        how = advice("`--target`", "the setting `nanlint.target`")
        files = f" for {counted(tally.counts['wants_target'], 'file')}" * bool(tally.targets)
        lines.append(
            f"No target is set{files}, so a modulo kernel is assumed. Choose with {how}: {OTHER_NAMES}."
        )
    return lines


def _half_precision(result: CheckResult, stream: TextIO) -> list[str]:
    from nanlint_server.reports.half_summary import proven_text, unproven_text

    tally = result.tally
    first, *rest = unproven_text(tally.half, result.flags) if tally.unproven else proven_text(tally.half)
    head = Paint(stream)(first, "warning" if tally.unproven else "bold")
    return [head, *(f"  {printable(line, stream)}" for line in rest)]


def still_unproven(tally: Tally, paint: Paint, would: bool) -> list[str]:
    """A fix that changes results can clear a finding and still leave a model that does not work."""
    counts, doubts = tally.counts, []
    if changed := counts["unsafe fixes"]:
        fixes = "1 fix" if changed == 1 else f"{changed:,} fixes"
        doubts.append(
            f"that the outputs are still right: {fixes} {'would change' if would else 'changed'} results "
            f"and nothing was run; {advice('`nanlint parity OLD NEW`', 'parity')} compares them"
        )
    open_ended = ((counts["unproven ops"], "risky op"), (counts["unproven outputs"], "output"))
    named = [counted(count, noun) for count, noun in open_ended if count]
    # Where nothing was changed and an error stands, there is no good news to qualify.
    if named and (changed or not counts["error"]):
        verb = "stays" if sum(count for count, _ in open_ended) == 1 else "stay"
        doubts.append(
            f"that {' and '.join(named)} {verb} finite; "
            + advice("`nanlint probe`", "Probe")
            + " looks for an input that fails"
        )
    return [paint("Not proven:", "bold"), *(f"  {doubt}" for doubt in doubts)] if doubts else []


def gaps_of(tally: Tally) -> list[str]:
    counts, ops = tally.counts, tally.unknown_ops
    named = ", ".join(op[:60] for op, _ in ops.most_common(_NAMED_OPS)) + ", ..." * (len(ops) > _NAMED_OPS)
    gaps = [
        (counts["unread"], "file", "that could not be checked"),
        (counts["unfinished"], "file", "in part (see the `not-analysed` or `bad-weights` error)"),
        (counts["broken"], "file", "in part, where the syntax is broken"),
        (ops.total(), "node", f"of an op that nanlint does not model ({named})"),
        (counts["undecided"], "broadcast", "with shapes that could not be decided"),
        (counts["above_rank"], "value", "above the target's rank, which it may refuse in any op"),
        (counts["unfolded"], "op", "on constants, past the folding budget"),
        (counts["missing"], "weight", "with no data file (assumed finite)"),
    ]
    return [f"{counted(count, noun)} {words}" for count, noun, words in gaps if count]
