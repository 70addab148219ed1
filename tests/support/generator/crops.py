"""Steps that move elements, most of which may leave some out."""

from math import inf

from support.generator.arithmetic import parameter
from support.generator.builder import need
from support.generator.inputs import new_input
from support.generator.operands import axis_of, cast, condition, flat, live, partner, runtime, weights

_END = 2**63 - 1


def _with(shape, axis, size):
    return [size if at == axis % len(shape) else other for at, other in enumerate(shape)]


def _length(x, axis):
    """How many elements an axis has, or has at the smallest named sizes."""
    return x.shape[axis] if isinstance(x.shape[axis], int) else 1


def _indices(b, length, shape):
    need(length)
    if b.chance(0.3):
        return new_input(b, "int64", shape, (b.pick(0, length - 1), length - 1))
    return weights(b, shape, "int64", list(range(-length if b.opset >= 11 else 0, length)))


def slice_(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    start, end, step = b.pick(
        *[(0, 1, None), (1, _END, None), (0, -1, None), (-1, _END, None), (1, 3, None), (2, _END, None)],
        *[(0, 2, None), (1, -1, None), (0, _END, None), (-2, _END, None), (1, 1, None), (5, 9, None)],
        *[(0, _END, 2), (1, _END, 2), (-1, -_END, -1), (-2, -_END, -2), (2, 0, -1), (0, _END, 3)],
    )
    b.op("Slice", x, starts=[start], ends=[end], axes=[axis], steps=step and [step])


def pad(b):
    x = live(b, 1)
    pads, axis = [0] * 2 * x.rank, b.random.randrange(x.rank)
    mode = b.pick(None, None, None, "edge", "reflect", "wrap" if b.opset >= 19 else None)
    pads[axis], pads[axis + x.rank] = b.pick(
        (-1, 0), (0, -1), (1, -1), (-1, 2), (1, 1), (0, 2), (-2, 0), (1, 0)
    )
    need(not mode or _length(x, axis) > sum(map(abs, pads)))
    b.op("Pad", x, pads=pads, mode=mode, value=None if mode else b.pick(None, None, 1.0, -inf))


def _window(b, x):
    count = x.rank - 2
    kernel = [b.random.randint(1, max(min(_length(x, 2 + at) + b.chance(0.3), 3), 1)) for at in range(count)]
    settings = {"kernel_shape": kernel, "strides": [b.pick(1, 2, 2, 3) for _ in kernel]}
    if b.chance(0.35):
        settings["pads"] = [b.random.randrange(size) for size in kernel * 2]
    elif b.chance(0.2):
        settings["auto_pad"] = b.pick("SAME_UPPER", "SAME_LOWER", "VALID")
    if b.chance(0.15) and not settings.get("auto_pad"):
        settings["dilations"] = [b.pick(1, 2) for _ in kernel]
    return settings


def pool(b):
    x = live(b, 3)
    op = b.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    if b.chance(0.15):
        b.op("Global" + op, x)
        return
    counted = b.pick(None, 1) if op == "AveragePool" else None
    b.op(op, x, ceil_mode=b.pick(None, None, 1), count_include_pad=counted, **_window(b, x))


def convolve(b):
    x = live(b, 3)
    settings, channels = _window(b, x), x.shape[1]
    need(isinstance(channels, int) and channels)
    group, op = b.pick(1, 1, channels), b.pick("Conv", "Conv", "ConvTranspose")
    sizes = (2 * group, channels // group) if op == "Conv" else (channels, 2)
    kernel = parameter(b, x, *sizes, *settings["kernel_shape"])
    b.op(op, x, kernel, *[parameter(b, x, 2 * group)] * b.chance(0.4), group=group, **settings)


def resize(b):
    x = live(b, 2)
    scales = [1.0] * (x.rank - 2) + [b.pick(1.0, 1.0, 0.5, 2.0), b.pick(0.5, 0.34, 0.75, 1.5, 2.0)]
    mode = b.pick("nearest", "nearest", "linear", "linear", "cubic" if b.opset > 10 else "linear")
    if b.opset < 11:
        scales = scales if b.opset == 10 else [max(scale, 1.0) for scale in scales]
        given = scales if b.opset < 9 else b.constant(scales, "float")
        b.op("Resize" if b.opset == 10 else "Upsample", x, scales=given, mode=mode, gives=[None] * x.rank)
        return
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": b.pick(None, "asymmetric", "align_corners", "pytorch_half_pixel"),
        "nearest_mode": b.pick(None, "floor", "ceil") if mode == "nearest" else None,
        "antialias": 1 if mode != "nearest" and b.chance(0.15) else None,
        "roi": b.constant([], "float") if b.opset < 13 else None,
    }
    if x.is_static and b.opset >= 13 and b.chance(0.4):
        b.op("Resize", x, sizes=[*x.shape[:-1], b.pick(1, 2, 3, 7)], **settings)
    else:
        b.op("Resize", x, scales=b.constant(scales, "float"), **settings)


def fourier(b):
    x = live(b, 2)
    signal, axis = b.op("Unsqueeze", x, axes=[x.rank]), b.random.randrange(1, x.rank)
    settings = {"dft_length": b.pick(None, 1, 2, 3, 8), "onesided": b.pick(0, 1)}
    b.op("DFT", signal, axis=axis, gives=[*_with(x.shape, axis, None), 2], **settings)


def top(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    count = b.random.randint(min(_length(x, axis), int(b.chance(0.95))), _length(x, axis))
    values, _ = b.op("TopK", x, k=count, axis=axis, largest=b.pick(None, 0), results=2)
    b.visible.append(values)


def gather(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    kind = b.random.randrange(4)
    if kind < 2:
        b.op(
            "Gather", x, _indices(b, _length(x, axis), b.pick((), (1,), (2,), (2, 2), (3,), (0,))), axis=axis
        )
    elif kind == 2:
        shape = _with([_length(x, at) for at in range(x.rank)], axis, b.pick(1, 2))
        b.op("GatherElements", x, _indices(b, _length(x, axis), shape), axis=axis)
    else:
        b.op("GatherND", x, _indices(b, _length(x, 0), (b.pick(1, 2), 1)))


def scatter(b):
    x = live(b, 1)
    need(x.is_static)
    reduction = b.pick(None, None, None, "add", "mul", "max" if b.opset >= 18 else "add")
    op = b.pick("ScatterND", "ScatterElements" if b.opset >= 11 else "Scatter")
    shape = (1, *x.shape[1:])
    indices = _indices(b, x.shape[0], (1, 1) if op == "ScatterND" else shape)
    if b.chance(0.6):
        b.op(op, x, indices, parameter(b, x, *shape), reduction=reduction)
    else:
        row = b.op("Slice", x, starts=[0], ends=[1], axes=[0])
        b.op(op, parameter(b, x, *x.shape), indices, row, reduction=reduction)


def split(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    length = x.shape[axis]
    if isinstance(length, int) and b.chance(0.7):
        first = b.random.randint(0, length)
        parts = b.op("Split", x, axis=axis, split=[first, length - first], results=2)
    else:
        parts = b.op("Split", x, axis=axis, num_outputs=2 if b.opset >= 18 else None, results=2)
    b.visible.append(b.pick(*parts))


def triangle(b):
    x = live(b, 2)
    offset = (
        new_input(b, "int64", (), (-2, 2)) if b.chance(0.2) else b.constant(b.pick(0, 0, 1, -1, 2, -5, 5))
    )
    b.op("Trilu", x, offset, upper=b.pick(0, 1))


def center(b):
    x = live(b, 1)
    axis, size = axis_of(b, x), b.pick(1, 1, 2, 3, 6)
    b.op("CenterCropPad", x, shape=[size], axes=[axis], gives=_with(x.shape, axis, size))


def compress(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    if b.chance(0.3):
        row = flat(b, x)
        b.op("Compress", row, b.op("Greater", row, weights(b, (), x.type)), gives=[None])
        return
    shape = (x.shape[axis],)
    keep = runtime(b, "bool", shape) if b.chance(0.5) else weights(b, shape, "bool", [0, 1])
    b.op("Compress", x, keep, axis=axis, gives=_with(x.shape, axis, None))


def non_zero(b):
    x = live(b, 1)
    test = x if b.chance(0.4) else b.op("Expand", condition(b, x), b.op("Shape", x), gives=x.shape)
    places = b.op("NonZero", test, gives=[x.rank, None])
    if b.chance(0.7):
        b.op("GatherND", x, b.op("Transpose", places), gives=[None])
    else:
        b.op("Add", cast(b, places, x.type), b.op("ReduceSum", x, keepdims=0, gives=()))


def unique(b):
    b.op("Unique", live(b, 1), sorted=b.pick(0, 1), gives=[None])


def join(b):
    x = live(b, 1)
    axis = axis_of(b, x)
    other = partner(b, x)
    if other.shape != x.shape:
        other = runtime(b, x.type, _with(x.shape, axis, b.pick(0, 1, 2, "M")))
        need(_with(other.shape, axis, 0) == _with(x.shape, axis, 0))
    b.op("Concat", *b.random.sample([x, other], 2), axis=axis)


def rearrange(b):
    x = live(b, 1)
    kind = b.random.randrange(7)
    if kind < 2:
        b.op("Transpose", x, perm=b.random.sample(range(x.rank), x.rank))
    elif kind == 2:
        b.op("Flatten", x, axis=axis_of(b, x))
    elif kind == 3:
        b.op("Unsqueeze", x, axes=[b.random.randint(0, x.rank)])
    elif kind == 4:
        need(1 in x.shape)
        b.op("Squeeze", x, axes=[x.shape.index(1)])
    elif kind == 5:
        b.op("Tile", x, repeats=_with([1] * x.rank, axis_of(b, x), b.pick(2, 2, 3, 0)))
    else:
        b.op("Reshape", x, shape=b.pick([-1], [0, -1], [1, 1, -1], [-1, 1], [-1, _length(x, -1) or 1]))


STEPS = {
    slice_: 7,
    pad: 3,
    pool: 3,
    convolve: 3,
    resize: 3,
    fourier: 1.5,
    top: 1.5,
    gather: 4,
    scatter: 2,
    split: 2,
    triangle: 2,
    center: 2,
    compress: 1.5,
    non_zero: 1,
    unique: 0.7,
    join: 3,
    rearrange: 6,
}
