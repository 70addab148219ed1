"""Writes small pairs of graphs, and runs `nanlint parity` on them."""

from pathlib import Path

from support.command import nanlint, write_graph
from support.running import with_header


def compared(*args, status):
    ran = nanlint("parity", *args, "--format", "json")
    assert (ran.status, ran.err) == (status, "")
    assert ran.json["passed"] == (status == 0)
    return ran.json["comparisons"][0]


def pair_of(first, second, **signature):
    return write_graph("a.onnxtxt", *first, **signature), write_graph("b.onnxtxt", *second, **signature)


def edited(text, old, new):
    assert old in text
    Path("a.onnxtxt").write_text(with_header(text))
    Path("b.onnxtxt").write_text(with_header(text.replace(old, new)))
    return "a.onnxtxt", "b.onnxtxt"


def row(comparison, value):
    return next(op for op in comparison["ops"] if op["value"] == value)


def text_file(name, text):
    Path(name).write_text(with_header(text))
    return name


def pairs_in(comparison):
    return {op["value"]: op["against"] for op in comparison["ops"]}
