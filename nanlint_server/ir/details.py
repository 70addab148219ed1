"""What a file says of a node, a value or a graph that changes no result."""

from typing import NamedTuple


class Details(NamedTuple):
    doc_string: str = ""
    metadata: tuple[tuple[str, str], ...] = ()
    denotations: tuple[str, ...] = ()  # of a value's type, and then of each of its dims

    def get(self, key: str) -> str:
        return next((value for name, value in self.metadata if name == key), "")
