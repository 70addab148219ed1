"""What every engine offers: a run, and a trace that yields each op as it is computed."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.ir.graph import Graph, Model, Node, Site
from nanlint_server.ir.types import Tensor
from nanlint_server.ops.kernels import TooLarge

# By public name. A value is an array, a list for a sequence, or None for an empty optional.
Feeds = Mapping[str, Any]


class RunError(NanlintError):
    """A graph cannot be run. `site` is the op that failed, where that is known."""

    def __init__(self, message: str, site: Site | None = None) -> None:
        super().__init__(message)
        self.site = site

    @property
    def is_fatal(self) -> bool:
        """Whether the engine lacks an op or the memory for it, and did not just refuse the operands."""
        return isinstance(self, Unsupported) or isinstance(self.__cause__, TooLarge)


class Unsupported(RunError):
    """The engine lacks an op, so no other input would help."""


class LabelledValues(np.ndarray[Any, Any]):
    """A map from classes to scores, as the tensor of its values. `labels` are its keys, in rising order.

    As a tensor it is rounded, searched for NaN and measured like any other. A cosine of lone scores would
    tell nothing.
    """

    labels: tuple[int | str, ...]

    @classmethod
    def of(cls, scores: Mapping[Any, float]) -> "LabelledValues":
        labels = tuple(sorted(scores))
        values = np.array([scores[label] for label in labels], np.float32).view(cls)
        values.labels = labels
        return values

    def __array_finalize__(self, source: Any) -> None:
        self.labels = getattr(source, "labels", ())


class Frame(NamedTuple):
    """One run of one graph.

    `path` leads to it from the main graph. Each entry is the index of the node that holds or calls the
    next graph, the attribute that holds it (empty for a call), and the round of a loop.
    """

    graph: Graph
    opsets: Mapping[str, int]
    base: int | None = 0
    path: tuple[tuple[int, str, int], ...] = ()
    parent: "Frame | None" = None

    def entering(self, graph: Graph, index: int, attribute: str, round_: int) -> "Frame":
        """That of a subgraph of one of its nodes."""
        base = self.graph.nodes.start(index, self.base)
        return Frame(graph, self.opsets, base, (*self.path, (index, attribute, round_)), self)


# A node, whichever round it runs in: its frame's path without the rounds, and its index.
Place = tuple[tuple[tuple[int, str], ...], int]


class Step(NamedTuple):
    """One op that was computed. The NumPy engines go on with whatever the caller leaves in `results`."""

    frame: Frame
    index: int  # type: ignore[assignment]
    node: Node
    operands: list[Any]
    results: list[Any]
    sum_peak: float = 0.0  # as `Adder.peak`, for the sums inside it

    @property
    def site(self) -> Site:
        return site_of(self.frame, self.index)

    @property
    def place(self) -> Place:
        path = self.frame.path
        return tuple(entry[:2] for entry in path) if path else (), self.index


Trace = Generator[Step, None, list[Any]]


def site_of(frame: Frame, index: int) -> Site:
    return Site(frame.graph.nodes[index], frame.graph.nodes.start(index, frame.base))


class Engine(ABC):
    name: str
    fuses = False  # it has no trace, since exposing an op would turn its fusion off
    compiles = False  # its whole run may differ from its trace, so only `run` tells what a user would get

    @abstractmethod
    def trace(
        self, model: Model, feeds: Feeds, nested: bool = False, only: Collection[str] | None = None
    ) -> Trace:
        """Each node of the main graph, or each that the values in `only` need. Returns the outputs.

        With `nested`, the ops inside a subgraph or a function come before the node that holds or calls
        it, where the engine can show them. An output that `only` does not lead to is None.
        """

    def run(self, model: Model, feeds: Feeds) -> list[Any]:
        """The outputs, in order. Nodes that none of them needs are not run."""
        return finish(self.trace(model, feeds, only=output_names(model.graph)))

    def notes(self) -> list[str]:
        """What a report should say of the last `run`, as sentences without a full stop."""
        return []


def finish(trace: Trace) -> list[Any]:
    while True:
        try:
            next(trace)
        except StopIteration as end:
            outputs: list[Any] = end.value
            return outputs


def output_names(graph: Graph) -> tuple[str, ...]:
    return tuple(value.name for value in graph.outputs)


def bound_inputs(graph: Graph, feeds: Feeds, retype: Mapping[int, int] = {}) -> dict[str, Any]:
    """The feeds by their names in the graph, each float in its declared width or that width's substitute."""
    bound = {}
    for value in graph.inputs:
        if value.public_name in feeds:
            fed = feeds[value.public_name]
            if isinstance(fed, np.ndarray | np.generic):
                fed = np.asarray(fed, order="C")
                if value.type and value.type.dtype in dtypes.FLOATS and is_float(fed):
                    fed = converted(fed, retype.get(value.type.dtype, value.type.dtype))
            bound[value.name] = fed
        elif value.name not in graph.initializers:
            raise RunError(f"no value was given for the input `{value.public_name}`")
    return bound


def stored_elements(name: str, tensor: Tensor) -> dtypes.Array:
    array = tensor.array()
    if array is None:
        raise RunError(f"the elements of `{name}` are not in the file")
    return array


def is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and dtypes.from_numpy(value.dtype) in dtypes.FLOATS


def is_number(value: Any) -> bool:
    """Whether it is a tensor of real numbers or booleans."""
    return isinstance(value, np.ndarray) and value.dtype.kind not in "Oc"


def tensors_in(value: Any) -> list[Any]:
    """The items of a sequence, or else the value itself."""
    return value if isinstance(value, list) else [value]


def converted(array: dtypes.Array, dtype: int) -> dtypes.Array:
    """The array in another type. What does not fit becomes Inf, without a warning."""
    target = dtypes.to_numpy(dtype)
    if array.dtype == target:
        return array
    with np.errstate(all="ignore"):
        return array.astype(target)


def bytes_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return sum(map(bytes_of, value)) if isinstance(value, list) else 0
