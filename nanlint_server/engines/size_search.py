"""Finds sizes that a graph runs with."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from nanlint_server.engines.base import Feeds, RunError, Step
from nanlint_server.engines.input_set import Inputs
from nanlint_server.engines.sizes import asked_for


class _Failure(NamedTuple):
    steps: int  # the ops that ran before it
    cause: str

    def is_past(self, other: "_Failure") -> bool:
        """Whether the run got further: to a later op, or to another of the same op's checks."""
        words, other_words = (re.sub(r"\d+", "", each.cause) for each in (self, other))
        return self.steps > other.steps or (self.steps == other.steps and words != other_words)


class SizeSearch(NamedTuple):
    choices: Callable[[Mapping[str, int]], Iterator[dict[str, int]]]  # for some pinned dims, the best first
    inputs_at: Callable[[dict[str, int]], Inputs]
    run: Callable[[Feeds], Iterator[Step]]

    def starting_from(self, first: Inputs, pinned: Mapping[str, int]) -> Inputs:
        """Inputs at the first sizes that the graph runs with. If there are none, the real run says why."""
        try:
            failure = self._failure(first)
            return first if failure is None else self._searched(pinned, first, failure) or first
        except RunError:
            return first  # no other size would help

    def _searched(self, pinned: Mapping[str, int], failed: Inputs, failure: _Failure) -> Inputs | None:
        """Tries the other choices. If none runs, fixes a dim at a size that the failing op asks for."""
        for sizes in self.choices(pinned):
            if sizes != failed.dims and self._failure(inputs := self.inputs_at(sizes)) is None:
                return inputs
        for name, size in asked_for(failure.cause, failed.dims, pinned):
            more = {**pinned, name: size}
            inputs = self.inputs_at(next(self.choices(more)))
            later = self._failure(inputs)
            if later is None:
                return inputs
            if later.is_past(failure):
                return self._searched(more, inputs, later)
        return None

    def _failure(self, inputs: Inputs) -> _Failure | None:
        """None if the graph runs. Raises RunError for a missing op, or a tensor that is too large."""
        done = 0
        try:
            for _ in self.run(inputs.feeds):
                done += 1
        except RunError as error:
            if error.is_fatal:
                raise
            return _Failure(done, str(error.__cause__ or ""))
        return None
