"""The inputs of one run, and a list of them that are made only when they are asked for."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, overload

from nanlint_server.engines.specs import Spec


@dataclass(frozen=True)
class Inputs:
    feeds: dict[str, Any]  # by public name
    dims: dict[str, int]
    seed: int
    specs: tuple[Spec, ...] = ()  # of the inputs that were made up
    label: str = ""  # the file, or the values of the flags; empty for a lone set that is not from a file
    file: Path | None = None
    flags: Mapping[str, float] = field(default_factory=dict)  # the made-up inputs that pick a branch
    note: str = ""  # for the report, if some combinations of the flags are left out; the same in each set

    @property
    def generated(self) -> list[str]:
        return [spec.name for spec in self.specs]


class LazySets(Sequence[Inputs]):
    @abstractmethod
    def make(self, index: int) -> Inputs: ...

    @overload
    def __getitem__(self, index: int) -> Inputs: ...

    @overload
    def __getitem__(self, index: slice) -> list[Inputs]: ...

    def __getitem__(self, index: int | slice) -> Inputs | list[Inputs]:
        chosen = range(len(self))[index]
        return self.make(chosen) if isinstance(chosen, int) else list(map(self.make, chosen))

    def __iter__(self) -> Iterator[Inputs]:
        # The inherited one would take an IndexError inside `make` for the end.
        return map(self.make, range(len(self)))
