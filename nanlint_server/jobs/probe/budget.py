"""The time that a probe may take."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

DEFAULT_SECONDS = 20.0
# A probe that has not run the graph once has shown nothing, so its first run gets the budget and this much.
_GRACE = 15.0
_DEFAULT_GRACE = 100.0


class OutOfTime(Exception):
    pass


class _SliceSpent(Exception):
    pass


class Budget:
    """`seconds` count from the end of the first run. `asked` is the user's own budget, if there is one."""

    def __init__(self, asked: float | None, searches: bool = True) -> None:
        self.asked = asked
        self._searches = searches
        self.seconds = asked or (DEFAULT_SECONDS if searches else math.inf)
        self._start = time.monotonic()
        # Times are in seconds since the start.
        self._end = self.seconds + (_GRACE if asked else _DEFAULT_GRACE)
        self._has_run = False
        self._end_after_finding = self._end_of_slice = math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return min(self._end, self._end_after_finding) - self.spent

    @property
    def ran_out(self) -> bool:
        """False where a finding ended the search early."""
        return self.spent >= self._end

    def tick(self) -> None:
        spent = self.spent
        if spent > min(self._end, self._end_after_finding):
            raise OutOfTime
        if spent > self._end_of_slice:
            raise _SliceSpent

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For preparations, whose length depends on the file's size alone."""
        began = self.spent
        yield
        pause = self.spent - began
        self._end += pause
        self._end_after_finding += pause

    @contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        """Leaves the block at the first `tick` after this long."""
        self._end_of_slice = self.spent + seconds
        try:
            yield
        except _SliceSpent:
            pass
        finally:
            self._end_of_slice = math.inf

    def ran_once(self) -> None:
        if not self._has_run:
            self._has_run, self._end = True, self.spent + self.seconds

    def found_one(self) -> None:
        """Someone has a fault to mend, so further ones are sought only for a while."""
        if self._searches:
            spent = self.spent
            self._end_after_finding = spent + max(min(max(spent, 1), 4), (self.asked or 0) / 4)
