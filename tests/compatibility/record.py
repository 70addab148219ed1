"""Writes `offered.json`, and the files in `stored/written`, with a released nanlint.

    PYTHONPATH=RELEASE:tests python tests/compatibility/record.py

RELEASE is a folder that holds commit 8160b5d. The lists come from that commit's own tables.
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import onnx
from nanlint_server.cli.frame import COMMANDS
from nanlint_server.parity.tolerances import PRESETS
from support import offered
from support.command import nanlint

import nanlint_server
from nanlint_server.engines.options import PARITY_OPTIONS, PROBE_OPTIONS
from nanlint_server.engines.registry import ENGINES
from nanlint_server.lsp.commands import COMMANDS as SERVER_COMMANDS
from nanlint_server.lsp.preferences import _DEFAULTS
from nanlint_server.rules.registry import RULES
from nanlint_server.settings.comments import DIRECTIVES
from nanlint_server.settings.model import KEYS
from nanlint_server.transforms import TRANSFORMS

HERE = Path(__file__).resolve().parent
STORED = HERE / "stored"
VALUES = {
    "transform": "fold", "engine": "numpy", "against": "numpy", "tolerance": "loose", "cos_min": 0.9,
    "max_abs": 1, "max_rel": 1, "inputs": "written/witness.npz", "ranges": {"x": [0, 1]}, "dims": {"n": 2},
    "seed": 1, "precision": "f16", "budget": 1, "witness": "new.npz", "other": "faulty.onnxtxt",
    "select": list(RULES), "ignore": ["unused-value"], "severity": {"broadcast-outer": "error"},
}  # fmt: skip


def write_files():
    shutil.rmtree("written", ignore_errors=True)
    Path("written").mkdir()
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[n,40] "x:0") => (float[n,40] y) '
        '<float b = {0.1}> { ["/fc/MatMul"] p = MatMul("x:0", w) y = Add(p, b) }'
    )
    weight = np.arange(1600, dtype=np.float32).reshape(40, 40) / 7
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/linear.onnx")
        assert nanlint("convert", f"{folder}/linear.onnx", "written/linear.onnxtxt").status == 0
    assert nanlint("convert", "written/linear.onnxtxt", "written/linear.onnx").status == 0
    assert nanlint("probe", "hidden.onnxtxt", "--witness", "written/witness.npz").status == 1


def command_lines():
    yield from (f"explain {rule}" for rule in RULES)
    yield f"check gate.onnxtxt --select {','.join(RULES)}"
    yield from (f"check faulty.onnxtxt --format {name}" for name in ("json", "sarif"))
    yield "check gate.onnxtxt --fail-on warning"
    yield "check gate.onnxtxt --format json"
    yield "check written/linear.onnx --format json"
    yield "check absent.onnx --format json"
    yield "probe hidden.onnxtxt --format json"
    yield "parity gate.onnxtxt --format json"
    yield "parity gate.onnxtxt --against modulo --format json"
    yield from (f"parity gate.onnxtxt --transform {name}" for name in TRANSFORMS)
    yield from (f"parity gate.onnxtxt gate.onnxtxt --engine {name}" for name in ENGINES)
    yield from (f"parity gate.onnxtxt --tolerance {name}" for name in PRESETS)


def calls():
    def given(names):
        return ", ".join(f"{name}={VALUES[name]!r}" for name in names)

    yield f"check('faulty.onnxtxt', {given(['select', 'ignore', 'ranges', 'precision'])})"
    yield "check(text=open('gate.onnxtxt').read())"
    yield f"parity('hidden.onnxtxt', {given(PARITY_OPTIONS)})"
    yield f"probe('hidden.onnxtxt', {given(PROBE_OPTIONS)})"
    yield "compare([1.0, 2.0], [1.0, 3.0], 'loose', cos_min=0.999, max_abs=0.1, max_rel=0.1)"
    yield "assert_parity([1.0, 2.0], [1.0, 2.0], label='same')"


def brief(lines):
    """Without the paths that a longer line implies."""
    lines = sorted(set(lines))
    return [
        a
        for a in lines
        if a and not any(b.startswith((f"{a} is", f"{a} =", f"{a}.", f"{a}[")) for b in lines)
    ]


with contextlib.chdir(STORED):
    write_files()
assert all(key in (STORED / "own_file/nanlint.toml").read_text() for key in KEYS)
assert all(f"nanlint: {word} " in (STORED / "comments/g.onnxtxt").read_text() for word in DIRECTIVES)

with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    options = {key: VALUES[key] for key in KEYS} | _DEFAULTS | {"fixOnSave": True}
    commands = {name: {key: VALUES[key] for key in keys} for name, keys in SERVER_COMMANDS.items()}
    answers = offered.server(options, commands)
    record = {
        "flags": {command: brief(offered.flags(command)) for command in ("", *COMMANDS)},
        "parameters": {name: brief(offered.parameters(name)) for name in nanlint_server.__all__},
        "command_run": {words: brief(offered.command_run(words)) for words in command_lines()},
        "function_call": {call: brief(offered.function_call(call)) for call in calls()},
        "findings": {path.as_posix(): offered.findings(path) for path in sorted(Path().glob("*/g.*"))},
        "server": {
            "options": options,
            "commands": commands,
            "answers": {method: brief(offered.outline(answer)) for method, answer in answers.items()},
        },
    }
(HERE / "offered.json").write_text(json.dumps(record, indent=1) + "\n")
