"""Exit statuses, flags, standard input and settings, as a script would meet them."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.command import finish, nanlint, start, write_binary, write_graph

from nanlint_server.rules.registry import RULES

BROKEN, WARNED, CLEAN = "attention_mask.onnxtxt", "channel_gate.onnxtxt", "classifier.onnxtxt"
EXPAND = "broadcast-needs-expand"


@pytest.mark.parametrize("form", ["text", "concise", "json", "sarif", "github"])
@pytest.mark.parametrize(
    ("args", "status"),
    [
        ([CLEAN, "--fail-on", "warning"], 0),
        ([WARNED], 0),
        ([WARNED, "--fail-on", "warning"], 1),
        ([WARNED, "--fail-on", "warning", "--ignore", EXPAND], 0),
        ([BROKEN], 1),
        ([BROKEN, "--select", f"{EXPAND},unused-value"], 0),
        ([CLEAN, "--fail-on", "error", "frozen_norm.rlx"], 1),
        ([BROKEN, "absent.rlx"], 2),
    ],
)
def test_status(args, status, form):
    assert nanlint("check", *args, "--format", form).status == status


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["chekc"], "did you mean `check`?"),
        ([CLEAN], f"run `nanlint check {CLEAN}`"),
        (["check", "--formt", "json"], "did you mean `--format`?"),
        (["check", "--format", "jsno"], "did you mean `json`?"),
        (["check", "--select", "unused-values"], "did you mean `unused-value`?"),
        (["check", "--precision", "f8"], "f16"),
        (["check", "--range", "x"], "NAME=LO:HI"),
        (["check", "--range", "x=1:0"], "reversed"),
        (["check", "--range", "x=a:1"], "not a number"),
        (["check", "--jobs", "0"], "above 0"),
        (["check", "--watch", "-"], "not stdin"),
        (["check", "--fix", "-", CLEAN], "only path"),
        (["check", "--diff", "--format", "json"], "prints a patch"),
        (["check", "--stdin-filename", "a.rlx"], "needs `-`"),
        (["check", ""], "empty"),
        (["check", "absent\x1b[2J\n.rlx"], r"absent\x1b[2J\n.rlx"),
        (["explain", "non-finite"], "unknown rule"),
        (["explain", "syntax", "more"], "unexpected argument `more`"),
    ],
)
def test_a_mistake_gets_one_line(args, words):
    ran = nanlint(*args)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert words in ran.err


def test_an_unreadable_file_does_not_stop_the_others():
    Path("cut.onnx").write_bytes(Path(write_binary(CLEAN)).read_bytes()[:100])
    os.symlink("nowhere", "link.rlx")
    ran = nanlint("check", "cut.onnx", "link.rlx", BROKEN, "--format", "json")
    assert ran.status == 2
    assert [failure["file"] for failure in ran.json["failures"]] == ["cut.onnx", "link.rlx"]
    assert "always-non-finite" in ran.rules
    assert len(ran.err.splitlines()) == 2


def test_a_fault_of_our_own_costs_one_file(monkeypatch):
    from nanlint_server.cli import check_file

    real = check_file.read_source
    monkeypatch.setattr(check_file, "read_source", lambda path, **_: 1 / 0 if path == CLEAN else real(path))
    ran = nanlint("check", CLEAN, WARNED, NANLINT_DEBUG="")
    assert ran.status == 2
    assert f"{CLEAN}: internal error, ZeroDivisionError" in ran.err
    assert EXPAND in ran.out
    assert "1 file that could not be checked" in ran.out


def test_a_broken_file_gives_findings():
    ran = nanlint("check", write_graph("g.onnxtxt", "y = Relu(x"), "--format", "json")
    assert (ran.status, ran.rules, ran.err) == (1, ["syntax"], "")


def test_bad_weights_mean_that_the_job_was_not_done():
    model = onnx.parser.parse_model(Path(CLEAN).read_text())
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.ones((3, 4), "f4"), "w1"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    assert nanlint("check", "m.onnx").status == 0
    os.truncate("m.data", 8)
    ran = nanlint("check", "m.onnx")
    assert ran.status == 2
    assert "shorter than declared" in ran.out
    os.remove("m.data")
    ran = nanlint("check", "m.onnx")
    assert ran.status == 0
    assert "1 weight with no data file" in ran.out


@pytest.mark.parametrize("name", [BROKEN, "frozen_norm.rlx", "attention_mask.onnx"])
def test_stdin_gives_the_findings_of_the_file(name):
    write_binary(BROKEN)
    data = Path(name).read_bytes()
    from_file = nanlint("check", name, "--format", "json")
    assert from_file.status == 1
    assert nanlint("check", "-", "--format", "json", stdin=data).out == from_file.out.replace(name, "-")
    os.remove(name)
    assert nanlint("check", "-", "--stdin-filename", name, "--format", "json", stdin=data) == from_file


def test_a_name_may_start_with_a_dash():
    os.rename(BROKEN, "--fix.onnxtxt")
    assert nanlint("check", "--", "--fix.onnxtxt").status == 1


def test_each_file_gets_its_own_settings():
    os.mkdir("quiet")
    Path("quiet/nanlint.toml").write_text(f'ignore = ["{EXPAND}"]')
    Path("nanlint.toml").write_text(f'[severity]\n{EXPAND} = "error"')
    Path("quiet", WARNED).write_bytes(Path(WARNED).read_bytes())
    findings = nanlint("check", "quiet", WARNED, "--format", "json").json["findings"]
    assert [(finding["file"], finding["severity"]) for finding in findings] == [(WARNED, "error")]
    assert nanlint("check", "quiet", "--select", EXPAND, "--format", "json").rules == [EXPAND]


def test_a_bad_setting_is_said_once_and_linting_goes_on():
    Path("nanlint.toml").write_text('precison = "f16"')
    ran = nanlint("check", BROKEN, WARNED)
    assert ran.err.endswith("nanlint.toml: unknown setting `precison`; did you mean `precision`?\n")
    assert (ran.status, ran.out, ran.err.count("\n")) == (1, nanlint("check", BROKEN, WARNED).out, 1)


def test_a_range_for_no_input():
    assert nanlint("check", WARNED, CLEAN, "--range", "features=0:1", "--fail-on", "error").err == ""
    ran = nanlint("check", WARNED, CLEAN, "--range", "feature=0:1")
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert "did you mean `features`?" in ran.err
    Path("nanlint.toml").write_text("ranges.feature = [0, 1]")
    ran = nanlint("check", WARNED)
    assert ran.status == 0
    assert "did you mean `features`?" in ran.err


def test_a_flag_beats_a_comment_which_beats_a_file():
    Path("nanlint.toml").write_text("ranges.x = [-2, -1]")
    assert nanlint("check", write_graph("g.onnxtxt", "y = Sqrt(x)")).status == 1
    assert nanlint("check", write_graph("g.onnxtxt", "# nanlint: range x 1 2", "y = Sqrt(x)")).status == 0
    assert nanlint("check", "g.onnxtxt", "--range", "x=-2:-1").status == 1


def test_precision():
    write_graph("g.onnxtxt", "big = Constant <value = float {1e9}> ()", "y = Add(x, big)")
    assert nanlint("check", "g.onnxtxt", "--format", "json").rules == []
    assert (
        "precision-overflow" in nanlint("check", "g.onnxtxt", "--format", "json", "--precision", "f16").rules
    )


def test_explain():
    listing = nanlint("explain").out
    for name, rule in RULES.items():
        assert f"\n{name} " in f"\n{listing}"
        assert rule.doc.strip() in nanlint("explain", name).out


def test_text_is_checked_without_the_slow_imports():
    ran = finish(start("check", BROKEN, "frozen_norm.rlx", env={"PYTHONPROFILEIMPORTTIME": "1"}))
    imported = {line.rpartition("|")[2].strip() for line in ran.err.splitlines()}
    assert ran.status == 1
    assert "numpy" in imported
    assert not imported & {"onnx", "onnxruntime", "ml_dtypes", "pygls", "pathspec", "multiprocessing"}
