"""The server's CPU time for a keystroke in `.rlxmodel`, against one in ONNX text of the same graph.

    python benchmarks/formats.py [--nodes 10000] [--no-warnings]

The two servers take turns, so that a busy machine slows both alike. It needs Linux.
"""

import argparse
import re
import sys
import time
from pathlib import Path
from statistics import median

from graphs import generated, keystrokes

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support.lsp_client import Client

ROWS, COLUMN = "f32[batch, length, 64]", "f32[batch, length, 1]"
# RLX has no op for a shape, so a StopGradient stands in the place of the Shape.
_LAYER = f"""\
  %w{{i}} = param : f32[64, 64]
  %mean{{i}} = Reduce{{{{op: Mean, axes: [2], keep_dim: true}}}} %h{{i}} : {COLUMN}
  %centred{{i}} = Binary(Sub) %h{{i}}, %mean{{i}} : {ROWS}
  %scale{{i}} = const {{scale}} : f32[]
  %scaled{{i}} = Binary(Mul) %centred{{i}}, %scale{{i}} : {ROWS}
  %kept{{i}} = StopGradient %scaled{{i}} : {ROWS}
  %product{{i}} = MatMul %kept{{i}}, %w{{i}} : {ROWS}
  %biased{{i}} = Binary(Add) %product{{i}}, %bias : {ROWS}
  %active{{i}} = Activation(Tanh) %biased{{i}} : {ROWS}
  %back{{i}} = Reshape{{{{new_shape: [batch, length, 64]}}}} %active{{i}} : {ROWS}
  %h{{next}} = Binary(Add) %back{{i}}, %h{{i}} : {ROWS}
"""
_STATEMENT = re.compile(r"^  %\w+ = [^%\n]*(%.*) : (.*)$", re.M)
_CONSTANT = re.compile(r"= const (\d)")
_WEIGHT = re.compile(r"%w\d+() = param")


def generated_rlxmodel(nodes):
    """The layers of `generated`: ten ops and a weight, with one broadcast warning."""
    count = nodes // 10
    body = "".join(_LAYER.format(i=i, next=i + 1, scale=1 + i / 1024) for i in range(count))
    return (
        "rlxmodel 1\nopset 1\ndims {batch: 0, length: 1}\n\ngraph @layers {\n"
        f"  %h0 = input : {ROWS}\n  %bias = const [0.5] : f32[1]\n{body}  return %h{count}\n}}\n"
    )


def rlxmodel_keystrokes(text, onnx_text, onnx_edits):
    """For each edit of the ONNX text, one of the same kind that is as far down the graph."""
    lines, constants, weights = (list(each.finditer(text)) for each in (_STATEMENT, _CONSTANT, _WEIGHT))
    body = onnx_text.index("\n{\n")
    for step, (kind, start, *_) in enumerate(onnx_edits):
        share = start / body if start < body else (start - body) / (len(onnx_text) - body)
        line, constant, weight = (each[int(share * len(each))] for each in (lines, constants, weights))
        new_line = f"\n  %extra{step} = StopGradient {line[1].split(',')[0]} : {line[2]}"
        yield {
            "a constant": (*constant.span(1), str(int(constant[1]) % 9 + 1)),
            "the initializer line": (weight.end(), weight.end(), " "),
            "a name": (line.end(1), line.end(1), "x"),
            "a new line": (line.end(), line.end(), new_line),
            "a half-typed node": (line.start(1), line.end(), ""),
        }[kind]


def cpu_seconds(client):
    tasks = Path(f"/proc/{client.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def settle(document):
    document.diagnostics()
    time.sleep(0.05)


def cost(document, start, end, new):
    """Of one edit, with what the server tidies up after it. It is then undone."""
    old, before = document.text[start:end], cpu_seconds(document.client)
    document.replace(start, end, new)
    settle(document)
    seconds = cpu_seconds(document.client) - before
    document.replace(start, start + len(new), old)
    settle(document)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--no-warnings", action="store_true", help="turn off the one that each layer has")
    options = parser.parse_args()
    texts = {"onnxtxt": generated(options.nodes), "rlxmodel": generated_rlxmodel(options.nodes)}
    if options.no_warnings:
        for extension, mark in zip(texts, ("#", "//"), strict=True):
            texts[extension] += f"{mark} nanlint: ignore-file broadcast-needs-expand\n"
    edits = list(keystrokes(texts["onnxtxt"], options.rounds))
    twins = rlxmodel_keystrokes(texts["rlxmodel"], texts["onnxtxt"], edits)
    with Client() as first, Client() as second:
        documents, opens = [], []
        for client, (extension, text) in zip((first, second), texts.items(), strict=True):
            client.open("untitled:warm", generated(10)).diagnostics()
            before = cpu_seconds(client)
            documents.append(client.open(f"untitled:layers.{extension}", text))
            documents[-1].diagnostics()
            opens.append(cpu_seconds(client) - before)
        costs = [
            (kind, cost(documents[0], *edit), cost(documents[1], *twin))
            for (kind, *edit), twin in zip(edits, twins, strict=True)
        ]
    rows = {"Keystroke, median": [each[1:] for each in costs]}
    rows |= {f"... {kind}": [each[1:] for each in costs if each[0] == kind] for kind, *_ in costs}
    print("| CPU time | ONNX text, ms | `.rlxmodel`, ms | Ratio |\n|---|--:|--:|--:|")
    for row, pairs in (rows | {"First open": [opens]}).items():
        onnx, rlx = map(median, zip(*pairs, strict=True))
        print(f"| {row} | {onnx * 1000:,.1f} | {rlx * 1000:,.1f} | {rlx / onnx:.2f} |")


if __name__ == "__main__":
    main()
