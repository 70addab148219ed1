"""Events for nodes whose result is finite and may well be wrong. Entries give them, and rules look closer."""

from collections.abc import Callable
from typing import NamedTuple

from nanlint_server.ir.repairs import Rewrite


class SpannedAxes(NamedTuple):
    """An op that names `axis` also works along `behind`: the later axes that are larger than 1."""

    axis: int
    behind: tuple[int, ...]
    along_one: Callable[[str], Rewrite] | None  # the op along `axis` alone, given its operand's name


Suspect = SpannedAxes
