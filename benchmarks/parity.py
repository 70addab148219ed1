"""Time and peak memory of `nanlint parity` on all-MiniLM-L6-v2, as ratios to its peers in one run.

Each job is a process of its own, so starting Python and loading the model count on all sides.
"""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from typing import NamedTuple

CHANGED = "/encoder/layer.3/attention/self/Constant_12_output_0"
MASK = "/Constant_1_output_0"
PLAIN, POLYGRAPHY = "plain onnxruntime run", "Polygraphy, layer by layer"

PLAIN_RUN = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
session.run(None, dict(numpy.load("in.npz")))
"""
LOADER = "import numpy\ndef load_data():\n    yield dict(numpy.load('in.npz'))\n"


class Job(NamedTuple):
    commands: list[tuple[list[str], int]]  # each with the status that it must end with
    passing: str = ""  # the job that is the same, but passes


def prepare(batch: int, tokens: int) -> None:
    import numpy as np
    import onnx
    from huggingface_hub import hf_hub_download
    from onnxruntime.quantization import quantize_dynamic

    warnings.filterwarnings("ignore")
    ids = np.random.default_rng(0).integers(1000, 30000, (batch, tokens))
    np.savez("in.npz", input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
    if os.path.exists("model.onnx"):
        return
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    onnx.save(model, "model.onnx")
    quantize_dynamic("model.onnx", "int8.onnx")
    scale = next(node for node in model.graph.node if node.output[0] == CHANGED).attribute[0].t
    scale.CopyFrom(onnx.numpy_helper.from_array(np.float32(8)))
    onnx.save(model, "edited.onnx")
    # The mask's constant would overflow, and 0 times -Inf is NaN.
    model = onnx.load("model.onnx")
    mask = next(node for node in model.graph.node if node.output[0] == MASK).attribute[0].t
    mask.CopyFrom(onnx.numpy_helper.from_array(np.float32(-1e4)))
    onnx.save(model, "masked.onnx")
    nanlint = [sys.executable, "-m", "nanlint_server"]
    subprocess.run([*nanlint, "convert", "masked.onnx", "half.onnx", "--transform", "f16"], check=True)
    with open("loader.py", "w") as file:
        file.write(LOADER)


def jobs(polygraphy: str | None) -> dict[str, Job]:
    def parity(flags: str, status: int, passing: str = "") -> Job:
        command = [sys.executable, "-m", "nanlint_server", "parity", "model.onnx", "--inputs", "in.npz"]
        return Job([([*command, *flags.split()], status)], passing)

    found = {
        PLAIN: Job([([sys.executable, "-c", PLAIN_RUN], 0)]),
        "alone (four runs)": parity("", 0),
        "against a copy": parity("model.onnx", 0),
        "against an edit": parity("edited.onnx", 1, "against a copy"),
        "against int8": parity("int8.onnx --cos-min 0.5", 0),
        "against int8, failing": parity("int8.onnx", 1, "against int8"),
        "against half": parity("half.onnx", 0),
        "against half, failing": parity("half.onnx --cos-min 0.9999999", 1, "against half"),
    }
    if polygraphy:
        flags = ["--onnxrt", "--onnx-outputs", "mark", "all", "--data-loader-script", "loader.py"]
        save = [polygraphy, "run", "model.onnx", *flags, "--save-outputs", "layers.json"]
        load = [polygraphy, "run", "edited.onnx", *flags, "--load-outputs", "layers.json"]
        found[POLYGRAPHY] = Job([(save, 0), (load, 1)])
    return found


def measure(job: Job) -> tuple[float, float]:
    """Seconds and peak resident MiB."""
    start, peak = time.perf_counter(), 0
    for command, status in job.commands:
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, ending, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(ending)
        if process.returncode != status:
            sys.exit(f"{command} ended with status {process.returncode}, not {status}")
        peak = max(peak, usage.ru_maxrss)
    return time.perf_counter() - start, peak / (2**20 if sys.platform == "darwin" else 2**10)


def report(chosen: dict[str, Job], repeats: int) -> None:
    # In turns, so that a busy moment weighs on every job alike.
    rounds = [[measure(job) for job in chosen.values()] for _ in range(repeats)]
    medians = {
        name: [*map(statistics.median, zip(*runs, strict=True))]
        for name, runs in zip(chosen, zip(*rounds, strict=True), strict=True)
    }
    for name, (seconds, memory) in medians.items():
        peers = {"plain": PLAIN, "passing": chosen[name].passing, "Polygraphy": POLYGRAPHY}
        ratios = (
            f"{seconds / medians[peer][0]:5.2f}x {memory / medians[peer][1]:5.2f}x of {label}"
            for label, peer in peers.items()
            if peer in medians
        )
        print(f"  {name:27} {seconds:6.2f} s {memory:5.0f} MiB   {'   '.join(ratios)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--polygraphy", type=os.path.abspath, help="its command, in an environment of its own"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for batch, tokens in ((2, 16), (8, 128)):
            # A child's peak starts at its parent's, so this process must never hold the model.
            child = multiprocessing.Process(target=prepare, args=(batch, tokens))
            child.start()
            child.join()
            if child.exitcode:
                sys.exit("the model could not be prepared")
            print(f"{batch} x {tokens} tokens: time and memory, medians of {args.repeats}")
            report(jobs(args.polygraphy), args.repeats)


if __name__ == "__main__":
    main()
