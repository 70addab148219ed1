"""Findings as the protocol's diagnostics.

They are written straight to JSON text. An edit moves most findings and rewords few, so the words are
kept from one version to the next, and only the positions are filled in.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nanlint_server.ir.recent import Recent
from nanlint_server.ir.source import Span
from nanlint_server.lsp.abilities import Abilities
from nanlint_server.lsp.json_templates import RANGE, literal
from nanlint_server.lsp.markup import unticked
from nanlint_server.lsp.patterns import Pattern, patterns_in
from nanlint_server.lsp.python_links import PythonLink, PythonLinks, location
from nanlint_server.lsp.text import Text
from nanlint_server.rules import unused_value
from nanlint_server.rules.findings import Finding
from nanlint_server.rules.paths import key_steps
from nanlint_server.words import counted, plain

RULE_PAGES = Path(__file__).resolve().with_name("rule_pages")  # written by tools/generate.py
NOWHERE = Span(0, 0)

_SEVERITIES = {"error": 1, "warning": 2, "hint": 4}
_FADED = 1
_REPEAT = "note: this is a warning, shown as a hint since it repeats an earlier one"
# A row of the Problems panel may end before such a name does.
_OPENS_WITH_LONG_NAME = re.compile(r"(?:the \w+ )?`[^`]{25}")


class Related(NamedTuple):
    span: Span
    words: str


class Repeats(NamedTuple):
    """What the first warning of a pattern says of the others."""

    others: int
    places: list[Related]


class DiagnosticWriter:
    def __init__(self, uri: str, abilities: Abilities) -> None:
        self._uri = uri
        self._place = f'"location":{{"uri":{literal(uri)},"range":{RANGE}}}'
        self._templates: Recent[str] = Recent()
        self._shared: dict[tuple[str, str], str] = {}

        def takes(name: str) -> bool:
            return bool(abilities.supports(f"text_document.publish_diagnostics.{name}"))

        self._takes_related = takes("related_information")
        self._takes_version = takes("version_support")
        self._takes_link = takes("code_description_support")
        self._fades = _FADED in abilities.supports(
            "text_document.publish_diagnostics.tag_support.value_set", ()
        )

    def array(
        self,
        text: Text,
        findings: Sequence[Finding],
        python: PythonLinks | None,
        chosen: Sequence[int] | None = None,
    ) -> str:
        """The diagnostics of all the findings, or of those at the `chosen` indices."""
        # An error keeps its severity wherever it stands: each one fails `check`, and must be seen.
        folded = [each for each in patterns_in(findings) if findings[each.members[0]].severity == "warning"]
        firsts = {each.members[0]: _repeats(findings, each) for each in folded}
        later = {index for each in folded for index in each.members[1:]}
        known = self._templates
        pieces = []
        offsets: list[int] = []
        for index in range(len(findings)) if chosen is None else chosen:
            finding, is_repeat = findings[index], index in later
            offsets += finding.span or NOWHERE
            key: object = finding.rule, finding.severity, finding.message, finding.hint, is_repeat
            if not (finding.path or python or index in firsts) and (template := known[key]):
                pieces.append(template)
                continue
            related: Sequence[Related] = ()
            others = 0
            if finding.path or index in firsts:
                others, places = firsts.get(index, (0, []))
                related = [*_path(finding), *places]
                key = key, others, *(words for _, words in related)
                offsets += [offset for span, _ in related for offset in span if self._takes_related]
            links = (
                python.of_finding(finding) if python and not is_repeat and finding.severity != "hint" else ()
            )
            if links:
                key = key, links
            if not (template := known[key]):
                template = known[key] = self._template(finding, is_repeat, others, related, links)
            pieces.append(template)
        return f"[{','.join(pieces)}]" % tuple(text.coordinates(offsets))

    def notification(
        self, version: int, text: Text, findings: Sequence[Finding], python: PythonLinks | None
    ) -> str:
        versioned = f'"version":{version},' * self._takes_version
        self._templates.next_edit()
        diagnostics = self.array(text, findings, python)
        params = f'"uri":{json.dumps(self._uri)},{versioned}"diagnostics":{diagnostics}'
        return f'{{"jsonrpc":"2.0","method":"textDocument/publishDiagnostics","params":{{{params}}}}}'

    def _template(
        self,
        finding: Finding,
        is_repeat: bool,
        others: int,
        related: Sequence[Related],
        links: Sequence[PythonLink],
    ) -> str:
        lines = [_headline(finding) + f" (and {others:,} more like it)" * bool(others)]
        lines += [f"help: {finding.hint}"] * bool(finding.hint) + [_REPEAT] * is_repeat
        lines += [f"- {words}" for _, words in related if not self._takes_related]
        python_lines = [f"{link.label}: {link.place}: {link.code}" for link in links]
        message = literal("\n".join([*map(unticked, lines), *map(plain, python_lines)]))
        fields = self._fields(finding.rule, "hint" if is_repeat else finding.severity)
        rows = [
            literal({"location": location(link.found), "message": plain(f"{link.label}: {link.code}")})
            for link in links
            if link.found
        ]
        rows += [f'{{{self._place},"message":{literal(unticked(words))}}}' for _, words in related]
        more = f',"relatedInformation":[{",".join(rows)}]' if rows and self._takes_related else ""
        return f'{{"range":{RANGE},{fields},"message":{message}{more}}}'

    def _fields(self, rule: str, severity: str) -> str:
        """Those that all such findings share."""
        if (rule, severity) not in self._shared:
            fields: dict[str, object] = {"severity": _SEVERITIES[severity], "code": rule, "source": "nanlint"}
            if self._takes_link:
                fields["codeDescription"] = {"href": (RULE_PAGES / f"{rule}.md").as_uri()}
            if self._fades and rule == unused_value.RULE.name:
                fields["tags"] = [_FADED]
            self._shared[rule, severity] = literal(fields)[1:-1]
        return self._shared[rule, severity]


def _headline(finding: Finding) -> str:
    is_buried = _OPENS_WITH_LONG_NAME.match(finding.message)
    return f"{finding.rule.replace('-', ' ')}: {finding.message}" if is_buried else finding.message


def _path(finding: Finding) -> Iterator[Related]:
    """A path of one step would only repeat the message."""
    passed = 0
    for step in key_steps(finding.path) if len(finding.path) > 1 else ():
        passed += step.skipped
        if step.span:
            label = step.role if step.role in ("cause", "culprit") else "then"
            gap = f", after {counted(passed, 'more step')}" * bool(passed)
            yield Related(step.span, f"{label}{gap}: {step.note} (`{step.value}`)")
        passed = 0 if step.span else passed + 1


def _repeats(findings: Sequence[Finding], pattern: Pattern) -> Repeats:
    first, others = findings[pattern.members[0]], len(pattern.members) - 1
    places = []
    for index in pattern.listed:
        other = findings[index]
        words = "the same" if other.group == first.group else f"the same with {other.group}"
        if index == pattern.listed[-1] and (unlisted := others - len(pattern.listed)):
            words += f", here and at {counted(unlisted, 'place')} not listed"
        places.append(Related(other.span or NOWHERE, words + f" (`{other.value}`)" * bool(other.value)))
    return Repeats(others, places)
