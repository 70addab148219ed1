"""Holds the `ncnn` target against the real ncnn, on random broadcasts of rank 1 to 6.

Each graph is converted by pnnx, run in ncnn and compared with onnxruntime. One that gets a warning is fixed
and run again. It needs `pip install --no-deps ncnn pnnx`. The status is 1 if the two disagree.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.metadata import version
from importlib.util import find_spec
from math import prod
from pathlib import Path

import numpy as np
import onnx

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.broadcasts import random_shapes, typed
from support.linting import complete, lint
from support.running import by_onnxruntime

from nanlint_server.formats.onnx_text.syntax import ONNX_TEXT
from nanlint_server.lint.fixing import fix_text
from nanlint_server.settings.model import Settings

OPS = ("Add", "Sub", "Mul", "Div", "Max", "Min")
ON_NCNN = {"target": ("ncnn",), "select": frozenset({"broadcast-needs-expand", "broadcast-rank"})}
# In a process of its own, since ncnn may crash on what it does not take.
RUN = """
import ncnn, numpy as np, sys
*batch_axes, last = map(int, sys.argv[1:])
net = ncnn.Net()
net.opt.use_fp16_storage = net.opt.use_bf16_storage = False
assert net.load_param("m.ncnn.param") == 0 and net.load_model("m.ncnn.bin") == 0
extractor = net.create_extractor()
for index, (array, axis) in enumerate(zip(list(np.load("in.npz").values()), batch_axes)):
    extractor.input(f"in{index}", ncnn.Mat(array, batch_index=axis).clone())
status, result = extractor.extract("out0")
assert status == 0
np.save("out.npy", result.numpy(batch_index=last))
"""


def stored(name: str, values: np.ndarray) -> str:
    dtype = "float" if values.dtype.kind == "f" else "int64"
    return f"{typed(values.shape, dtype)} {name} = {{{', '.join(map(str, values.ravel()))}}}"


def random_graph(chooser: random.Random, rank: int, batch: int) -> tuple[str, dict[str, np.ndarray]]:
    """The operands come in flat and the result goes out flat, so that only the op has the rank.

    With a batch, the operand of the full rank comes from a convolution. The other may vary along the batch.
    """
    shapes = sorted(random_shapes(chooser, rank), key=len, reverse=True)
    has_batch = batch > 0
    if has_batch:
        firsts = batch, chooser.choice((1, 2))
        shapes = [
            (n, *shape[1:]) if len(shape) == rank else shape for n, shape in zip(firsts, shapes, strict=True)
        ]
        if shapes[0] == shapes[1]:
            return random_graph(chooser, rank, batch)
    a, b = shapes
    values, size = np.random.default_rng(chooser.getrandbits(32)), prod(np.broadcast_shapes(a, b))
    rows = np.broadcast_shapes(a, b)[0]
    flat = (rows, size // rows) if has_batch else (size,)
    feeds = {"x": values.uniform(1, 2, (batch, 1, prod(a[1:])) if has_batch else prod(a)).astype("f")}
    constants = [stored("first", np.array(a)), stored("flat", np.array(flat))]
    lines = ["c = Conv(x, w)", "a = Reshape(c, first)"] if has_batch else ["a = Reshape(x, first)"]
    constants += [stored("w", np.full((1, 1, 1), 1.5))] * has_batch
    if b and chooser.random() < 0.5:
        feeds["v"] = values.uniform(1, 2, prod(b)).astype("f")
        constants.append(stored("second", np.array(b)))
        lines.append("b = Reshape(v, second)")
    else:
        constants.append(stored("b", np.asarray(values.uniform(1, 2, b)).round(3)))
    lines += [f"z = {chooser.choice(OPS)}({chooser.choice(('a, b', 'b, a'))})", "y = Reshape(z, flat)"]
    inputs = ", ".join(f"{typed(array.shape)} {name}" for name, array in feeds.items())
    body = "\n  ".join(lines)
    return complete(
        f"g ({inputs}) => ({typed(flat)} y)\n<{', '.join(constants)}>\n{{\n  {body}\n}}", 17
    ), feeds


def runs_rightly(text: str, feeds: dict[str, np.ndarray], wanted: np.ndarray) -> bool:
    converter = Path(find_spec("pnnx").origin).with_name("pnnx")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(onnx.parser.parse_model(text), folder / "m.onnx")
        np.savez(folder / "in.npz", **feeds)
        if subprocess.run([converter, "m.onnx", "fp16=0"], cwd=folder, capture_output=True).returncode:
            return False
        batch_axes = re.findall(r"batch_index=(\d+)", (folder / "m_ncnn.py").read_text())
        if subprocess.run(
            [sys.executable, "-c", RUN, *batch_axes], cwd=folder, capture_output=True
        ).returncode:
            return False
        found = np.load(folder / "out.npy")
    return found.size == wanted.size and np.allclose(found.ravel(), wanted.ravel(), atol=1e-5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=40, help="graphs for each row (default: 40)")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    chooser, disagreements = random.Random(args.seed), 0
    columns = (
        "silent, right",
        "silent, WRONG",
        "warned, wrong",
        "warned, RIGHT",
        "still warned",
        "right once fixed",
    )
    print(
        f"ncnn {version('ncnn')}, pnnx {version('pnnx')}\n{'':22}"
        + "".join(f"{each:>17}" for each in columns)
    )
    for batch, rank in ((size, rank) for size in range(3) for rank in range(1 + bool(size), 7)):
        counts = Counter()
        for _ in range(args.count):
            text, feeds = random_graph(chooser, rank, batch)
            (wanted,) = by_onnxruntime(text, feeds)
            is_warned, is_right = bool(lint(text, **ON_NCNN).findings), runs_rightly(text, feeds, wanted)
            counts[columns[2 + is_right if is_warned else not is_right]] += 1
            fixed = fix_text(text, ONNX_TEXT, Settings(**ON_NCNN), unsafe=False).text
            is_mended = fixed != text and runs_rightly(fixed, feeds, wanted)
            counts[columns[-1]] += is_mended
            is_left = bool(lint(fixed, **ON_NCNN).findings)
            counts["still warned"] += is_left
            if is_warned == is_right or (is_warned and is_mended == is_left):
                disagreements += 1
                print(f"warned: {is_warned}, right: {is_right}, mended: {is_mended}\n{text}", file=sys.stderr)
        label = f"rank {rank}" + f", batch of {batch}" * bool(batch)
        print(f"{label:22}" + "".join(f"{counts[each]:>17}" for each in columns), flush=True)
    return int(bool(disagreements))


if __name__ == "__main__":
    sys.exit(main())
