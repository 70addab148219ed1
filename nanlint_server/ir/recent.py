"""Work that is kept from edit to edit."""

from typing import Generic, TypeVar

T = TypeVar("T")

# Enough for a line to be broken and mended again.
_EDITS = 32


class Recent(dict[object, T | None], Generic[T]):
    """Gives None for a key that it lacks. An entry is dropped once it has gone unused for some edits."""

    def __init__(self) -> None:
        self._older: dict[object, T | None] = {}
        self._edits = 0

    def __missing__(self, key: object) -> T | None:
        if (found := self._older.get(key)) is not None:
            self[key] = found
        return found

    def next_edit(self) -> None:
        self._edits += 1
        if self._edits % _EDITS == 0:
            self._older = self.copy()
            self.clear()
