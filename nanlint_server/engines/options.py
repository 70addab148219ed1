"""The options that say which inputs a graph is run on. `jobs/options.py` checks and extends them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# A .npz file, a folder of them, or the arrays themselves.
Given = Path | Mapping[str, Any]


@dataclass(frozen=True)
class InputOptions:
    inputs: Given | Sequence[Given] | None = None
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0

    @property
    def given(self) -> list[Given]:
        """`inputs`, always as a list."""
        if self.inputs is None:
            return []
        return [self.inputs] if isinstance(self.inputs, Path | Mapping) else list(self.inputs)
