"""Shapes of ops that pick elements by index."""

from nanlint_server.ir import dims
from nanlint_server.ir.dims import Dim, Source, shape_text
from nanlint_server.ops.families import SCATTERS
from nanlint_server.ops.shapes.registry import Draft, differ, shape_rule
from nanlint_server.ops.use import Use

# Exporters write a huge number for "to the end".
_FAR = 2**31 - 1


def _check_indices(use: Use, axis: int) -> None:
    size, indices = (use[0].shape or ())[axis], use[1]
    if isinstance(size, int) and indices.value is not None and indices.value.size:
        for end in (int(indices.bounds.high), int(indices.bounds.low)):
            if not -size <= end < size:
                raise use.mismatch(f"index {end} is outside axis {axis} of {use.shaped(0)}", 1)


@shape_rule("Gather")
def gather(use: Use) -> Draft:
    data, indices = use.ranked(0, 1), use[1].shape
    if data is None:
        return None
    axis = use.axis(use.get("axis", 0), len(data))
    _check_indices(use, axis)
    return None if indices is None else data[:axis] + indices + data[axis + 1 :]


@shape_rule("GatherElements", *SCATTERS - {"ScatterND"})
def by_element(use: Use) -> Draft:
    data = use.ranked(0, 1)
    if data is not None:
        use.ranked(1, len(data), len(data))
        _check_indices(use, use.axis(use.get("axis", 0), len(data)))
    return use[1].shape if use.op == "GatherElements" else data


@shape_rule("GatherND")
def gather_nd(use: Use) -> Draft:
    data, indices = use.ranked(0, 1), use.ranked(1, 1)
    if data is None or indices is None or not isinstance(indices[-1], int):
        return None
    depth = use.get("batch_dims", 0) + indices[-1]
    if not 0 <= depth <= len(data):
        raise use.mismatch(f"{use.shaped(1)} indexes {depth} axes of {use.shaped(0)}", 1)
    return indices[:-1] + data[depth:]


@shape_rule("ScatterND")
def scatter_nd(use: Use) -> Draft:
    data, indices, updates = use.ranked(0, 1), use.ranked(1, 1), use[2].shape
    if data is not None and indices is not None and updates is not None and isinstance(indices[-1], int):
        wanted = indices[:-1] + data[indices[-1] :]
        if len(wanted) != len(updates) or any(map(differ, wanted, updates)):
            raise use.mismatch(f"the updates need the shape {shape_text(wanted)}, not {use.shaped(2)}", 2)
    return data


@shape_rule("NonZero")
def non_zero(use: Use) -> Draft:
    return len(use[0].shape or ()) or None, use.fresh(1, Source.DATA)


@shape_rule("TopK")
def top_k(use: Use) -> list[Draft]:
    shape = use[0].shape
    if shape is None:
        return [None, None]
    axis = use.axis(use.get("axis", -1), len(shape))
    count = (use.items(1, "k") or [None])[0]
    if isinstance(count, int) and (count < 0 or count > dims.high(shape[axis])):
        raise use.mismatch(f"cannot take {count} elements from axis {axis} of {use.shaped(0)}")
    return [(*shape[:axis], count, *shape[axis + 1 :])] * 2


@shape_rule("Slice")
def slice_(use: Use) -> Draft:
    shape, starts, ends = use[0].shape, use.items(1, "starts"), use.items(2, "ends")
    if shape is None:
        return None
    listed = use.ints(3, "axes") if use.given(3, "axes") else None if starts is None else range(len(starts))
    if listed is None:
        return (None,) * len(shape)
    unknown: list[Dim | None] = [None] * len(listed)
    steps = use.items(4) if use.given(4) else [1] * len(listed)
    lists = [unknown if given is None else given for given in (starts, ends, steps)]
    if any(len(given) != len(listed) for given in lists):
        raise use.mismatch("the starts, ends, axes and steps of `Slice` differ in length")
    result: list[Dim | None] = list(shape)
    for axis, start, end, step in zip(listed, *lists, strict=True):
        axis = use.axis(axis, len(shape), "axes", 3)
        if step == 0:
            raise use.mismatch("a step of `Slice` is 0", 4)
        known = start is not None and end is not None and isinstance(step, int)
        result[axis] = _length(shape[axis], start, end, step) if known else None
    return tuple(result)


def _length(size: Dim, start: Dim, end: Dim, step: int) -> Dim | None:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
        return len(range(*slice(max(start, -size), end, step).indices(size)))
    if step < 0:
        whole = isinstance(start, int) and (start == -1 or start >= _FAR) and dims.high(end) <= -_FAR
        return dims.ceil_div(size, -step) if whole else None
    first, last = _position(size, start), _position(size, end)
    if first is None or last is None:
        return None
    length = dims.maximum(last - first, 0)
    if isinstance(start, int) and isinstance(end, int) and (start < 0) == (end < 0) and end < _FAR:
        # The same number, in a form that shows its upper bound.
        room = size - start if start >= 0 else size + end
        length = dims.minimum(max(end - start, 0), dims.maximum(room, 0))
    return dims.ceil_div(length, step)


def _position(size: Dim, index: Dim) -> Dim | None:
    if dims.low(index) >= _FAR:
        return size
    if dims.low(index) >= 0:
        return dims.minimum(index, size)
    if dims.high(index) <= -_FAR:
        return 0
    return dims.maximum(size + index, 0) if dims.high(index) < 0 else None
