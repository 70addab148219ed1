"""Errors, warnings and hints about the run itself, as opposed to findings."""

import sys

from nanlint_server.reports.terminal import Paint
from nanlint_server.words import plain


def complain(message: str, level: str = "error") -> None:
    """One line on standard error."""
    sys.stdout.flush()
    print(f"nanlint: {Paint(sys.stderr)(level, level)}: {plain(message)}", file=sys.stderr)
