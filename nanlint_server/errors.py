"""The one exception that users see."""

from collections.abc import Iterator
from contextlib import contextmanager


class NanlintError(Exception):
    """The job cannot be done. The message is one line that names the cause."""


@contextmanager
def prefixed(words: str) -> Iterator[None]:
    """Puts words, such as a file's name, before the message of a NanlintError in the block."""
    try:
        yield
    except NanlintError as error:
        raise NanlintError(f"{words} {error}") from None
