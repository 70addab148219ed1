"""Sizes for the dims that a graph leaves open."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from nanlint_server.engines.specs import tensor_type
from nanlint_server.ir.graph import Value

# Sizes for the open dims after the first axis, as a start and a step. Later ones suit strides and patches.
_LADDERS = ((5, 2), (16, 8), (32, 32), (224, 32))
_GUESSES = 12
_UNKNOWN_RANK = (None, None)
_FORMULA = re.compile(r"\s*[\w.]+(?:\s*[-+*]\s*[\w.]+)+\s*")


def dims_of(value: Value) -> tuple[int | str, ...]:
    """An input's dims. An open one without a name is called `input[axis]`."""
    dims = tensor_type(value).dims
    return tuple(
        dim
        if (isinstance(dim, int) and dim >= 0) or (isinstance(dim, str) and dim)
        else f"{value.public_name}[{axis}]"
        for axis, dim in enumerate(_UNKNOWN_RANK if dims is None else dims)
    )


def shape_of(value: Value, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[dim] if isinstance(dim, str) else dim for dim in dims_of(value))


def open_dims(inputs: Sequence[Value]) -> dict[str, int]:
    """Each open dim, with the first axis that it is found on."""
    found: dict[str, int] = {}
    for value in inputs:
        for axis, dim in enumerate(dims_of(value)):
            if isinstance(dim, str):
                found.setdefault(dim, axis)
    return found


def choices(inputs: Sequence[Value], pinned: Mapping[str, int]) -> Iterator[dict[str, int]]:
    """Sizes to try, the best first: distinct and above 1, since equal sizes and ones hide faults."""
    axes = open_dims(inputs)
    fixed = {dim for value in inputs for dim in dims_of(value) if isinstance(dim, int)}
    free = [name for name in axes if name not in pinned]
    options = [_distinct(free, axes, {*fixed, *pinned.values()}, *ladder) for ladder in _LADDERS]
    # Some graphs need two dims to be equal without saying so, or were exported for a batch of 1.
    for batch, size in ((2, 2), (2, 32), (1, 32), (1, 224), (1, 1)):
        options.append({name: size if axes[name] else batch for name in free})
    options += [dict.fromkeys(free, size) for size in sorted(fixed)]
    seen = []
    for option in options:
        sizes = _with_formulas({**option, **pinned}, free)
        if sizes not in seen:
            seen.append(sizes)
            yield {name: sizes[name] for name in axes}


def asked_for(cause: str, sizes: Mapping[str, int], pinned: Mapping[str, int]) -> list[tuple[str, int]]:
    """Guesses from a message such as "got 11, expected 64": each open dim in it, with each other number."""
    numbers = dict.fromkeys(int(word) for word in reversed(re.findall(r"\b\d{1,5}\b", cause)))
    blamed = [name for name in reversed(list(sizes)) if name not in pinned and sizes[name] in numbers]
    return [(name, size) for name in blamed for size in numbers if size not in (0, sizes[name])][:_GUESSES]


def _distinct(
    free: list[str], axes: Mapping[str, int], taken: set[int], start: int, step: int
) -> dict[str, int]:
    # Dims without names on the same axis of two inputs are most likely the same.
    groups = {name: axes[name] if name.endswith(f"[{axes[name]}]") else name for name in free}
    sizes: dict[int | str, int] = {}
    for name, group in groups.items():
        if group not in sizes:
            size, by = (start, step) if axes[name] else (2, 1)
            while size in sizes.values() or (size in taken and by <= 2):
                size += by
            sizes[group] = size
    return {name: sizes[group] for name, group in groups.items()}


def _with_formulas(sizes: dict[str, int], free: list[str]) -> dict[str, int]:
    """Exporters name some dims by a formula of others, such as `past + seq`, or call that `total_seq`."""
    for name in (name for name in free if name.startswith("total_")):
        parts = name.removeprefix("total_"), name.replace("total_", "past_", 1)
        if all(part in sizes for part in parts):
            sizes[name] = sum(sizes[part] for part in parts)
    for name in filter(_FORMULA.fullmatch, free):
        terms = [term.split("*") for term in name.replace(" ", "").replace("-", "+-1*").split("+")]
        if all(word in sizes or word.removeprefix("-").isdecimal() for term in terms for word in term):
            total = sum(math.prod(sizes[word] if word in sizes else int(word) for word in t) for t in terms)
            sizes[name] = max(total, 0)
    return sizes
