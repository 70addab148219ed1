"""Counts each target's warnings on some models, fixes them, and compares the two models in onnxruntime.

    python benchmarks/targets.py MODEL...

A text without weights runs on stand-ins. The status is 1 if a warning is left or a bit differs.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from nanlint_server import check, parity
from nanlint_server.targets.target import BUILT_IN

# onnxruntime runs half ops in float32 on the CPU, and where it then rounds depends on the other nodes.
ENGINES = {"onnxruntime": "same", "numpy": "same on numpy"}


def nanlint(*arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-m", "nanlint_server", *map(str, arguments)], check=True, capture_output=True
    )


def warnings(path: Path, target: str) -> int:
    return sum(finding["severity"] != "hint" for finding in check(path, target=target)["findings"])


def outcome(model: Path, target: str) -> tuple[str, bool]:
    """A cell of the table, and whether all is well."""
    if not (before := warnings(model, target)):
        return "0", True
    with tempfile.TemporaryDirectory() as folder:
        fixed = Path(folder, "fixed.onnxtxt")
        if model.suffix == ".onnx":
            nanlint("convert", model, fixed)
        else:
            shutil.copyfile(model, fixed)
        nanlint("check", fixed, "--fix", "--target", target)
        left = warnings(fixed, target)
        same_on = (each for each in ENGINES if parity(model, fixed, engine=each, tolerance="exact")["passed"])
        engine = next(same_on, None)
    return f"{before} > {left}, {ENGINES.get(engine, 'DIFFERS')}", bool(engine) and not left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    models, is_well = parser.parse_args().models, True
    print(f"{'':32}" + "".join(f"{target:>22}" for target in BUILT_IN))
    for model in models:
        cells, verdicts = zip(*(outcome(model.resolve(), target) for target in BUILT_IN), strict=True)
        is_well &= all(verdicts)
        print(f"{model.stem:32}" + "".join(f"{cell:>22}" for cell in cells), flush=True)
    return int(not is_well)


if __name__ == "__main__":
    sys.exit(main())
