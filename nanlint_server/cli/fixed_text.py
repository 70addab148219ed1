"""Where the fixed text of `check` and `probe` goes: into the file, to standard output, or into a patch."""

import sys

from nanlint_server.errors import NanlintError
from nanlint_server.formats.files import SourceFile
from nanlint_server.reports.check_result import Fixing


def refuse_binary(source: SourceFile) -> None:
    if source.binary:
        raise NanlintError(
            f"{source.name} is a binary, and fixes are edits to text; "
            "convert it first, with `nanlint convert IN.onnx OUT.onnxtxt`"
        )


def deliver(source: SourceFile, text: str, fixing: Fixing, is_stdin: bool) -> bytes | str:
    """Saves the text, or returns what is to be printed in place of that."""
    from nanlint_server.reports.diffs import patch, readable

    if fixing == "fix" and is_stdin:
        return source.encoding.encode(text)
    if text == source.text:
        return b""
    if fixing == "fix":
        source.save(text)
        return b""
    if sys.stdout.isatty():
        return readable(source.name, source.text, text, sys.stdout)
    return patch(source.name, source.text, text, source.encoding)


def write_output(output: bytes | str) -> None:
    if isinstance(output, str):
        sys.stdout.write(output)
    elif output:
        sys.stdout.buffer.write(output)
    sys.stdout.flush()
