"""Generated graphs, and edits like those that a person makes."""

import random
import re

_LAYER = """\
  mean{i} = ReduceMean(h{i}, last)
  centred{i} = Sub(h{i}, mean{i})
  scale{i} = Constant <value = float {{{scale}}}> ()
  scaled{i} = Mul(centred{i}, scale{i})
  shape{i} = Shape(scaled{i})
  product{i} = MatMul(scaled{i}, w{i})
  biased{i} = Add(product{i}, bias)
  active{i} = Tanh(biased{i})
  back{i} = Reshape(active{i}, shape{i})
  h{next} = Add(back{i}, h{i})
"""
_NODE_LINE = re.compile(r"^ +.* = \w+ ?(?:<.*>)? ?\((.*)\)$", re.M)
_CONSTANT = re.compile(r"= Constant <[^{\n]*\{-?(\d)")
_WEIGHT = re.compile(r'"offset": "(\d)|= \{-?(\d)')


def generated(nodes):
    """Layers of ten nodes. Each has its own weight, its own constant and one broadcast warning."""
    layers = range(nodes // 10)
    weights = "".join(
        f', float[64,64] w{i} = ["location": "w.data", "offset": "{i * 16384}"]' for i in layers
    )
    body = "".join(_LAYER.format(i=i, next=i + 1, scale=1 + i / 1024) for i in layers)
    return (
        '<ir_version: 10, opset_import: ["" : 20]>\n'
        f"layers (float[batch,length,64] h0) => (float[batch,length,64] h{len(layers)})\n"
        f"<int64[1] last = {{-1}}, float[1] bias = {{0.5}}{weights}>\n{{\n{body}}}\n"
    )


def keystrokes(text, count, seed=0):
    """Yields (kind, start, end, new text): `count` edits of each kind, spread evenly through the file."""
    generator = random.Random(seed)
    lines = [found for found in _NODE_LINE.finditer(text) if found[1]]
    constants = list(_CONSTANT.finditer(text))
    weights = list(_WEIGHT.finditer(text, 0, lines[0].start()))
    for step in range(count):

        def pick(places, step=step):
            return places[int((step + generator.random()) / count * len(places))]

        for kind, places in (("a constant", constants), ("the initializer line", weights)):
            found = pick(places)
            at = found.start(found.lastindex)
            yield kind, at, at + 1, str(int(text[at]) % 9 + 1)
        at = (line := pick(lines)).end(1) - line[1].endswith('"')
        yield "a name", at, at, "x"
        at = (line := pick(lines)).end()
        yield "a new line", at, at, f"\n   extra{step} = Identity({line[1].split(',')[0]})"
        line = pick(lines)
        yield "a half-typed node", line.start(1), line.end(), ""


def shape_edit(text, step):
    """Renames the first input's first dim, so that every shape downstream changes."""
    found = re.search(r"\(\w+\[(\w+)", text)
    return found.start(1), found.end(1), f"size{step}"
