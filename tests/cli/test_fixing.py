"""`--fix` and `--diff`: what they write, and that a failure loses nothing."""

import os
import resource
import subprocess
from pathlib import Path

import onnx
import pytest
from support.command import finish, nanlint, start, write_graph

BROKEN, WARNED = Path("attention_mask.onnxtxt"), Path("channel_gate.onnxtxt")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_unsafe_fixes_are_applied_only_when_asked():
    ran = nanlint("check", BROKEN, "--fix", "--format", "json")
    assert ran.status == 1
    assert "broadcast-needs-expand" not in ran.rules
    assert "Expand" in BROKEN.read_text()
    assert ran.json == nanlint("check", BROKEN, "--format", "json").json
    before = contents()
    assert nanlint("check", BROKEN, "--unsafe-fixes").status == 1
    assert contents() == before
    assert nanlint("check", BROKEN, "--fix", "--unsafe-fixes", "--fail-on", "warning").status == 0
    onnx.checker.check_model(onnx.parser.parse_model(BROKEN.read_text()), full_check=True)


def test_a_file_with_nothing_to_fix_is_not_written():
    nanlint("check", WARNED, "--fix")
    before = WARNED.stat()
    assert "Nothing to fix" in nanlint("check", WARNED, "--fix").out
    assert (WARNED.stat().st_ino, WARNED.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_encoding_line_ends_and_mode_are_kept(encoding, end):
    def saved():
        return ("# café\n" + WARNED.read_text()).replace("\n", end).encode(encoding)

    copy, old = Path("copy.onnxtxt"), saved()
    copy.write_bytes(old)
    copy.chmod(0o640)
    assert "Fixed 2 findings in 2 files" in nanlint("check", copy, WARNED, "--fix").out
    assert copy.read_bytes() == saved() != old
    assert copy.stat().st_mode & 0o777 == 0o640
    assert nanlint("check", "-", "--fix", stdin=old).data == saved()


def test_stdin_with_nothing_to_fix_comes_back_whole():
    data = Path("frozen_norm.rlx").read_bytes()
    ran = nanlint("check", "-", "--fix", stdin=data)
    assert (ran.status, ran.data) == (1, data)
    assert "non-finite-fold" in ran.err


def test_the_diff_is_what_fix_writes():
    before = contents()
    ran = nanlint("check", "--diff", "--unsafe-fixes", "--fix")
    assert contents() == before
    assert ran.status == 1
    assert "Would fix" in ran.err
    subprocess.run(["patch", "-sp0"], input=ran.data, check=True)
    patched = contents()
    for path, data in before.items():
        path.write_bytes(data)
    nanlint("check", "--fix", "--unsafe-fixes")
    assert contents() == patched != before


def test_a_read_only_file_is_left_and_the_others_are_fixed():
    WARNED.chmod(0o444)
    data = WARNED.read_bytes()
    ran = nanlint("check", WARNED, BROKEN, "--fix")
    assert (ran.status, ran.err) == (2, f"nanlint: error: cannot write {WARNED}: it is read-only\n")
    assert WARNED.read_bytes() == data
    assert f"--> {WARNED}" in ran.out
    assert "Fixed 1 finding in 1 file" in ran.out


def test_a_full_disk_loses_nothing():
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = contents()
    ran = finish(start("check", WARNED, "--fix", preexec_fn=no_room, env={"PYTHONDONTWRITEBYTECODE": "1"}))
    assert (ran.status, ran.err) == (2, f"nanlint: error: cannot write {WARNED}: File too large\n")
    assert "Fixed" not in ran.out
    assert contents() == before


def test_ctrl_c_while_writing_loses_nothing(monkeypatch):
    def interrupted(descriptor):
        raise KeyboardInterrupt

    before = contents()
    monkeypatch.setattr(os, "fsync", interrupted)
    assert nanlint("check", WARNED, "--fix").status == 130
    assert contents() == before


def test_after_unsafe_fixes_the_report_says_what_is_not_proven():
    statements = ("k = Constant <value = float {0}> ()", "q = Div(x, k)", "y = Log(q)")
    ran = nanlint("check", write_graph("g.onnxtxt", *statements), "--fix", "--unsafe-fixes")
    assert ran.status == 0
    assert "1 fix changed results" in ran.out
    assert "2 risky ops and 1 output stay finite; `nanlint probe`" in ran.out
    ran = nanlint(
        "check", write_graph("g.onnxtxt", *statements), "--fix", "--unsafe-fixes", "--format", "json"
    )
    assert ran.json["fixes"] == {"applied": 1, "changed_results": 1, "unproven_ops": 2, "unproven_outputs": 1}


@pytest.mark.parametrize("flags", [[], ["--select", "broadcast-outer"]])
def test_a_fix_that_would_break_the_graph_is_not_applied(flags):
    """Squeezing the column would leave the output with another shape than it declares."""
    graph = write_graph(
        "g.onnxtxt", "y = Sub(a, b)", inputs="float[3,1] a, float[3] b", output="float[3,3] y"
    )
    nanlint("check", graph, "--fix", "--unsafe-fixes", *flags)
    onnx.checker.check_model(onnx.parser.parse_model(Path(graph).read_text()), full_check=True)


def test_expanding_many_operands_takes_as_many_nodes():
    count = 40
    inputs = ", ".join(f"float[{'n,1' if index % 2 else '1,m'}] x{index}" for index in range(count))
    total = f"y = Sum({', '.join(f'x{index}' for index in range(count))})"
    graph = write_graph("g.onnxtxt", total, inputs=inputs, output="float[n,m] y")
    nanlint("check", graph, "--fix")
    model = onnx.parser.parse_model(Path(graph).read_text())
    onnx.checker.check_model(model, full_check=True)
    assert count / 2 < len(model.graph.node) <= 3 * count
    assert nanlint("check", graph, "--fail-on", "warning").status == 0


def test_a_fault_without_a_fix_is_not_called_unproven():
    graph = write_graph("g.onnxtxt", "w = Constant <value = float {nan}> ()", "y = Mul(x, w)")
    ran = nanlint("check", graph, "--fix", "--unsafe-fixes")
    assert ran.status == 1
    assert "No finding has a fix." in ran.out and "Not proven" not in ran.out
