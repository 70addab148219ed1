"""The runs on inputs that the user gave. One set of arrays is in memory at a time, besides the witnesses."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from nanlint_server.engines.base import Feeds
from nanlint_server.engines.inputs import Inputs, Ranges
from nanlint_server.jobs.probe.judge import Fault, statement_of
from nanlint_server.jobs.probe.search import Search


class GivenRuns:
    """`as_fed` gives a set's arrays in the precision of the job."""

    def __init__(self, sets: Sequence[Inputs], ranges: Ranges, as_fed: Callable[[Inputs], Feeds]) -> None:
        self._sets, self._ranges, self._as_fed = sets, ranges, as_fed
        self.running = ""  # the label of the set that was begun last
        self._done = 0
        self._labels: dict[object, list[str]] = {}  # by the statement at fault
        self._strays: dict[
            str, str
        ] = {}  # the inputs that leave their ranges, and the first set where they do

    def __len__(self) -> int:
        return len(self._sets)

    def __iter__(self) -> Iterator[Feeds]:
        return map(self._as_fed, self._sets)

    def run(self, search: Search) -> None:
        """Raises RunError if the graph does not run on a set."""
        for index in range(len(self)):
            search.progress(index, len(self), "running the given inputs")
            self._run(search, self._sets[index])
            self._done += 1

    def _run(self, search: Search, inputs: Inputs) -> None:
        self.running = inputs.label
        for name, (low, high) in self._ranges.items():
            fed = inputs.feeds.get(name)
            if isinstance(fed, np.ndarray) and fed.dtype != object and ((fed < low) | (fed > high)).any():
                self._strays.setdefault(name, inputs.label)
        for fault in search.run_given(self._as_fed(inputs)):
            key = statement_of(fault.birth.site)
            labels = self._labels.setdefault(key, [])
            if inputs.label and inputs.label not in labels:
                # The witness's own set comes first.
                labels.insert(0 if search.faults[key] is fault else len(labels), inputs.label)

    def showing(self, fault: Fault) -> list[str]:
        """The labels of the sets that show a fault."""
        return self._labels.get(statement_of(fault.birth.site), [])

    def notes(self) -> Iterator[str]:
        for name, label in self._strays.items():
            place = f" in {label}" * (len(self) > 1)
            yield f"the given `{name}`{place} leaves its declared range, which the verdicts assume"
        if len(self) > 1 and self._done < len(self):
            yield f"{len(self) - self._done:,} of the {len(self):,} sets of inputs did not finish a run"
