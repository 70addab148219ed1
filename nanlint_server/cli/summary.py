"""The counts of a run, and the lines that end its report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TextIO

from nanlint_server.cli.terminal import Paint, printable
from nanlint_server.cli.text_report import BROADCAST_RULE, SEVERITIES
from nanlint_server.formats.syntax import Names
from nanlint_server.lint.files import UNFINISHED_RULES
from nanlint_server.lint.report import Report
from nanlint_server.words import counted

_NAMED_OPS = 4


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    unknown_ops: Counter[str] = field(default_factory=Counter)
    offers: set[str] = field(default_factory=set)  # "safe" and "unsafe" fixes, or fixes for a "binary"
    comment_marks: set[str] = field(default_factory=set)  # of the files that want an Expand

    def add(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        self.unknown_ops.update(other.unknown_ops)
        self.offers |= other.offers
        self.comment_marks |= other.comment_marks

    @property
    def finished(self) -> bool:
        return not (self.counts["failures"] or self.counts["unfinished"])


def tally_of(report: Report) -> Tally:
    counts: Counter[str] = Counter(finding.severity for finding in report.findings) + report.unlisted
    counts.update(
        files=1,
        nodes=report.nodes,
        undecided=report.undecided_broadcasts,
        missing=report.missing_weights,
        unfolded=report.unfolded,
        broken=int(any(finding.rule == "syntax" for finding in report.findings)),
        unfinished=int(any(finding.rule in UNFINISHED_RULES for finding in report.findings)),
    )
    tally = Tally(counts, Counter(report.unknown_ops))
    is_binary = report.parsed.syntax.name == "binary"
    names = Names(())  # these edits are never shown, so their names need not be fresh
    for finding in report.findings:
        if finding.severity == "hint":
            continue
        if finding.rule == BROADCAST_RULE:
            tally.comment_marks.add("" if is_binary else report.parsed.syntax.comment)
        for fix in finding.fixes:
            offer = "binary" if is_binary else fix.safety
            if (
                fix.safety != "guess"
                and offer not in tally.offers
                and (is_binary or report.edits(fix, names))
            ):
                tally.offers.add(offer)
    return tally


def ending(tally: Tally, fixing: str, unsafe: bool, stream: TextIO) -> str:
    """`fixing` is "fix", "diff" or empty, and `unsafe` says whether that took in the unsafe fixes."""
    counts, paint = tally.counts, Paint(stream)
    if not counts["files"]:
        return ""
    lines = []
    if counts["fixes"]:
        fixes = f"{counted(counts['fixes'], 'finding')} in {counted(counts['fixed files'], 'file')}"
        lines.append(paint(f"{'Would fix' if fixing == 'diff' else 'Fixed'} {fixes}.", "green"))
    elif fixing and not (counts["failures"] or "binary" in tally.offers):
        is_clean = not (counts["error"] or counts["warning"])
        lines.append("Nothing to fix." if is_clean else f"No finding has a {'' if unsafe else 'safe '}fix.")
    lines.append(_verdict(tally, paint))
    if not fixing and "safe" in tally.offers:
        more = "; `--unsafe-fixes` adds those that do" * ("unsafe" in tally.offers)
        lines.append(f"`--fix` applies the fixes that change no result{more}.")
    elif "unsafe" in tally.offers and not (fixing and unsafe):
        lines.append("`--fix --unsafe-fixes` applies the fixes that change results.")
    if "binary" in tally.offers:
        lines.append("To apply fixes to a binary, convert it first: `nanlint convert IN.onnx OUT.onnxtxt`.")
    if tally.comment_marks:
        mark = next(iter(tally.comment_marks)) if len(tally.comment_marks) == 1 else ""
        comment = f" or add `{mark} nanlint: ignore-file {BROADCAST_RULE}`" if mark else ""
        lines.append("If you ship only on onnxruntime, which needs no Expand,")
        lines.append(f"  pass `--ignore {BROADCAST_RULE}`{comment}.")
    if gaps := _gaps(tally):
        separator = "\n  " if len(gaps) > 1 else " "
        listed = "".join(separator + printable(gap, stream) for gap in gaps)
        lines.append(f"{paint('Not analysed:', 'bold')}{listed}{'.' * (len(gaps) == 1)}")
    return "".join(f"{line}\n" for line in lines)


def _verdict(tally: Tally, paint: Paint) -> str:
    counts = tally.counts
    scope = f"{counted(counts['files'], 'file')} ({counted(counts['nodes'], 'node')})"
    found = [paint(counted(counts[each], each), each) for each in SEVERITIES if counts[each]]
    if counts["error"] or counts["warning"]:
        return f"Found {' and '.join(filter(None, [', '.join(found[:-1]), found[-1]]))} in {scope}."
    clean = paint("No errors or warnings", *["green"] * tally.finished)
    return f"{clean} in {scope}{f'; {found[0]}' if found else ''}."


def _gaps(tally: Tally) -> list[str]:
    counts, ops = tally.counts, tally.unknown_ops
    named = ", ".join(op[:60] for op, _ in ops.most_common(_NAMED_OPS)) + ", ..." * (len(ops) > _NAMED_OPS)
    gaps = [
        (counts["unread"], "file", "that could not be checked"),
        (counts["unfinished"], "file", "in part (see the `not-analysed` or `bad-weights` error)"),
        (counts["broken"], "file", "in part, where the syntax is broken"),
        (ops.total(), "node", f"of an op that nanlint does not model ({named})"),
        (counts["undecided"], "broadcast", "with shapes that could not be decided"),
        (counts["unfolded"], "op", "on constants, past the folding budget"),
        (counts["missing"], "weight", "with no data file (assumed finite)"),
    ]
    return [f"{counted(count, noun)} {words}" for count, noun, words in gaps if count]
