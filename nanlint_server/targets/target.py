"""A backend as data, and the built-in ones. docs/targets.md gives the source of each.

The command line imports this to define its flags, so it must not import NumPy.
"""

from typing import NamedTuple

BROADCASTS = ("numpy", "one-sided", "modulo", "none")
ACCUMULATORS = ("f16", "f32")


class Target(NamedTuple):
    name: str
    broadcast: str = "numpy"  # one of `BROADCASTS`
    max_rank: int | None = None  # of a broadcast's result
    accumulate: str = "f32"  # the type of the sums inside a half op


DEFAULT = Target("modulo", "modulo")
BUILT_IN = {
    target.name: target
    for target in (
        DEFAULT,
        Target("onnxruntime"),
        Target("ncnn", max_rank=4),
        Target("tflite-gpu", "one-sided", max_rank=4),
        Target("qnn", max_rank=5),
    )
}
