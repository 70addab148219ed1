"""Quick fixes, suppressions and fix-all. Edits are written only when an editor asks."""

import json
from collections.abc import Iterator, Sequence

from nanlint_server.formats.weights import Weights
from nanlint_server.ir.source import Span, TextEdit, apply_edits
from nanlint_server.lint.fixing import bulk_edits, fix_text, suppression
from nanlint_server.lint.line_diff import line_edits
from nanlint_server.lsp.diagnostics import NOWHERE, DiagnosticWriter
from nanlint_server.lsp.features.view import View
from nanlint_server.lsp.text import Json
from nanlint_server.rules.findings import Finding
from nanlint_server.words import plain

QUICK_FIX, FIX_ALL = "quickfix", "source.fixAll.nanlint"

# A selection of the whole file must not write every fix in it.
_MOST_FINDINGS = 20


def actions(view: View, span: Span, only: Sequence[str] | None, may_defer: bool) -> list[Json]:
    def wanted(kind: str) -> bool:
        return not only or any(f"{kind}.".startswith(f"{each}.") for each in only)

    found = _quick_fixes(view, _findings_at(view, span)) if wanted(QUICK_FIX) else []
    if wanted(FIX_ALL) and any(fix.safety == "safe" for each in view.report.findings for fix in each.fixes):
        action: Json = {"title": "Apply all safe fixes", "kind": FIX_ALL}
        # Editors also ask unprompted, at each move of the cursor.
        if may_defer and not only:
            found.append(action | {"data": {"uri": view.uri}})
        elif edits := safe_edits(view) if only or view.is_small else bulk_edits(view.report, False):
            found.append(action | {"edit": view.workspace_edit(edits)})
    return found


def safe_edits(view: View) -> list[TextEdit]:
    """What `--fix` would do. One fix can uncover the next, so the fixed text is linted again."""
    first = bulk_edits(view.report, False)
    if not first:
        return []
    once = apply_edits(view.parsed.text, first)
    weights = Weights(view.path.parent) if view.path else None
    settled = fix_text(once, view.parsed.syntax, view.settings, False, weights).text
    return first if settled == once else line_edits(view.parsed.text, settled)


def _findings_at(view: View, span: Span) -> list[Finding]:
    """Those under the cursor, or else those on its line."""
    first, last = (view.text.line(view.text.line_of(offset)) for offset in span)
    for start, end in (span, (first.start, last.end)):
        spans = ((each, each.span or NOWHERE) for each in view.findings)
        if found := [each for each, where in spans if where.start <= end and start <= where.end]:
            return found[:_MOST_FINDINGS]
    return []


def _quick_fixes(view: View, findings: list[Finding]) -> list[Json]:
    diagnostics = json.loads(DiagnosticWriter(view.uri).array(view.text, findings))
    found: dict[object, Json] = {}
    for offers in (_fixes, _suppressions):
        for finding, diagnostic in zip(findings, diagnostics, strict=True):
            for title, edits, preferred in offers(view, finding):
                action = {
                    "title": plain(title),
                    "kind": QUICK_FIX,
                    "diagnostics": [diagnostic],
                    "isPreferred": preferred,
                    "edit": view.workspace_edit(edits),
                }
                found.setdefault(tuple(edits), action)
    return list(found.values())


_Offers = Iterator[tuple[str, list[TextEdit], bool]]


def _fixes(view: View, finding: Finding) -> _Offers:
    for fix in finding.fixes:
        if edits := view.report.edits(fix):
            # Editors apply a preferred fix without showing its title.
            yield fix.title, edits, fix is finding.fixes[0] and fix.safety != "unsafe"


def _suppressions(view: View, finding: Finding) -> _Offers:
    for whole_file, where in ((False, "on this line"), (True, "in this file")):
        if edit := suppression(view.report, finding, whole_file):
            yield f"Ignore {finding.rule} {where}", [edit], False
