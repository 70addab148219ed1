"""`check --baseline`: what is accepted stays hidden, and nothing else does."""

import json
import re
from pathlib import Path
from unittest import mock

import onnx
import pytest
from support.command import nanlint, write_graph
from support.exported import export

from nanlint_server import check, limits
from nanlint_server.errors import NanlintError
from nanlint_server.lint import baseline

FILE = "accepted.json"
WEIGHTS = "float zero = {0}, float two = {2}, float[4] std = {1,1,0,1}, float[4] var = {0,1,1,1}"
OLD = ("a = x / self.std", "div = Div(START, std)")
NEW = ("b = x / self.var", "div = Div(START, var)")
NEGATED, DOUBLED, ROUNDED = (
    ("x = -x", "neg = Neg(START)"),
    ("x = 2 * x", "mul = Mul(START, two)"),
    ("x = x.abs()", "abs = Abs(START)"),
)


def exported(*steps, traces=True, name="m.onnx"):
    """One step after another, with the names that PyTorch gives: its op, and a count of the ops so far."""
    numbered, value = [], "x"
    for count, (code, statement) in enumerate(steps):
        stem, call = statement.split(" = ")
        numbered.append((code, f"{stem}_{count} = {call.replace('START', value)}"))
        value = f"{stem}_{count}"
    model = onnx.load(export(name, [*numbered, ("return x", f"y = Identity({value})")], constants=WEIGHTS))
    for node in model.graph.node if not traces else ():
        del node.metadata_props[:]
    onnx.save(model, name)
    return name


def accept(*args):
    ran = nanlint("check", *args, "--baseline", FILE, "--update-baseline")
    assert ran.status == 0, ran
    return ran


def against(*args):
    """The values of the findings that are shown, and of those that are gone."""
    ran = nanlint("check", *args, "--baseline", FILE, "--format", "json")
    shown = ran.json["findings"]
    assert ran.status == any(each["severity"] == "error" for each in shown)
    return [each["value"] for each in shown], [each["value"] for each in ran.json["baseline"]["gone"]]


def test_adopting_and_checking_say_what_is_hidden():
    assert f"Wrote the baseline {FILE}, which accepts 1 finding (1 new)." in accept(exported(OLD)).out
    ran = nanlint("check", "m.onnx", "--baseline", FILE)
    assert ran.status == 0
    assert ran.out.startswith(
        f"No new errors or warnings in 1 file (2 nodes).\nThe baseline {FILE} hides 1 finding.\n"
    )
    assert str(Path.cwd()) not in Path(FILE).read_text()
    assert "Hidden" in nanlint("check", "m.onnx", "--baseline", FILE, "--format", "html").out


@pytest.mark.parametrize("traces", [True, False])
@pytest.mark.parametrize(
    ("steps", "new", "gone"),
    [
        ([DOUBLED, NEGATED, OLD, ROUNDED], [], []),
        ([ROUNDED, DOUBLED, OLD, NEGATED, DOUBLED], [], []),
        ([NEGATED, NEW, OLD, ROUNDED], ["div_1"], []),
        ([NEGATED, OLD, NEW, ROUNDED], ["div_2"], []),
        ([NEGATED, OLD, ROUNDED, DOUBLED, OLD], ["div_4"], []),
        ([NEGATED, NEW, ROUNDED], ["div_1"], ["div_1"]),
        ([NEGATED, ROUNDED], [], ["div_1"]),
    ],
    ids=["counted anew", "other neighbours", "new before", "new after", "a twin", "replaced", "mended"],
)
def test_a_new_export(traces, steps, new, gone):
    accept(exported(NEGATED, OLD, ROUNDED, traces=traces))
    assert against(exported(*steps, traces=traces)) == (new, gone)


def test_a_python_line_that_was_reformatted():
    accept(exported(NEGATED, OLD))
    assert against(exported(NEGATED, ("a = torch.div(x, self.std)", OLD[1]))) == ([], [])


def test_the_same_line_in_another_layer_is_new():
    steps = [("return x / 0", "y = Div(x, zero)")]
    accept(export("m.onnx", steps, module="block.0"))
    assert against(export("m.onnx", steps, module="block.1")) == (["y"], ["y"])


def test_text_whose_lines_and_numbers_move():
    accept()
    for name in "attention_mask.onnxtxt", "channel_gate.onnxtxt":
        Path(name).write_text("# moved\n\n" + Path(name).read_text(), newline="\r\n")
    rlx = Path("frozen_norm.rlx")
    rlx.write_text(re.sub(r"%(\d+)", lambda found: f"%{int(found[1]) + 7}", rlx.read_text()))
    assert against("--fail-on", "warning") == ([], [])


def test_a_warning_that_becomes_an_error_is_new():
    accept("channel_gate.onnxtxt")
    Path("nanlint.toml").write_text("severity = { broadcast-needs-expand = 'error' }")
    assert against("channel_gate.onnxtxt") == (["gated"], [])


def test_what_is_gone_is_said_in_every_format_and_dropped_by_an_update():
    accept(exported(OLD))
    exported(NEGATED)
    row = "m.onnx: error[always-non-finite] at `div_0` in `block.0`: a = x / self.std"
    assert (
        f"1 finding is gone; `--update-baseline` drops what is gone:\n  {row}\n"
        in nanlint("check", "m.onnx", "--baseline", FILE).out
    )
    for format_name in "github", "sarif", "html":
        assert (
            "a = x / self.std" in nanlint("check", "m.onnx", "--baseline", FILE, "--format", format_name).out
        )
    accept("m.onnx")
    assert json.loads(Path(FILE).read_text()) == {"version": 1, "files": {}}


def test_files_and_rules_that_were_not_checked_keep_their_entries():
    accept(exported(OLD), exported(NEW, name="other.onnx"), "channel_gate.onnxtxt")
    before = Path(FILE).read_bytes()
    for args in ["m.onnx"], ["m.onnx", "channel_gate.onnxtxt", "--select", "unused-value"]:
        assert against(*args) == ([], [])
        accept(*args)
        assert Path(FILE).read_bytes() == before
    Path("other.onnx").unlink()
    assert against("m.onnx") == ([], ["div_0"])
    accept("m.onnx")
    assert set(json.loads(Path(FILE).read_text())["files"]) == {"m.onnx", "channel_gate.onnxtxt"}


def test_a_file_that_is_broken_or_unreadable_is_neither_accepted_nor_called_mended():
    accept(exported(OLD), "attention_mask.onnxtxt")
    before = json.loads(Path(FILE).read_text())["files"]
    Path("m.onnx").write_bytes(b"\x08\x0a\x12")
    Path("attention_mask.onnxtxt").write_text("g (float x) => (float y) { y = Neg(x")
    ran = nanlint(
        "check",
        "m.onnx",
        "attention_mask.onnxtxt",
        "--baseline",
        FILE,
        "--update-baseline",
        "--format",
        "json",
    )
    assert (ran.status, set(ran.rules), ran.json["baseline"]["gone"]) == (2, {"syntax"}, [])
    after = json.loads(Path(FILE).read_text())["files"]
    assert all(entry in after[name] for name, entries in before.items() for entry in entries)


def test_it_works_from_any_folder_and_in_workers(monkeypatch):
    Path("sub").mkdir()
    accept(exported(OLD, name="sub/m.onnx"), exported(NEW), "--jobs", "2")
    monkeypatch.chdir("sub")
    ran = nanlint("check", "m.onnx", Path("../m.onnx").absolute(), "--baseline", f"../{FILE}", "--jobs", "2")
    assert (ran.status, "gone" in ran.out) == (0, False)


def test_findings_past_the_limit_are_accepted_too(monkeypatch):
    monkeypatch.setattr(limits, "FINDINGS", 2)
    statements = [f"d{letter} = Div(x, zero)" for letter in "abcde"]
    write_graph(
        "g.onnxtxt", "zero = Constant <value = float {0}> ()", *statements, "y = Sum(da, db, dc, dd, de)"
    )
    accept("g.onnxtxt")
    assert against("g.onnxtxt") == ([], [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_as_windows_saves_it(encoding):
    accept(exported(OLD))
    Path(FILE).write_text(Path(FILE).read_text(), encoding, newline="\r\n")
    assert against("m.onnx") == ([], [])


@pytest.mark.parametrize("update", [[], ["--update-baseline"]])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"version": 2, "files": 3}', "has version 2, and this nanlint reads version 1"),
        (b'{"version": 1, "files": {"m.onnx": [', "is damaged"),
        (b'{"version": 1, "files": {"m.onnx": [{"rule": 3}]}}', "finding 1 of `m.onnx`"),
        (b'{"version": 1, "files": {"m.onnx": {}}}', "has no list"),
        (b'{"version": "1.0.0", "name": "package"}', "is no baseline"),
        (b"{\n<<<<<<< HEAD\n", "merge conflict"),
        (b"\x08\x0a\xff\xfe", "is damaged"),
        (b"[" * 100_000, "is damaged"),
    ],
    ids=range(8),
)
def test_a_damaged_or_newer_one_is_refused_by_name_and_left_alone(update, content, cause):
    Path(FILE).write_bytes(content)
    graph = Path("channel_gate.onnxtxt").read_bytes()
    ran = nanlint("check", "channel_gate.onnxtxt", "--fix", "--baseline", FILE, *update)
    assert (ran.status, ran.out) == (2, "")
    assert f"the baseline {FILE} " in ran.err
    assert cause in ran.err
    assert (Path(FILE).read_bytes(), Path("channel_gate.onnxtxt").read_bytes()) == (content, graph)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--baseline", FILE], "does not exist; `--update-baseline` writes it"),
        (["--baseline", "."], "is not a regular file"),
        (["--baseline", ""], "a path is empty"),
        (["--update-baseline"], "needs `--baseline FILE`"),
        (["--baseline", FILE, "--update-baseline", "--watch"], "--watch"),
        (["--baseline", FILE, "--update-baseline", "--diff"], "--diff"),
        (["--baseline", "no/such/folder.json", "--update-baseline"], "cannot write"),
    ],
)
def test_mistaken_flags(flags, cause):
    ran = nanlint("check", "channel_gate.onnxtxt", *flags)
    assert ran.status == 2
    assert cause in ran.err
    assert not Path(FILE).exists()


def test_from_python():
    model = onnx.load(exported(OLD))
    for given in "m.onnx", model:
        assert check(given, baseline=FILE, update_baseline=True)["baseline"]["added"] == 1
    assert check("m.onnx", baseline=Path(FILE))["baseline"] == {
        "file": FILE,
        "hidden": 1,
        "added": None,
        "gone": [],
    }
    found = check(onnx.load(exported(OLD, NEW)), baseline=FILE)["findings"]
    assert [each["value"] for each in found] == ["div_1"]
    with pytest.raises(NanlintError, match="needs `baseline`"):
        check("m.onnx", update_baseline=True)


def test_version_1_stays_as_it_is_written():
    """Stored baselines hold these digests, so a change to them is a new version."""
    accept(exported(NEGATED, ("x = x / 0", "div = Div(START, zero)"), ROUNDED, traces=False))
    named = {"rule": "always-non-finite", "severity": "error", "op": "Div", "value": "div_1"}
    entry = named | {"before": "7f081eb2e8abed73", "after": "e8ab608696788031"}
    assert json.loads(Path(FILE).read_text()) == {"version": 1, "files": {"m.onnx": [entry]}}


def test_a_new_line_is_not_accepted_for_sharing_a_constant():
    def shared(*steps):
        return export("m.onnx", [*steps, ("return x", "y = Identity(last)")], constants="float huge = {1e9}")

    flags = "--precision", "f16", "--baseline", FILE
    accept(shared(("a = x + 1e9", "last = Add(x, huge)")), *flags[:2])
    shared(("b = x * 1e9", "mul = Mul(x, huge)"), ("a = x + 1e9", "last = Add(mul, huge)"))
    ran = nanlint("check", "m.onnx", *flags, "--format", "json").json
    assert [(each["value"], each["source"]["line"]) for each in ran["findings"]] == [("huge", 3)]
    assert not ran["baseline"]["gone"]
    accept("m.onnx", *flags[:2])
    assert not nanlint("check", "m.onnx", *flags, "--format", "json").json["findings"]


def test_another_fault_behind_the_same_call_is_new():
    accept(exported(("return losses(x)", OLD[1])))
    assert against(exported(("return losses(x)", NEW[1]))) == (["div_0"], ["div_0"])


def test_a_renamed_variable_and_a_new_neighbour_together():
    accept(exported(NEGATED, OLD))
    assert against(exported(ROUNDED, ("a = hidden / self.std", OLD[1]))) == ([], [])


def test_what_is_only_ignored_is_not_gone():
    accept(exported(OLD))
    Path("nanlint.toml").write_text("per-file-ignores = { 'm.onnx' = ['always-non-finite'] }")
    assert against("m.onnx") == ([], [])


def test_it_is_read_once_for_all_the_graphs():
    names = [exported(OLD, name=f"{letter}.onnx") for letter in "abc"]
    accept(*names)
    with mock.patch.object(baseline, "read_baseline", wraps=baseline.read_baseline) as reading:
        assert nanlint("check", *names, "--baseline", FILE).status == 0
    assert reading.call_count == 1
