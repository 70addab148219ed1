"""Prints every fact and finding of some graphs: `python tools/snapshot.py PATH... > FILE`.

To see what a change does, run it before and after, and compare the two files with `diff`.
"""

import hashlib
import sys

import numpy as np

from nanlint_server.errors import NanlintError
from nanlint_server.facts.fact import FIELDS
from nanlint_server.formats.files import read_source
from nanlint_server.lint.files import lint_source
from nanlint_server.lint.folders import find_graphs
from nanlint_server.settings.model import Settings


def spelled(known):
    if isinstance(known, np.ndarray):
        data = repr(known.tolist()).encode() if known.dtype == object else known.tobytes()
        return f"{known.shape}#{hashlib.sha1(data).hexdigest()[:8]}"
    if isinstance(known, tuple):
        return f"({','.join(map(spelled, known))})"
    if hasattr(known, "origin"):
        return spelled((*known.key[:3], known.cells))
    return repr(known + 0.0 if isinstance(known, float) else known)


def lines_of(report):
    counts = report.unknown_ops, report.undecided_broadcasts, report.missing_weights, report.unfolded
    yield f"not analysed: {counts}"
    for finding in report.findings:
        fixes = [(fix.title, report.edits(fix)) for fix in finding.fixes]
        yield f"{finding._replace(fixes=fixes)}"
    for scope in (scope for analysis in report.analyses for scope in analysis.scopes):
        for name, fact in sorted(scope.facts.items()):
            known = (getattr(fact, slot) for slot in FIELDS)
            parts = sorted(spelled(part) for part in known if part is not None)
            yield f"{scope.id!r} {name}: {' '.join(part for part in parts if part != '()')}"


if __name__ == "__main__":
    for path in find_graphs(sys.argv[1:]).files:
        for precision in ("", "f16"):
            try:
                lines = lines_of(lint_source(read_source(path), Settings(precision=precision)))
            except NanlintError as error:
                lines = [error]
            print(*(f"{path} {precision} {line}" for line in lines), sep="\n")
