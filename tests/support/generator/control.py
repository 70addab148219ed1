"""Steps with bodies: If, Loop, Scan and local functions. `b.grow(count)` fills a body with other steps."""

from math import inf, nan

from support.generator.builder import need
from support.generator.operands import cast, flat, live, partner, runtime, shaped_like, total, weights
from support.generator.sizes import size

_DEEPEST = 3


def graph_text(b, inputs, outputs, lines):
    def listed(values):
        return ", ".join(value.loosely_declared() for value in values)

    return "\n".join([f"{b.fresh('g')} ({listed(inputs)}) => ({listed(outputs)}) {{", *indented(lines), "}"])


def indented(lines):
    return ["  " + line for line in lines]


def grown(b, type):
    """The value that a few more steps give."""
    need(b.depth <= _DEEPEST)
    b.grow(b.pick(0, 1, 1, 2, 3), planted=int(b.chance(0.3)))
    return cast(b, live(b), type)


def _decision(b, x):
    kind = b.random.randrange(6)
    if kind == 0:
        return b.constant(b.chance(0.5), "bool")
    if kind == 1:
        return b.op("Greater", total(b, x), b.constant(0, x.type))
    if kind == 2:
        return b.op(b.pick("Equal", "Greater"), size(b), b.constant(b.pick(0, 1, 2)))
    return runtime(b, "bool", ())


def branch(b):
    x = live(b)
    test, made = _decision(b, x), []
    for _ in range(2):
        with b.body([x if b.chance(0.8) else partner(b, x)]) as lines:
            y = grown(b, x.type)
            if b.opset < 11 or (made and b.chance(0.3)):
                y = shaped_like(b, y, x)
            made.append((y, lines))
    flatten, texts, shapes = made[0][0].rank != made[1][0].rank, [], []
    for y, lines in made:
        with b.body([]) as last:
            y = flat(b, y) if flatten else b.op("Identity", y)
        texts.append(graph_text(b, [], [y], lines + last))
        shapes.append(y.shape)
    shape = [one if one == other else None for one, other in zip(*shapes, strict=True)]
    b.write([b.value(x.type, shape)], f"If<then_branch = {texts[0]}, else_branch = {texts[1]}>", [test])


def _states(b, x):
    """What a loop starts with. A long row of states hands a value on for many rounds before it shows."""
    count = b.pick(1, 1, 1, 2, 2, 3, 8)
    other = shaped_like(b, partner(b, x), x) if count > 1 or b.chance(0.3) else x
    if x.is_static and b.chance(0.3):
        other = weights(b, x.shape, x.type, [0.0, 1.0, 1.0, -inf, nan] if b.chance(0.4) else [0.0, 1.0])
    states = [other] * count
    if b.chance(0.8):
        states[b.pick(0, -1)] = x
    return states


def _shifted(b, states, x):
    """Each state moves one place forwards, and a new value comes last."""
    return [b.op("Identity", each) for each in (*states[1:], shaped_like(b, grown(b, x.type), states[0]))]


def loop(b):
    x = live(b)
    trips = size(b) if b.chance(0.35) else b.constant(b.pick(0, 1, 2, 3, 3, 7, 12))
    start = b.pick(None, True, True, "runtime")
    start = runtime(b, "bool", ()) if start == "runtime" else start and b.constant(True, "bool")
    first = _states(b, x)
    grows = len(first) == 1 and x.rank and b.chance(0.2)
    shape = [None, *x.shape[1:]] if grows else x.shape
    counter, going = b.value("int64", ()), b.value("bool", ())
    states = [b.value(x.type, shape) for _ in first]
    with b.body([x, *states[::-1]]) as lines:
        if b.chance(0.2):
            b.op(b.pick("Add", "Mul", "Div"), states[0], cast(b, counter, x.type))
        if not grows:
            after = _shifted(b, states, x)
        elif b.chance(0.5):
            after = [b.op("Concat", states[0], shaped_like(b, grown(b, x.type), x), axis=0)]
        else:
            after = [b.op("Slice", states[0], starts=[1], ends=[99], axes=[0])]
        stops = start and b.chance(0.25)
        again = b.op("Less", counter, b.constant(b.pick(0, 2))) if stops else b.op("Identity", going)
        rows = [b.op("Identity", b.pick(states[0], after[-1]))] if not grows and b.chance(0.35) else []
    text = graph_text(b, [counter, going, *states], [again, *after, *rows], lines)
    results = [b.value(x.type, [None, *x.shape[1:]] if grows else x.shape) for _ in states]
    # After no round, onnxruntime gives 0 for each size of a row that it does not know.
    results += [b.value(x.type, [None] * (row.rank + 1)) for row in rows]
    b.write(results, f"Loop<body = {text}>", [trips, start, *first])
    b.visible.append(b.pick(results[0], results[0], results[-1]))


def scan(b):
    x = live(b, 1)
    need(b.opset >= 9 and x.shape[0] != 0)
    row = b.value(x.type, x.shape[1:])
    summed = b.chance(0.3)
    first = _states(
        b, b.op("ReduceSum", x, axes=[0], keepdims=0) if summed else runtime(b, x.type, row.shape)
    )
    states = [b.value(x.type, state.shape) for state in first]
    with b.body([row, *states[::-1]]) as lines:
        b.op(b.pick("Add", "Mul", "Sub"), states[0], shaped_like(b, row, states[0]))
        after = _shifted(b, states, x)
        kept = b.op("Identity", b.pick(row, states[0], after[-1]))
    text = graph_text(b, [*states, row], [*after, kept], lines)
    results = [
        *(b.value(x.type, state.shape) for state in states),
        b.value(x.type, [x.shape[0], *kept.shape]),
    ]
    backwards = ", scan_input_directions = [1]" * b.chance(0.3)
    b.write(results, f"Scan<num_scan_inputs = 1{backwards}, body = {text}>", [*first, x])
    b.visible.append(b.pick(results[0], results[-1]))


def call(b):
    need(b.opset >= 9)
    x = live(b)
    given = [partner(b, x), x]
    formals = [b.value(each.type, each.shape) for each in given]
    with b.body(formals, is_function=True) as lines:
        y = b.op("Identity", grown(b, x.type))
    name = b.fresh("F")
    b.imports["local"] = 1
    head = f"{name} ({', '.join(each.name for each in formals)}) => ({y.name}) {{"
    b.functions.append((name, [head, *indented(lines), "}"]))
    known = {*x.shape, *given[0].shape}
    # Two calls share the body, and need not share its fault.
    for operands in [given, [given[0], shaped_like(b, partner(b, x), x)]][: b.pick(1, 1, 2)][::-1]:
        shape = [each if isinstance(each, int) or each in known else None for each in y.shape]
        b.write([b.value(y.type, shape)], f"local.{name}", operands)


STEPS = {branch: 4, loop: 3, scan: 1.5, call: 2}
