"""A backend as data, and the built-in ones. docs/targets.md gives the source of each.

The command line imports this to define its flags, so it must not import NumPy.
"""

from collections.abc import Iterable
from typing import NamedTuple

ACCUMULATORS = ("f16", "f32")


class Target(NamedTuple):
    name: str
    broadcast: str = "numpy"  # a key of `BROADCASTS` in broadcasts.py
    max_rank: int | None = None  # of a broadcast's result
    accumulate: str = "f32"  # the type of the sums inside a half op
    batch_axis: bool = False  # `max_rank` does not count the first axis, where that is known to be a batch

    @property
    def takes_any_broadcast(self) -> bool:
        return self.broadcast == "numpy" and self.max_rank is None


def legal_engine(targets: Iterable[Target]) -> str | None:
    """The engine that shows whether `legalize` served these targets. None if they need no such rewrite."""
    strict = [target for target in targets if not target.takes_any_broadcast]
    if not strict:
        return None
    return "modulo" if any(target.broadcast == "modulo" for target in strict) else "numpy"


DEFAULT = Target("modulo", "modulo")
BUILT_IN = {
    target.name: target
    for target in (
        DEFAULT,
        Target("onnxruntime"),
        Target("ncnn", max_rank=4, batch_axis=True),
        Target("tflite-gpu", "one-sided", max_rank=4),
        Target("qnn", max_rank=5),
    )
}
OTHER_NAMES = ", ".join(name for name in BUILT_IN if name != DEFAULT.name)
