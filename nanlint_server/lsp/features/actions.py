"""What can be done at a place: quick fixes, suppressions and fixes in bulk."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nanlint_server.ir.source import Span, TextEdit
from nanlint_server.lint.fixing import best_fix, suppression
from nanlint_server.lint.report import Report
from nanlint_server.lsp.diagnostics import NOWHERE
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.patterns import patterns_in
from nanlint_server.rules import broadcast_needs_expand
from nanlint_server.rules.findings import CHANGES, Finding
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.editing import file_to_edit
from nanlint_server.targets.target import BUILT_IN, DEFAULT
from nanlint_server.words import counted

QUICK_FIX, FIX_ALL = "quickfix", "source.fixAll.nanlint"
IGNORE_RULE, SET_TARGET = "nanlint.ignoreRule", "nanlint.setTarget"

# A selection of the whole file must not write every fix in it.
_MOST_FINDINGS = 20


class InBulk(NamedTuple):
    """Every safe fix, or those of the pattern of one finding. They are worked out only when needed."""

    like: int | None = None  # an index of the report's findings


class SettingsEdit(NamedTuple):
    """A change to the settings file, which a server command makes."""

    command: str
    option: str
    value: str


class Offer(NamedTuple):
    title: str
    effect: tuple[TextEdit, ...] | InBulk | SettingsEdit
    finding: int | None = None  # an index of the view's findings
    is_preferred: bool = False

    @property
    def kind(self) -> str:
        return FIX_ALL if self.finding is None else QUICK_FIX


ALL_SAFE = Offer("Apply all safe fixes", InBulk())


def quick_fixes(view: View, span: Span) -> list[Offer]:
    indices = _findings_at(view, span)
    found: dict[object, Offer] = {}
    for offers in (_fixes, _pattern_fixes, _suppressions, _settings_edits):
        for offer in offers(view, indices) if indices else ():
            found.setdefault(offer.effect, offer)
    return list(found.values())


def why_nothing_is_safe(report: Report) -> str:
    """For a text that fixing all would leave as it is."""
    left = sum(any(fix.safety != "safe" for fix in each.fixes) for each in _problems(report))
    if left:
        have = f"{counted(left, 'finding')} {'has' if left == 1 else 'have'}"
        return (
            f"No safe fix is left. {have} a fix that changes results or is a guess: "
            "choose those one by one, as quick fixes."
        )
    if problems := len(_problems(report)):
        return f"Nothing to fix automatically: {counted(problems, 'finding')} must be mended by hand."
    return "Nothing to fix: there are no errors or warnings."


def _problems(report: Report) -> list[Finding]:
    return [each for each in report.findings if each.severity != "hint"]


def _findings_at(view: View, span: Span) -> list[int]:
    """Those under the cursor, or else those on its line."""
    first, last = (view.text.line(view.text.line_of(offset)) for offset in span)
    for start, end in (span, (first.start, last.end)):
        spans = enumerate(each.span or NOWHERE for each in view.findings)
        if found := [index for index, where in spans if where.start <= end and start <= where.end]:
            return found[:_MOST_FINDINGS]
    return []


def _fixes(view: View, indices: Sequence[int]) -> Iterator[Offer]:
    for index in indices:
        fixes = view.findings[index].fixes
        for fix in fixes:
            if edits := view.report.edits(fix):
                # Editors apply a preferred fix without showing its title.
                yield Offer(fix.title, tuple(edits), index, fix is fixes[0] and fix.safety != "unsafe")


def _pattern_fixes(view: View, indices: Sequence[int]) -> Iterator[Offer]:
    """Not for what commands found: only another run could tell whether their fixes work together."""
    findings = view.report.findings
    for pattern in patterns_in(findings):
        here = next((index for index in indices if index in pattern.members), None)
        if here is not None and (fix := best_fix(findings[here], True)):
            is_unsafe = fix.safety == "unsafe"
            count = sum(best_fix(findings[index], is_unsafe) is not None for index in pattern.members)
            share = "all" if count == len(pattern.members) else "the fixable"
            if count > 1:
                yield Offer(f"Fix {share} {count:,} like it{CHANGES * is_unsafe}", InBulk(here), here)


def _suppressions(view: View, indices: Sequence[int]) -> Iterator[Offer]:
    for index in indices:
        finding = view.findings[index]
        for whole_file, where in ((False, "on this line"), (True, "in this file")):
            if finding.rule in RULES and (edit := suppression(view.report, finding, whole_file)):
                yield Offer(f"Ignore {finding.rule} {where}", (edit,), index)


def _settings_edits(view: View, indices: Sequence[int]) -> Iterator[Offer]:
    rule = broadcast_needs_expand.RULE.name
    index = next((i for i in indices if broadcast_needs_expand.depends_on_target(view.findings[i])), None)
    if index is None or not view.path:
        return
    file, is_default = file_to_edit(view.path).name, not view.report.has_target
    for name in (name for name in BUILT_IN if is_default and name != DEFAULT.name):
        yield Offer(f"Set the target to {name} in {file}", SettingsEdit(SET_TARGET, "target", name), index)
    reason = " (onnxruntime broadcasts correctly)" * is_default
    yield Offer(f"Turn {rule} off in {file}{reason}", SettingsEdit(IGNORE_RULE, "rule", rule), index)
