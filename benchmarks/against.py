"""Times this checkout against another commit, taking turns so that both meet the same load.

    python benchmarks/against.py COMMIT [FILE.onnxtxt ...]

Without files it takes three models from ../shared/models. It needs Linux.
"""

import argparse
import compileall
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median

from graphs import generated, keystrokes
from speed import MODELS, ROOT, Client, latency, timed


def command(checkout, *arguments):
    return ["env", f"PYTHONPATH={checkout}", sys.executable, "-P", "-m", "nanlint_server", *arguments]


def one_round(checkout, path):
    """Seconds for each measure."""
    with Client(command=command(checkout, "--stdio")) as client:
        client.open("untitled:warm", generated(10)).latency()
        document = client.open(path)
        first = document.latency()
        edits = [latency(document, *edit) for _, *edit in keystrokes(document.text, 4)]
    whole = timed(lambda: subprocess.run(command(checkout, "check", path), capture_output=True))
    return {"Keystroke, median": median(edits), "First open": first, "`nanlint check`, whole process": whole}


def ratios(other, path, rounds):
    found = defaultdict(list)
    for number in range(rounds):
        order = (ROOT, other) if number % 2 else (other, ROOT)
        times = {checkout: one_round(checkout, path) for checkout in order}
        for measure, seconds in times[ROOT].items():
            found[measure].append(seconds / times[other][measure])
    return {measure: median(each) for measure, each in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    files = options.files or [ROOT.parent / "shared" / "models" / f"{name}.onnxtxt" for name in MODELS]
    with tempfile.TemporaryDirectory() as other:
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", options.commit, "nanlint_server"])
        subprocess.run(["tar", "-x", "-C", other], input=archive, check=True)
        for checkout in (ROOT, other):
            compileall.compile_dir(Path(checkout, "nanlint_server"), quiet=2)
        columns = {path.stem: ratios(other, path, options.rounds) for path in files}
    print(f"| Ratio to {options.commit} |", " | ".join(columns), "|\n|---|" + "--:|" * len(columns))
    for row in next(iter(columns.values())):
        print(f"| {row} |", " | ".join(f"{column[row]:.2f}" for column in columns.values()), "|")


if __name__ == "__main__":
    main()
