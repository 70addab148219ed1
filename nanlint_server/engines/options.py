"""The options that say which inputs a graph is run on. `jobs/options.py` checks and extends them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class InputOptions:
    inputs: Path | Mapping[str, Any] | None = None  # a .npz file, or the arrays themselves
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    seed: int = 0
