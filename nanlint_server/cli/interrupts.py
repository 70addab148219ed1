"""Keeps Ctrl-C from being lost."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def keeping_interrupts() -> Iterator[None]:
    """Raises a KeyboardInterrupt again that Python threw away, at the next call of a function.

    Python prints and drops what a weak reference's callback raises. One runs for each interned fact that is
    freed, so a signal often lands there.
    """
    before = sys.unraisablehook

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            # Sending the signal again would interrupt this hook, whose exceptions are dropped too.
            sys.setprofile(_interrupt)
        else:
            before(dropped)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = before


def _interrupt(frame: FrameType, event: str, argument: object) -> None:
    """Python removes a profile function once it has raised."""
    if event == "call":
        raise KeyboardInterrupt
