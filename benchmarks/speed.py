"""Times the server through real stdio, and the command, against ONNX's own parser and shape inference.

    python benchmarks/speed.py [FILE.onnxtxt ...]

Without files it takes three models from ../shared/models, where they are present. It needs Linux.
"""

import argparse
import compileall
import re
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import onnx
from graphs import generated, keystrokes, shape_edit

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))
from support.lsp_client import Client  # noqa: E402

MODELS = ["smollm2_135m_legacy_sdpa", "piper_ljspeech_hub", "minilm_l6_hub"]
PEER = """
import sys, onnx.parser, onnx.shape_inference
onnx.shape_inference.infer_shapes(onnx.parser.parse_model(open(sys.argv[1]).read()), data_prop=True)
"""


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def baseline(text):
    return timed(lambda: onnx.shape_inference.infer_shapes(onnx.parser.parse_model(text), data_prop=True))


def resident(client):
    status = Path(f"/proc/{client.process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024


def latency(document, start, end, new, pause=0.03):
    """Of one edit, which is then undone. The pause is shorter than any typist's."""
    old = document.text[start:end]
    time.sleep(pause)
    document.replace(start, end, new)
    seconds = document.latency()
    document.replace(start, start + len(new), old)
    document.latency()
    return seconds


def whole_process(path, rounds):
    commands = [sys.executable, "-m", "nanlint_server", "check", path], [sys.executable, "-c", PEER, path]
    times = [
        [timed(lambda c=c: subprocess.run(c, capture_output=True)) for c in commands] for _ in range(rounds)
    ]
    ours, peer = map(median, zip(*times, strict=True))
    return ours / peer


def measure(path, rounds):
    text, bases, opens = path.read_text(), [], []
    for _ in range(rounds):
        with Client() as client:
            client.open("untitled:warm", generated(10)).latency()
            empty = resident(client)
            bases.append(baseline(text))
            opens.append(client.open(path).latency())
            memory = resident(client) - empty
    with Client() as client:
        document = client.open(path)
        document.latency()
        edits = [(kind, latency(document, *edit)) for kind, *edit in keystrokes(text, 4 * rounds)]
        shapes = [latency(document, *shape_edit(text, step)) for step in range(rounds)]
    base = median(bases + [baseline(text) for _ in range(rounds)])
    seconds = [taken for _, taken in edits]
    kinds = {f"... {kind}": median(s for k, s in edits if k == kind) / base for kind, _ in edits}
    return {
        "Baseline, ms": base * 1000,
        "Keystroke, median": median(seconds) / base,
        **kinds,
        "Keystroke, slowest": max(seconds) / base,
        "An input's shape edited": median(shapes) / base,
        "First open": median(opens) / base,
        "`nanlint check`, whole process": whole_process(path, rounds),
        "First open, ms": median(opens) * 1000,
        "Memory of the open file, MB": memory,
    }


def growth(path, edits):
    """The server's memory after `edits` edits, against after 100. No edit repeats an earlier one."""
    text, sizes = path.read_text(), []
    with Client() as client:
        document = client.open(path)
        for done, (_, *edit) in enumerate(keystrokes(text, edits // 10), 1):
            latency(document, *edit, pause=0)
            if 2 * done in (100, edits):
                sizes.append(resident(client))
    return sizes[-1] / sizes[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1_000, 10_000, 100_000])
    parser.add_argument("--edits", type=int, default=10_000, help="for memory growth; 0 skips it")
    options = parser.parse_args()
    # The peer runs from compiled bytecode too.
    for package in (ROOT / "nanlint_server", Path(onnx.__file__).parent):
        compileall.compile_dir(package, quiet=2)
    shared = (ROOT.parent / "shared" / "models" / f"{name}.onnxtxt" for name in MODELS)
    files = options.files or [path for path in shared if path.exists()]
    with tempfile.TemporaryDirectory() as folder:
        made = {Path(folder, f"{size:,} nodes.onnxtxt"): size for size in options.sizes}
        for path, size in made.items():
            path.write_text(generated(size))
        columns = {path.stem: measure(path, options.rounds) for path in (*files, *made)}
    print("| Ratio to the baseline |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        digits = 0 if row.endswith(("ms", "MB")) else 2
        print(f"| {row} |", " | ".join(f"{column[row]:,.{digits}f}" for column in columns.values()), "|")
    print()
    sized = [(path.stem, columns[path.stem]) for path in made]
    for (small, a), (large, b) in pairwise(sized):
        ratios = [b[row] / a[row] for row in ("First open, ms", "Memory of the open file, MB")]
        print(f"From {small} to {large}: {ratios[0]:.1f} x the time, {ratios[1]:.1f} x the memory")
    for path in files[:2] if options.edits else ():
        ratio = growth(path, options.edits)
        print(f"{path.stem}: memory after {options.edits:,} edits is {ratio:.2f} x that after 100")


if __name__ == "__main__":
    main()
