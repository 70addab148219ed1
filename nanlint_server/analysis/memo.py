"""What one document's analyses remember between edits."""

from collections.abc import Iterable
from typing import Any

from nanlint_server.ops.step import Step

Table = dict[Any, Step]


class Memo:
    """Steps by what they depend on. There is one table for each context that they were made in."""

    def __init__(self) -> None:
        self._tables: dict[object, Table] = {}
        self._used: dict[object, Table] = {}
        self._room = 0

    def table(self, context: object) -> Table:
        table = self._used[context] = self._tables.setdefault(context, {})
        return table

    def trim(self, walked: Iterable[Iterable[Step]]) -> None:
        """Drops old steps once they outnumber those in use. A few are kept for the next undo."""
        self._tables, self._used = self._used, {}
        size = sum(map(len, self._tables.values()))
        if size <= self._room:
            return
        if self._room:
            live = {step for steps in walked for step in steps}
            for table in self._tables.values():
                kept = {key: step for key, step in table.items() if step in live}
                table.clear()
                table.update(kept)
            size = sum(map(len, self._tables.values()))
        self._room = 2 * size + 1024
