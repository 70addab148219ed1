"""Findings as the protocol's diagnostics.

They are written straight to JSON text. An edit moves most findings and rewords few, so the words are
kept from one version to the next, and only the positions are filled in.
"""

import json
from collections.abc import Sequence

from nanlint_server.ir.source import Span
from nanlint_server.lsp.json_templates import RANGE, literal
from nanlint_server.lsp.text import Text
from nanlint_server.rules.findings import Finding, PathStep
from nanlint_server.words import plain

_SEVERITIES = {"error": 1, "warning": 2, "hint": 4}
_FADED = 1
NOWHERE = Span(0, 0)


def _related(uri: str, step: PathStep) -> str:
    words = plain(f"`{step.value}`: {step.note}" if step.note else f"`{step.value}`")
    return f'{{"location":{{"uri":{literal(uri)},"range":{RANGE}}},"message":{literal(words)}}}'


def _template(uri: str, finding: Finding, steps: Sequence[PathStep]) -> str:
    help_line = f"\nhelp: {plain(finding.hint)}" if finding.hint else ""
    fields: dict[str, object] = {
        "severity": _SEVERITIES[finding.severity],
        "code": finding.rule,
        "source": "nanlint",
        "message": plain(finding.message) + help_line,
    }
    if finding.rule == "unused-value":
        fields["tags"] = [_FADED]
    path = f',"relatedInformation":[{",".join(_related(uri, step) for step in steps)}]' if steps else ""
    return f'{{"range":{RANGE},{literal(fields)[1:-1]}{path}}}'


class DiagnosticWriter:
    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._templates: dict[object, str] = {}

    def array(self, text: Text, findings: Sequence[Finding]) -> str:
        known, used = self._templates, {}
        pieces = []
        offsets: list[int] = []
        for finding in findings:
            offsets += finding.span or NOWHERE
            key: object = finding.rule, finding.severity, finding.message, finding.hint
            steps: Sequence[PathStep] = ()
            if finding.path:
                steps = [step for step in finding.path if step.span]
                key = key, *((step.value, step.note) for step in steps)
                offsets += [offset for step in steps for offset in step.span or ()]
            used[key] = template = known.get(key) or _template(self._uri, finding, steps)
            pieces.append(template)
        self._templates = used
        return f"[{','.join(pieces)}]" % tuple(text.coordinates(offsets))

    def notification(self, version: int, text: Text, findings: Sequence[Finding]) -> str:
        array = self.array(text, findings)
        params = f'"uri":{json.dumps(self._uri)},"version":{version},"diagnostics":{array}'
        return f'{{"jsonrpc":"2.0","method":"textDocument/publishDiagnostics","params":{{{params}}}}}'
