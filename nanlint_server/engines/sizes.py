"""Sizes for the dims that a graph leaves open."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice

from nanlint_server.engines.size_equations import UNRELATED, Relations, completed, solve
from nanlint_server.engines.specs import tensor_type
from nanlint_server.ir.graph import Value

# Sizes for the open dims after the first axis, as a start and a step. Later ones suit strides and patches.
_LADDERS = ((5, 2), (16, 8), (32, 32), (224, 32))
_GUESSES = 12
_SYMBOL = re.compile(r"[A-Za-z_]\w*|\?\d+")
# As RLX writes one: `h*32`, `h*w*4`, `frames*160-80`.
_MULTIPLE = re.compile(rf"(?:(?:{_SYMBOL.pattern})\*){{1,2}}\d+(?:[-+]\d+)?")
_UNKNOWN_RANK = (None, None)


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


def declared_dims(inputs: Sequence[Value]) -> dict[str, int]:
    """Each open dim as it is written, with the first axis that it is found on."""
    found: dict[str, int] = {}
    for value in inputs:
        for axis, dim in enumerate(dims_of(value)):
            if isinstance(dim, str):
                found.setdefault(dim, axis)
    return found


def open_dims(inputs: Sequence[Value]) -> dict[str, int]:
    """The declared dims, and those that they are multiples of: in `h*32`, `h` is one too."""
    found = declared_dims(inputs)
    multiples = [(name, axis) for name, axis in found.items() if _MULTIPLE.fullmatch(name)]
    return found | {
        symbol: axis for name, axis in multiples for symbol in _SYMBOL.findall(name) if symbol not in found
    }


def choices(
    inputs: Sequence[Value], pinned: Mapping[str, int], relations: Relations = UNRELATED
) -> Iterator[dict[str, int]]:
    """Sizes to try, the best first: distinct and above 1, since equal sizes and ones hide faults.

    Those that respect `relations` come before those that do not, as the relations may have been misread.
    """
    axes = open_dims(inputs)
    fixed = {dim for value in inputs for dim in dims_of(value) if isinstance(dim, int)}
    related = list(_solutions(axes, fixed, pinned, relations))
    # Pinning some dims at the sizes that they would get anyway changes no other.
    natural = [
        each for each in islice(_solutions(axes, fixed, {}, relations), 1) if pinned.items() <= each.items()
    ]
    seen = []
    for sizes in chain(natural, related, _solutions(axes, fixed, pinned, UNRELATED)):
        if sizes not in seen:
            seen.append(sizes)
            yield sizes


def _solutions(
    axes: Mapping[str, int], fixed: set[int], pinned: Mapping[str, int], relations: Relations
) -> Iterator[dict[str, int]]:
    solved = solve(relations, list(axes), pinned)
    free = [name for name in axes if name not in solved]
    taken = {*fixed, *pinned.values()}
    options = [_distinct(free, axes, relations.pasts, taken, *ladder) for ladder in _LADDERS]
    # Some graphs need two dims to be equal without saying so, or were exported for a batch of 1.
    for batch, size in ((2, 2), (2, 32), (1, 32), (1, 224), (1, 1)):
        options.append({name: size if axes[name] else batch for name in free})
    options += [dict.fromkeys(free, size) for size in sorted(fixed)]
    for option in options:
        if (sizes := completed(solved, option)) is not None:
            yield {name: sizes[name] for name in axes}


def asked_for(cause: str, sizes: Mapping[str, int], pinned: Mapping[str, int]) -> list[tuple[str, int]]:
    """Guesses from a message such as "got 11, expected 64": each open dim in it, with each other number."""
    numbers = dict.fromkeys(int(word) for word in reversed(re.findall(r"\b\d{1,5}\b", cause)))
    blamed = [name for name in reversed(list(sizes)) if name not in pinned and sizes[name] in numbers]
    return [(name, size) for name in blamed for size in numbers if size not in (0, sizes[name])][:_GUESSES]


def _distinct(
    free: list[str], axes: Mapping[str, int], pasts: frozenset[str], taken: set[int], start: int, step: int
) -> dict[str, int]:
    # Dims without names on the same axis of two inputs are most likely the same, unless one is a cache's.
    groups = {
        name: (axes[name], name in pasts) if name.endswith(f"[{axes[name]}]") else name for name in free
    }
    sizes: dict[object, int] = {}
    for name, group in groups.items():
        if group not in sizes:
            size, by = (start, step) if axes[name] else (2, 1)
            while size in sizes.values() or (size in taken and by <= 2):
                size += by
            sizes[group] = size
    return {name: sizes[group] for name, group in groups.items()}
