"""Ties a value to the one it was computed from, for idioms such as `Where(IsNaN(x), 0, x)`.

A relation holds a name, which means nothing outside its graph, so none survives a join.
"""

from typing import Literal, NamedTuple


class Relation(NamedTuple):
    """How a value was computed from `subject`, where a later op can use that.

    A test is true exactly where the subject is in `classes`. A peak is the subject's maximum along axes.
    """

    kind: Literal["test", "peak"]
    subject: str
    classes: int = 0
