"""Steps that put values into a sequence or an optional and take some out again, and that read a map."""

from support.generator.builder import code_of, need
from support.generator.control import graph_text, grown
from support.generator.inputs import MAP, new_input
from support.generator.operands import axis_of, cast, live, partner, shaped_like, total


def _holder(b, head, *operands):
    return b.write([b.value("container", (), "s")], head, operands)


def _position(b, count):
    return (
        new_input(b, "int64", (), (0, count - 1)) if b.chance(0.3) else b.constant(b.pick(0, -1, count - 1))
    )


def sequence(b):
    need(b.opset >= 11)
    x = live(b, 1)
    items = b.random.sample([x, shaped_like(b, partner(b, x), x)], 2)
    if b.chance(0.3):
        held = _holder(b, "SequenceInsert", _holder(b, f"SequenceEmpty<dtype = {code_of(x.type)}>"), items[0])
        held = _holder(b, "SequenceInsert", held, items[1], *[b.constant(0)] * b.chance(0.5))
    else:
        held = _holder(b, "SequenceConstruct", *items)
    count = 2
    if b.chance(0.3):
        held, count = _holder(b, "SequenceErase", held, _position(b, 2)), 1
    if b.opset >= 17 and b.chance(0.4):
        item = b.value(x.type, x.shape)
        with b.body([item]) as lines:
            y = b.op("Identity", shaped_like(b, grown(b, x.type), item))
        held = _holder(b, f"SequenceMap<body = {graph_text(b, [item], [y], lines)}>", held)
    if b.chance(0.15):
        b.op("Div", x, cast(b, b.write([b.value("int64", ())], "SequenceLength", [held]), x.type))
    elif b.chance(0.5):
        b.write([b.value(x.type, x.shape)], "SequenceAt", [held, _position(b, count)])
    else:
        b.write([b.value(x.type, [None, *x.shape[1:]])], "ConcatFromSequence<axis = 0>", [held])


def split_to_sequence(b):
    need(b.opset >= 11)
    x = live(b, 1)
    axis = axis_of(b, x)
    held = _holder(b, f"SplitToSequence<axis = {axis}>", x)
    shape = [1 if at == axis % x.rank else size for at, size in enumerate(x.shape)]
    b.write([b.value(x.type, shape)], "SequenceAt", [held, _position(b, 1)])


def optional(b):
    need(b.opset >= 15)
    x = live(b)
    held = _holder(b, "Optional", x)
    y = b.write([b.value(x.type, x.shape)], "OptionalGetElement", [held])
    if b.chance(0.5):
        b.op("Where", b.write([b.value("bool", ())], "OptionalHasElement", [held]), y, partner(b, y))


def read_map(b):
    need(b.imports.setdefault("ai.onnx.ml", 1) == 1)
    x = live(b)
    head = b.pick("CastMap", "DictVectorizer<int64_vocabulary = [0, 1, 2]>")
    row = b.write([b.value("float", (1, None))], f"ai.onnx.ml.{head}", [new_input(b, MAP, ())])
    b.op("Mul", cast(b, row, x.type), total(b, x))


STEPS = {read_map: 1, sequence: 2, split_to_sequence: 0.6, optional: 0.6}
