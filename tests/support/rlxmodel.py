"""Writes `.rlxmodel` by plain substitution, with none of nanlint's own code, and mutates it."""

import json
import re

import numpy as np

from support import rlx
from support.files import ROOT

HEADER = "rlxmodel 1\nopset 1\n"
TOUR = (ROOT / "tests" / "support" / "tour.rlxmodel").read_text()
_NODE = re.compile(r"%(\d+) = (.*?)(?:\(((?:%\d+(?:, )?)*)\))? : (\[.*?\]) (\w+)(?: #(\".*\"))?")
_TOKEN = re.compile(r'//.*\n|(?:b64)?"(?:[^"\\]|\\.)*"|[%?-]?[\w.]+(?:(?<=\de)[-+]\d+)?|\S')
_AS_VALUES = {"f32": "<f4", "f64": "<f8", "i32": "<i4", "i64": "<i8"}


def model(*lines, header=""):
    return f"{HEADER}{header}\n{rlx.graph(*lines)}"


def _value(value, key=""):
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if not isinstance(value, dict):
        return (
            "none"
            if value is None
            else value
            if isinstance(value, str) and key != "name"
            else json.dumps(value)
        )
    if len(value) == 1 and (name := next(iter(value)))[0].isupper():
        inner = _value(value[name])
        return name + (inner if inner[0] == "{" else f"({inner[1:-1] if inner[0] == '[' else inner})")
    return "{" + ", ".join(f"{name}: {_value(each, name)}" for name, each in value.items()) + "}"


def _op(payload, dtype):
    if payload[0] not in '{"':
        return payload
    value = json.loads(payload)
    if "Constant" in value and dtype in _AS_VALUES:
        values = np.frombuffer(bytes(value["Constant"]["data"]), _AS_VALUES[dtype])
        return f"const [{', '.join(map(str, values))}]"
    return _value(value)


def twin(text, named=False):
    """The `.rlx` text as `.rlxmodel`, line for line below the header. Also gives the new label of each id."""
    ids = re.findall(r"^\s*(%\d+) =", text, re.M)
    labels = {name: f"%v.{name[1:]}" if named else f"%{position}" for position, name in enumerate(ids)}

    def relabelled(part):
        return re.sub(r"%\d+", lambda found: labels[found[0]], part)

    def statement(found):
        number, payload, operands, dims, dtype, label = found.groups("")
        call = f"{_op(payload, dtype)} {relabelled(operands)}".rstrip()
        return f"{labels['%' + number]} = {call} : {dtype}{dims}" + f" name {label}" * bool(label)

    lines = (
        line if "//" in line else relabelled(line) if "return" in line else _NODE.sub(statement, line)
        for line in text.split("\n")
    )
    return HEADER + "\n".join(lines), labels


def reflowed(text, rng):
    """The same tokens, with other blanks, line ends and comments between them. Settings keep their line."""
    gaps = [" ", " ", " ", "  ", "\t", "\n", "\n    ", ' // a "note" } return %0 =\n']
    tokens = _TOKEN.findall(text)
    kept = [token for token in tokens if "nanlint:" in token or not token.startswith("//")]
    return "".join("\n" + token if token.startswith("//") else token + rng.choice(gaps) for token in kept)


def assert_numbered(text):
    """RLX refuses a file in which a label's number is not its statement's position."""
    for body in re.sub(r"//.*", "", text).split("graph")[1:]:
        labels = re.findall(r"%([\w.]+)\s*=", body)
        assert [n for position, n in enumerate(labels) if n.isdigit() and int(n) != position] == [], text


def layers(count):
    """A graph that is long enough to be read in runs."""
    lines = ['%0 = Input{name: "x"} : f32[seq, 4]']
    for at in range(0, 4 * count, 4):
        lines += [
            f"%w{at} = param : f32[4, 4]",
            f"%{at + 2} = MatMul %{at}, %w{at} : f32[seq, 4]",
            f"%last{at} = Narrow{{axis: 0, start: seq-1, len: 1}} %{at + 2} : f32[1, 4]  // the last row",
            f"%{at + 4} = Binary(Add) %{at + 2},\n    %last{at} : f32[seq, 4]",
        ]
    return model(*lines, f"return %{4 * count}", header="dims {seq: 0}\n")


SEEDS = [twin(text, named=bool(number % 2))[0] for number, text in enumerate(rlx.SEEDS)]
PIECES = [
    *rlx.PIECES, '"""', '"""\n', "#{", "%x", "%a.1", " as ", " var", ' name "n"', " origin {}", "const ",
    "input", "graph @b {", "return }", "seq", "*2", ")/2", "dims {seq: 0}", "model {", "opset 1", 'b64"',
    "\n%9 = ", "// nanlint: keep\n",
]  # fmt: skip


def mutated(rng, text):
    """One small change: to characters, to a token or to a line."""
    kind, at = rng.randrange(6), rng.randrange(len(text) + 1)
    if kind < 3:
        other = rng.choice([TOUR, rng.choice(SEEDS)])
        cut = other[(start := rng.randrange(len(other))) : start + rng.randrange(40)]
        return text[:at] + ["", rng.choice(PIECES), cut][kind] + text[at + rng.choice([0, 1, 1, 3, 20]) :]
    if kind == 3:
        lines = text.split("\n")
        moved = lines.pop(rng.randrange(len(lines)))
        for _ in range(rng.randrange(3)):
            lines.insert(rng.randrange(len(lines) + 1), moved)
        return "\n".join(lines)
    tokens = list(_TOKEN.finditer(text))
    if not tokens:
        return text
    place = rng.choice(tokens)
    return (
        text[: place.start()] + rng.choice([rng.choice(PIECES), rng.choice(tokens)[0]]) + text[place.end() :]
    )
