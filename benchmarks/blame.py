"""Plants bugs in real pairs, and counts how often `parity` blames the right op.

The folder holds what `real_models.py` builds. onnxruntime says whether a bug moves the output.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.bugs import is_blamed, output_of, plant
from support.jobs import parity_files

from nanlint_server.jobs.options import JobOptions
from nanlint_server.reports.parity_json import parity_json

# A, B, the inputs, and the one of A and B that gets the bug.
PAIRS = {
    "fused": ("minilm.onnx", "minilm.fused.onnx", "minilm.short.npz", 1),
    "int8": ("minilm.onnx", "minilm.int8.onnx", "minilm.short.npz", 1),
    "exporters": ("traced.onnx", "dynamo.onnx", "torch.inputs.npz", 1),
    "dump": ("dynamo.onnx", "torch.dump.npz", "torch.inputs.npz", 0),
}
MOVED = 1e-4


def outcomes(folder, pair, seeds, planted):
    *names, inputs, side = PAIRS[pair]
    files, feeds = [folder / name for name in names], dict(np.load(folder / inputs))
    model = onnx.load(files[side])
    healthy, files[side] = output_of(model, feeds), planted
    for seed in seeds:
        bug = plant(model, seed)
        output = output_of(bug.model, feeds)
        if output is None or abs(output - healthy).max() <= MOVED:
            yield "does not run" if output is None else "moves nothing"
            continue
        onnx.save(bug.model, planted)
        (found,) = parity_json(parity_files(*files, JobOptions(inputs=folder / inputs)))["comparisons"]
        is_right = is_blamed(bug, found, is_first=side == 0)
        if not is_right:
            verdict = "passed" if found["passed"] else f"blamed {found['culprit']}"
            print(f"  seed {seed}, {bug.kind}, {bug.what}: {verdict}", flush=True)
        yield "right" if is_right else "wrong"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--bugs", type=int, default=30, help="for each pair")
    parser.add_argument("--seed", type=int, default=0, help="of the first bug")
    parser.add_argument("--pairs", nargs="+", choices=PAIRS, default=list(PAIRS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for pair in args.pairs:
            seeds = range(args.seed, args.seed + args.bugs)
            counts = Counter(outcomes(args.folder, pair, seeds, Path(scratch, "planted.onnx")))
            print(f"{pair}: {dict(counts)}", flush=True)


if __name__ == "__main__":
    main()
