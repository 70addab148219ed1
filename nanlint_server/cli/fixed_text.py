"""Where the fixed model of `check` and `probe` goes: into the file, to standard output, or into a diff."""

import sys
from collections.abc import Sequence

from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile
from nanlint_server.formats.raw import Piece, write_parts
from nanlint_server.reports.check_result import Fixing

Output = Sequence[Piece] | str


def deliver(source: SourceFile, fixed: SourceFile, fixing: Fixing, is_stdin: bool) -> Output:
    """Saves the fixed file, or returns what is to be printed in place of that."""
    from nanlint_server.reports.diffs import binary_changes, patch, readable

    if fixing == "fix" and is_stdin:
        if fixed.binary and not fixed.text and sys.stdout.isatty():
            raise NanlintError("the fixed binary would go to the terminal; redirect it to a file")
        return fixed.encoded()
    if fixed is source:
        return ""
    if fixing == "fix":
        source.save(fixed)
        return ""
    if source.as_text and fixed.as_text and not source.text:
        return binary_changes(source.name, source.as_text.text, fixed.as_text.text, sys.stdout)
    if sys.stdout.isatty():
        return readable(source.name, source.text, fixed.text, sys.stdout)
    return [patch(source.name, source.text, fixed.text, source.encoding)]


def write_output(output: Output) -> None:
    if isinstance(output, str):
        sys.stdout.write(output)
    else:
        write_parts(sys.stdout.buffer, output)
    sys.stdout.flush()
