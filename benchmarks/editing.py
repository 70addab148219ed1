"""Times opening and saving a binary as text, and drawing a NaN in it, against ONNX's own load and save.

    python benchmarks/editing.py MODEL.onnx ...

Each model needs a scalar float `Constant`, which is set to NaN for the picture. It works on copies.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from speed import timed

PEER = "import sys, onnx; onnx.save(onnx.load(sys.argv[1], load_external_data=False), sys.argv[2])"


def nanlint(*arguments, text=""):
    command = [sys.executable, "-m", "nanlint_server", *map(str, arguments)]
    done = subprocess.run(command, input=text.encode(), capture_output=True)
    assert done.returncode < 2, done.stderr
    return done.stdout


def share_in_view(text):
    """Of the nodes, those that fit in 110 columns up to their last operand."""
    lines = re.findall(r"(?m)^ +[\w, ]+ = [\w.]+ [<(].*", text)
    return sum(line.endswith("()") or line.find(")") < 110 for line in lines) / len(lines)


def measure(original, folder, rounds):
    model, spoiled = shutil.copy(original, folder / "model.onnx"), folder / "spoiled.onnxtxt"
    text = json.loads(nanlint("buffer", "open", model))["text"]
    spoiled.write_text(re.sub(r"value = float \{[^}]*\}", "value = float {nan}", text, count=1))
    jobs = {
        "peer": lambda: subprocess.run([sys.executable, "-c", PEER, model, folder / "copy.onnx"], check=True),
        "Open": lambda: nanlint("buffer", "open", model),
        "Save": lambda: nanlint("buffer", "save", model, text=text),
        "`check` with a NaN": lambda: nanlint("check", spoiled),
        "... as a picture": lambda: nanlint("check", spoiled, "--format", "html"),
    }
    times = [[timed(job) for job in jobs.values()] for _ in range(rounds)]
    seconds = dict(zip(jobs, map(median, zip(*times, strict=True)), strict=True))
    peer = seconds.pop("peer")
    return {
        "ONNX's load and save, s": peer,
        **{name: taken / peer for name, taken in seconds.items()},
        "The page, MB": len(jobs["... as a picture"]()) / 1e6,
        "Share of nodes that fit in 110 columns": share_in_view(text),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        columns = {path.stem: measure(path, Path(folder), options.rounds) for path in options.models}
    print("| Ratio to ONNX's load and save |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(f"{column[row]:.2f}" for column in columns.values()), "|")


if __name__ == "__main__":
    main()
