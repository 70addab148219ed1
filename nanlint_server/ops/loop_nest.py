"""What loops inside one another share while their carried values settle."""

from collections import Counter
from collections.abc import Iterator

from nanlint_server.facts.fact import Fact


class LoopNest:
    """Only the outermost loop walks its body again, and each pass takes every inner one a step further.

    If each loop settled by itself, the innermost body would be walked a power of the depth times.
    """

    def __init__(self) -> None:
        self.states: dict[object, list[Fact]] = {}  # what each loop carries into its body
        self.growths: Counter[object] = Counter()
        self.unsettled = False
        self._running = False

    def passes(self) -> Iterator[None]:
        """Yields once for each walk that a loop should make of its body now."""
        if self._running:
            yield
            return
        self._running = self.unsettled = True
        try:
            while self.unsettled:
                self.unsettled = False
                yield
        finally:
            self._running = False
