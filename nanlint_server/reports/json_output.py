"""What the JSON formats share: strict JSON, without NaN or Inf."""

import json
import math
from typing import Any, TextIO

Json = dict[str, Any]


def write_json(document: Json, stream: TextIO, indented: bool) -> None:
    """Indenting takes Python's encoder in place of the one in C, which is slow for many findings."""
    stream.write(json.dumps(document, allow_nan=False, indent=2 if indented else None) + "\n")


def strict_json(value: object) -> Any:
    """JSON has no NaN or Inf, so those become strings."""
    if isinstance(value, list):
        return [strict_json(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
