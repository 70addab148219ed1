"""The time that a probe may take."""

import math
import time

DEFAULT_SECONDS = 20.0
# A probe that has not run the graph once has shown nothing, so its first run gets this much more.
_GRACE = 2.0
_DEFAULT_GRACE = 100.0


class OutOfTime(Exception):
    pass


class Budget:
    """It starts when it is made. `asked` is the user's own budget, if there is one."""

    def __init__(self, asked: float | None, searches: bool = True) -> None:
        self.asked = asked
        self._searches = searches
        self.seconds = asked or (DEFAULT_SECONDS if searches else math.inf)
        self._start = time.monotonic()
        self._end = self.seconds + (_GRACE if asked else _DEFAULT_GRACE)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self._end - self.spent

    def tick(self) -> None:
        if self.left < 0:
            raise OutOfTime

    def ran_once(self) -> None:
        self._end = min(self._end, self.seconds)

    def found_one(self) -> None:
        """Someone has a fault to mend, so further ones are sought only for a while."""
        if self._searches:
            self._end = min(self.seconds, self.spent + max(min(max(self.spent, 1), 4), (self.asked or 0) / 4))
