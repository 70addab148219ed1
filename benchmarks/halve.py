"""`nanlint halve` beside NVIDIA's AutoCast: CPU time, peak memory, casts, and a judge's word on both results.

    python benchmarks/halve.py FOLDER [NAME...] [--autocast PYTHON]

The folder holds what `real_models.py` builds. Both converters get NAME.onnx and NAME.short.npz, and
`half_judge.py`, which has no code of nanlint's, runs their results on NAME.long.npz. Each converter is a
process of its own, and its children count.

AutoCast runs on the CPU, in an environment of its own:

    python -m venv autocast
    autocast/bin/pip install --no-deps nvidia-modelopt==0.49.0
    autocast/bin/pip install "onnx~=1.21.0" onnxruntime onnxscript onnx-graphsurgeon polygraphy
    autocast/bin/pip install lief ml_dtypes nvidia-ml-py tqdm
    python benchmarks/halve.py FOLDER --autocast autocast/bin/python
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

MODELS = ("t5", "flan", "gpt2", "minilm")
JUDGE = Path(__file__).resolve().parents[2] / "shared" / "half_judge.py"
# The quantisers' `__init__` imports PyTorch. AutoCast has no use for that, and is not charged for it.
AUTOCAST = """
import importlib.util, os, runpy, sys, types
package = sys.modules["modelopt.onnx.quantization"] = types.ModuleType("modelopt.onnx.quantization")
root = os.path.dirname(importlib.util.find_spec("modelopt").origin)
package.__path__ = [os.path.join(root, "onnx", "quantization")]
runpy.run_module("modelopt.onnx.autocast", run_name="__main__")
"""
COLUMNS = (
    "Model", "Converter", "CPU time", "Of AutoCast's", "Peak memory", "Of the model", "Casts", "Cosine",
    "Weights in half", "Multiply-adds", "Float ops", "Unproven", "Checker", "onnxruntime",
)  # fmt: skip


class Run(NamedTuple):
    seconds: float
    peak: int  # bytes, in the largest process
    output: str
    failure: str


def measure(*command: str | Path) -> Run:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, ending, usage = os.wait4(process.pid, 0)
        status = process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(0)
        errors.seek(0)
        failure = " ".join([f"status {status}", *errors.read().splitlines()[-1:]]) if status else ""
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 2**10)
        return Run(usage.ru_utime + usage.ru_stime, peak, output.read(), failure)


def size_of(model: Path) -> int:
    import onnx

    tensors = onnx.load(model, load_external_data=False).graph.initializer
    files = {entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    return sum((model.parent / name).stat().st_size for name in (model.name, *files))


def count_casts(nodes: Any) -> int:
    graphs = (graph for node in nodes for item in node.attribute for graph in (item.g, *item.graphs))
    return sum(node.op_type == "Cast" for node in nodes) + sum(count_casts(graph.node) for graph in graphs)


def verdicts(model: Path, half: Path, inputs: Path) -> dict[str, str]:
    import numpy as np
    import onnx
    import onnxruntime

    def judged() -> dict[str, str]:
        cosine, *shares = runpy.run_path(str(JUDGE))["judge"](str(model), str(half), [inputs]).values()
        return dict(zip(COLUMNS[7:11], [f"{cosine:.7f}", *map("{:.1%}".format, shares)], strict=True))

    def checked() -> dict[str, str]:
        onnx.checker.check_model(half, full_check=True)
        return {"Checker": "passes"}

    def ran() -> dict[str, str]:
        outputs = onnxruntime.InferenceSession(half).run(None, dict(np.load(inputs)))
        return {"onnxruntime": "runs" if all(np.isfinite(each).all() for each in outputs) else "NOT FINITE"}

    onnxruntime.set_default_logger_severity(3)
    proto = onnx.load(half, load_external_data=False)
    cells = {"Casts": str(sum(count_casts(each.node) for each in (proto.graph, *proto.functions)))}
    del proto
    for column, verdict in (("Cosine", judged), ("Checker", checked), ("onnxruntime", ran)):
        try:
            cells |= verdict()
        except Exception as error:
            print(f"{half.name}: {error}", file=sys.stderr)
            cells[column] = "FAILS"
    return cells


def apart(function: Any, *args: Any) -> Any:
    """A child's peak starts at its parent's, so this process must never hold a model."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def compare(folder: Path, name: str, autocast: str | None, scratch: Path) -> bool:
    """Prints a row for each converter. Says whether nanlint wrote a model."""
    model, short, long = (folder / f"{name}.{ending}" for ending in ("onnx", "short.npz", "long.npz"))
    results = {converter: scratch / f"{name}.{converter}.onnx" for converter in ("nanlint", "AutoCast")}
    with zipfile.ZipFile(short) as inputs:
        ranges = ["--range", "attention_mask=0:1"] * ("attention_mask.npy" in inputs.namelist())
    halve = sys.executable, "-m", "nanlint_server", "halve", model, results["nanlint"]
    runs = {"nanlint": measure(*halve, "--inputs", short, *ranges, "--format", "json")}
    if autocast:
        files = "--onnx_path", model, "--output_path", results["AutoCast"], "--calibration_data", short
        runs["AutoCast"] = measure(autocast, "-c", AUTOCAST, *files, "--keep_io_types")
    size, peer = apart(size_of, model), runs.get("AutoCast")
    for converter, run in runs.items():
        cells = {"Model": name, "Converter": converter, "CPU time": f"{run.seconds:.1f} s"}
        cells |= {"Peak memory": f"{run.peak / 1e6:,.0f} MB", "Of the model": f"{run.peak / size:.2f} x"}
        if run.failure:
            print(f"{name}: {converter} ended with {run.failure}", file=sys.stderr)
            cells["Cosine"] = "NO MODEL"
        else:
            cells |= apart(verdicts, model, results[converter], long)
        if converter == "nanlint" and not run.failure:
            cells["Unproven"] = str(len(json.loads(run.output)["unproven"]))
            if peer and not peer.failure:
                cells["Of AutoCast's"] = f"{run.seconds / peer.seconds:.2f} x"
        print(f"| {' | '.join(cells.get(column, '') for column in COLUMNS)} |", flush=True)
    return not runs["nanlint"].failure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=MODELS, metavar="name")
    parser.add_argument("--autocast", metavar="PYTHON", help="the Python of AutoCast's environment")
    args = parser.parse_args()
    endings = ("onnx", "short.npz", "long.npz")
    for path in (JUDGE, *(args.folder / f"{name}.{ending}" for name in args.names for ending in endings)):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|", flush=True)
    written = []
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            written.append(compare(args.folder, name, args.autocast, Path(scratch)))
    sys.exit(not all(written))


if __name__ == "__main__":
    main()
