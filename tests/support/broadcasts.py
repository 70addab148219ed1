"""Random broadcasts, as graphs of one op."""

import numpy as np


def random_shapes(random, rank, count=2, sizes=(1, 2, 3, 4)):
    """Shapes that broadcast to this rank, and are not all the same."""
    while True:
        result = [random.choice(sizes) for _ in range(rank)]
        ranks = [rank, *(random.choice((rank, random.randint(0, rank))) for _ in range(count - 1))]
        random.shuffle(ranks)
        kept = [random.choice((0.5, 0.5, 1)) for _ in ranks]
        shapes = [
            tuple(size if random.random() < share else 1 for size in result[rank - own :])
            for own, share in zip(ranks, kept, strict=True)
        ]
        if len(set(shapes)) > 1:
            return shapes


def typed(shape, dtype="float"):
    return f"{dtype}[{','.join(map(str, shape))}]" if shape else dtype


def one_op(op, *shapes):
    """A size may be a name, or `?`. The operands are `a`, `b` and so on, and the result is `y`."""
    names = "abcd"[: len(shapes)]
    inputs = (
        f"{typed(shape, 'bool' if (op, name) == ('Where', 'a') else 'float')} {name}"
        for name, shape in zip(names, shapes, strict=True)
    )
    result = typed("?" * max(map(len, shapes)), "bool" if op == "Less" else "float")
    return f"g ({', '.join(inputs)}) => ({result} y) {{\n  y = {op}({', '.join(names)})\n}}"


def feeds_for(op, shapes, seed=0):
    random = np.random.default_rng(seed)
    feeds = {
        name: np.asarray(random.uniform(0.5, 2, shape), "f")
        for name, shape in zip("abcd", shapes, strict=False)
    }
    return feeds | {"a": np.asarray(feeds["a"] > 1.2)} if op == "Where" else feeds
