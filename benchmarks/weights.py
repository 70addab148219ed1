"""Times `nanlint check` on a model with large external weights, beside a plain read of the same file.

    python benchmarks/weights.py [--gigabytes 2.5] [--dtype float|float16|bfloat16] [--embedded]

The last weight holds one NaN, and the run fails unless that is found. The file is in the page cache for
both sides, which is the harder comparison: from a slow disk, both wait for the same reads.
Times are CPU seconds, so that other work on the machine matters less. Half weights are read twice: by the
scan, and by the proof that no op overflows.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

SIDE = 4096
ROUNDS = 3
READ = """
import sys
buffer = bytearray(2**20)
with open(sys.argv[1], "rb", buffering=0) as file:
    while file.readinto(buffer):
        pass
"""
# NumPy reports its buffers to tracemalloc. Mapped pages are the file's, and are not heap.
TRACED = """
import sys, tracemalloc
tracemalloc.start()
from nanlint_server.cli import main
main(sys.argv[1:])
print(tracemalloc.get_traced_memory()[1], file=sys.stderr)
"""


def write_model(folder: Path, size: float, dtype: int) -> str:
    """A chain of matrix products. Gives the name of the weight with the NaN."""
    values = (
        np.random.default_rng(0).normal(0, 0.02, (SIDE, SIDE)).astype(helper.tensor_dtype_to_np_dtype(dtype))
    )
    layers = int(-(-size // values.nbytes))
    weights = []
    with (folder / "weights.data").open("wb") as file:
        for layer in range(layers):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=dtype, dims=values.shape)
            weight.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (
                ("location", "weights.data"),
                ("offset", file.tell()),
                ("length", values.nbytes),
            ):
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            values[-1, -1] = np.nan if layer == layers - 1 else layer
            file.write(values.tobytes())
    nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(layers)]
    first, last = (helper.make_tensor_value_info(f"h{i}", dtype, ["batch", SIDE]) for i in (0, layers))
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "model.onnx")
    return weights[-1].name


def run(*arguments: str | Path) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = os.times()
    ended = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)
    end = os.times()
    return end.children_user + end.children_system - start.children_user - start.children_system, ended


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gigabytes", type=float, default=2.5)
    parser.add_argument("--dtype", choices=("float", "float16", "bfloat16"), default="float")
    parser.add_argument("--embedded", action="store_true", help="inside the .onnx, which holds under 2.1 GB")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        planted = write_model(folder, args.gigabytes * 1e9, getattr(onnx.TensorProto, args.dtype.upper()))
        data, check = folder / "weights.data", ("check", folder / "model.onnx", "--format", "json")
        if args.embedded:
            data = folder / "model.onnx"
            onnx.save(onnx.load(data), data)
        _, traced = run("-c", TRACED, *check)
        if [found["value"] for found in json.loads(traced.stdout)["findings"]] != [planted]:
            sys.exit(f"the NaN in {planted} was not the one finding:\n{traced.stdout}")
        rounds = [(run("-c", READ, data)[0], run("-m", "nanlint_server", *check)[0]) for _ in range(ROUNDS)]
        read, lint = map(statistics.median, zip(*rounds, strict=True))
        print("| Weights | Plain read | `nanlint check` | Ratio | Peak heap |\n|---|---|---|---|---|")
        print(
            f"| {data.stat().st_size / 1e9:.2f} GB of {args.dtype} | {read:.2f} s | {lint:.2f} s "
            f"| {lint / read:.1f} x | {int(traced.stderr.split()[-1]) / 1e6:.0f} MB |"
        )


if __name__ == "__main__":
    main()
