"""What a reader knows of a statement whose own kernel does not read its operands as they broadcast."""

from typing import NamedTuple

from nanlint_server.ir.source import TextEdit


class Misread(NamedTuple):
    slot: int  # of the first such operand
    message: str
    hint: str
    title: str  # of the fix, or empty where there is none
    expanded: tuple[str, ...]  # the operands that the fix expands
    edits: tuple[TextEdit, ...]  # what it writes in the statement, counted from its start
