"""One object for each key, for as long as something uses it."""

from functools import partial
from threading import Lock
from typing import Generic, TypeVar
from weakref import ref

T = TypeVar("T")


class Interned(Generic[T]):
    """Not a `WeakValueDictionary`: that is three times slower, and loses a Ctrl-C in its callback."""

    def __init__(self) -> None:
        self._objects: dict[object, ref[T]] = {}
        self._lock = Lock()

    def get(self, key: object) -> T | None:
        found = self._objects.get(key)
        return found() if found else None

    def add(self, key: object, made: T) -> T:
        """Gives the object that stands for the key: another thread may have added one meanwhile."""
        with self._lock:
            if (found := self.get(key)) is None:
                self._objects[key], found = ref(made, partial(self._objects.pop, key)), made
        return found
