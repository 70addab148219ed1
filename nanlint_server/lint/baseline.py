"""A file of findings that a team has accepted, so that only new ones fail a check."""

import copy
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from nanlint_server import limits
from nanlint_server.advice import advice
from nanlint_server.errors import NanlintError
from nanlint_server.formats.atomic import write_file
from nanlint_server.lint.files import UNFINISHED_RULES
from nanlint_server.lint.identities import Identity, identities, pairs
from nanlint_server.lint.linter import RANK, cap
from nanlint_server.lint.report import Report
from nanlint_server.lint.sources import Use, narrowed

VERSION = 1
# These say that a file was not checked in full, which nobody can accept in advance.
_NEVER_HIDDEN = UNFINISHED_RULES | {"syntax"}


class FileMatch(NamedTuple):
    """One graph against the baseline."""

    key: str
    hidden: int
    new: int
    gone: list[Identity]
    entries: list[Identity]  # what an update stores


class BaselineSummary(NamedTuple):
    file: str
    hidden: int
    gone: list[tuple[str, Identity]]  # each with its graph, as the baseline names it
    added: int | None  # None unless it was updated


@dataclass(frozen=True)
class Baseline:
    path: Path
    files: Mapping[str, Sequence[Identity]]  # by each graph's path from the baseline's folder
    is_updated: bool = False  # every finding is accepted, and `settle` writes the file

    def applied(self, report: Report, graph: Path | str) -> tuple[Report, FileMatch]:
        """The report without what is accepted. A graph that is no file has a name in place of a path."""
        key = self._key(graph) if isinstance(graph, Path) else graph
        old = self.files.get(key, ())
        now = [
            (index, identity, use)
            for index, finding in enumerate(report.uncapped)
            if finding.rule not in _NEVER_HIDDEN
            for identity, use in identities(report, finding)
        ]
        entries = [identity for _, identity, _ in now]
        known = pairs(old, entries)
        new: dict[int, list[Use]] = {}
        for at, (index, identity, use) in enumerate(now):
            # What was accepted as a warning is news as an error.
            if at not in known or RANK[identity.severity] < RANK[old[known[at]].severity]:
                new.setdefault(index, []).append(use)
        shown = copy.copy(report)
        shown.findings = [
            narrowed(finding, new[index]) if index in new else finding
            for index, finding in enumerate(report.uncapped)
            if finding.rule in _NEVER_HIDDEN or (index in new and not self.is_updated)
        ]
        hidden = len(report.uncapped) - len(shown.findings)
        cap(shown)
        seen = set(known.values())
        gone, not_sought = _unseen([each for at, each in enumerate(old) if at not in seen], report)
        return shown, FileMatch(key, hidden, len(new), gone, entries + not_sought)

    def settle(self, matches: Iterable[FileMatch]) -> BaselineSummary:
        """Graphs that were not checked keep their entries, unless their files are gone."""
        checked = {match.key: match for match in matches}
        others = {key: entries for key, entries in self.files.items() if key not in checked}
        deleted = [
            key for key in others if not key.startswith("<") and not os.path.lexists(self.path.parent / key)
        ]
        gone = [(key, each) for key, match in checked.items() for each in match.gone]
        gone += [(key, each) for key in deleted for each in others.pop(key)]
        if self.is_updated:
            write_file(self.path, _printed(others | {key: match.entries for key, match in checked.items()}))
        added = sum(match.new for match in checked.values()) if self.is_updated else None
        return BaselineSummary(str(self.path), sum(match.hidden for match in checked.values()), gone, added)

    def _key(self, graph: Path) -> str:
        # The graph itself may be a link, into a cache whose names differ from machine to machine.
        return Path(
            os.path.relpath(graph.parent.resolve() / graph.name, self.path.parent.resolve())
        ).as_posix()


def _unseen(entries: list[Identity], report: Report) -> tuple[list[Identity], list[Identity]]:
    """Of the entries with no finding: those that are gone, and those that this run could not have shown."""
    if report.missing_weights or any(finding.rule in _NEVER_HIDDEN for finding in report.uncapped):
        return [], entries
    ignored = (
        [each for finding in report.ignored for each, _ in identities(report, finding)] if entries else []
    )
    off = {*pairs(entries, ignored).values()}
    off.update(at for at, each in enumerate(entries) if each.rule in report.rules_off)
    return [each for at, each in enumerate(entries) if at not in off], [entries[at] for at in sorted(off)]


def read_baseline(path: str | os.PathLike[str], is_updated: bool = False) -> Baseline:
    """Raises NanlintError. A file that is not understood is not updated either, since it would be lost."""
    file = Path(path)
    try:
        if file.exists() and not file.is_file():
            raise NanlintError("is not a regular file")
        if is_updated and not (file.exists() and file.stat().st_size):
            return Baseline(file, {}, is_updated)
        if file.stat().st_size > limits.TEXT_BYTES:
            raise NanlintError(f"is larger than {limits.TEXT_BYTES // 2**20} MiB, the limit")
        return Baseline(file, _parsed(file.read_bytes()), is_updated)
    except FileNotFoundError:
        raise NanlintError(
            f"the baseline {file} does not exist{advice('; `--update-baseline` writes it')}"
        ) from None
    except (OSError, ValueError) as error:
        raise NanlintError(f"cannot read the baseline {file}: {getattr(error, 'strerror', error)}") from None
    except NanlintError as error:
        raise NanlintError(f"the baseline {file} {error}") from None


def _parsed(data: bytes) -> dict[str, list[Identity]]:
    try:
        document = json.loads(data)
        version = document.get("version") if isinstance(document, dict) else None
        if type(version) is int and version > VERSION:
            raise NanlintError(f"has version {version}, and this nanlint reads version {VERSION}; upgrade it")
        if type(version) is not int or version != VERSION or not isinstance(document.get("files"), dict):
            raise ValueError("it lacks a `version` number or a table of `files`")
        return {key: _entries(key, listed) for key, listed in document["files"].items()}
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of a merge conflict" if b"\n<<<<<<< " in data else error
        raise NanlintError(
            f"is damaged, or is no baseline: {cause}. Mend it, or delete it to start afresh"
        ) from None


def _entries(key: str, listed: Any) -> list[Identity]:
    if not isinstance(listed, list):
        raise ValueError(f"`{key}` has no list of findings")
    for number, entry in enumerate(listed, 1):
        is_text = isinstance(entry, dict) and all(isinstance(value, str) for value in entry.values())
        if not (
            is_text
            and entry.get("rule")
            and entry.get("severity") in RANK
            and entry.keys() <= {*Identity._fields}
        ):
            raise ValueError(f"finding {number} of `{key}` is not as nanlint writes one")
    return [Identity._make(entry.get(name, "") for name in Identity._fields) for entry in listed]


def _printed(files: Mapping[str, Sequence[Identity]]) -> bytes:
    """A finding a line, in an order that names do not change, so that a diff shows what is accepted."""

    def line(entry: Identity) -> str:
        return "      " + json.dumps({name: value for name, value in entry._asdict().items() if value})

    def order(entry: Identity) -> tuple[object, ...]:
        return (
            RANK[entry.severity],
            entry.rule,
            entry.module,
            entry.code,
            entry.stem,
            entry.before,
            entry.value,
        )

    graphs = [
        f"    {json.dumps(key)}: [\n" + ",\n".join(map(line, sorted(entries, key=order))) + "\n    ]"
        for key, entries in sorted(files.items())
        if entries
    ]
    body = "\n" + ",\n".join(graphs) + "\n  " if graphs else ""
    return f'{{\n  "version": {VERSION},\n  "files": {{{body}}}\n}}\n'.encode()
