"""Time and peak memory of `nanlint parity` on all-MiniLM-L6-v2, as ratios to one plain onnxruntime run.

Each job is a process of its own, so starting Python and loading the model count on both sides.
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

CHANGED = "/encoder/layer.3/attention/self/Constant_12_output_0"

PLAIN_RUN = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
shape = [int(size) for size in sys.argv[1:]]
session.run(None, {x.name: numpy.ones(shape, numpy.int64) for x in session.get_inputs()})
"""


def prepare() -> None:
    import numpy as np
    import onnx
    from huggingface_hub import hf_hub_download

    warnings.filterwarnings("ignore", "The onnxtxt format is experimental")
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    onnx.save(model, "model.onnx")
    onnx.save(model, "model.onnxtxt", save_as_external_data=True, location="model.data")
    model = onnx.load("model.onnxtxt", load_external_data=False)
    scale = next(node for node in model.graph.node if node.output[0] == CHANGED).attribute[0].t
    scale.CopyFrom(onnx.numpy_helper.from_array(np.float32(8)))
    onnx.save(model, "edited.onnxtxt")


def measure(arguments: list[str], status: int) -> tuple[float, float]:
    """Seconds and peak resident MiB."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        sys.exit(f"{arguments} ended with status {process.returncode}, not {status}")
    return time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def report(batch: int, tokens: int, repeats: int) -> None:
    parity = [
        "-m",
        "nanlint_server",
        "parity",
        f"--dim=batch_size={batch}",
        f"--dim=sequence_length={tokens}",
    ]
    jobs = {
        "plain onnxruntime run": (["-c", PLAIN_RUN, str(batch), str(tokens)], 0),
        "parity model.onnxtxt": ([*parity, "model.onnxtxt"], 0),
        "parity model.onnx": ([*parity, "model.onnx"], 0),
        "parity model.onnxtxt edited.onnxtxt": ([*parity, "model.onnxtxt", "edited.onnxtxt"], 1),
    }
    # In turns, so that a busy moment weighs on every job alike.
    rounds = [[measure(*job) for job in jobs.values()] for _ in range(repeats)]
    medians = [[*map(statistics.median, zip(*runs, strict=True))] for runs in zip(*rounds, strict=True)]
    print(f"{batch} x {tokens} tokens, median of {repeats}")
    for name, (seconds, memory) in zip(jobs, medians, strict=True):
        times, more = seconds / medians[0][0], memory / medians[0][1]
        print(f"  {name:37} {seconds:6.2f} s {times:5.1f}x {memory:7.0f} MiB {more:5.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # A child's peak starts at its parent's, so this process must never hold the model.
        child = multiprocessing.Process(target=prepare)
        child.start()
        child.join()
        if child.exitcode:
            sys.exit("the model could not be prepared")
        for batch, tokens in ((2, 5), (8, 128)):
            report(batch, tokens, repeats)


if __name__ == "__main__":
    main()
