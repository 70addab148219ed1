"""`exclude` holds however a file is reached, and never in silence."""

import os
from pathlib import Path

import pytest
from support.command import nanlint, write_graph

from nanlint_server import check
from nanlint_server.lint.folders import find_graphs

FAULT = ("zero = Constant<value_float = 0.0>()", "bad = Log(zero)", "y = Add(x, bad)")
BAD = "vendor/deep/bad.onnxtxt"


@pytest.fixture(autouse=True)
def project(folder, monkeypatch):
    Path("project/vendor/deep").mkdir(parents=True)
    monkeypatch.chdir("project")
    write_graph("good.onnxtxt", "y = Relu(x)")
    write_graph(BAD, *FAULT)
    Path("nanlint.toml").write_text('exclude = ["vendor/"]')


@pytest.mark.parametrize(
    ("patterns", "is_excluded"),
    [
        *(
            ([each], True)
            for each in ("deep", "/vendor", "./vendor", "vendor/*", "bad.*", "vendor/**/*.onnxtxt")
        ),
        *(([each], False) for each in ("/deep", "vend", "vendor/*.onnxtxt", "project", "bad.onnxtxt/")),
        (["vendor/", f"!{BAD}"], False),
        (["bad.*", f"!{BAD}", "bad.*"], True),
    ],
)
def test_patterns_start_at_the_settings_file(patterns, is_excluded, monkeypatch):
    os.remove("nanlint.toml")
    Path("pyproject.toml").write_text(f"[tool.nanlint]\nexclude = {patterns}")
    assert find_graphs(["."]).excluded == [BAD] * is_excluded
    monkeypatch.chdir("vendor/deep")
    assert find_graphs(["bad.onnxtxt"]).files == ["bad.onnxtxt"] * (not is_excluded)


def test_a_named_file_is_excluded_with_a_warning():
    ran = nanlint("check", "good.onnxtxt", BAD, "--format", "json")
    assert (ran.status, [each["file"] for each in ran.json["files"]]) == (0, ["good.onnxtxt"])
    assert ran.err == f"nanlint: warning: `exclude` in {Path.cwd()}/nanlint.toml leaves {BAD} unchecked\n"


@pytest.mark.parametrize("path", [BAD, "vendor"])
@pytest.mark.parametrize("format_name", ["text", "concise", "json", "sarif", "github", "html"])
def test_nothing_left_is_no_failure(path, format_name):
    ran = nanlint("check", path, "--range", "x=0:1", "--format", format_name)
    assert ran.status == 0
    assert f"leaves {BAD} unchecked" in ran.err
    assert "No errors" not in ran.out + ran.err


def test_a_mistyped_name_still_fails():
    assert nanlint("check", "vendor/none.onnx").status == 2


def test_standard_input_is_checked():
    assert nanlint("check", "-", "--stdin-filename", BAD, stdin=Path(BAD).read_bytes()).status == 1


def test_python_leaves_it_out():
    assert [each["file"] for each in check(".")["files"]] == ["good.onnxtxt"]


def test_settings_of_its_own_count_only_from_inside(monkeypatch):
    Path("vendor/nanlint.toml").write_text('target = "ncnn"')
    assert find_graphs([BAD]).excluded == find_graphs(["."]).excluded == [BAD]
    monkeypatch.chdir("vendor")
    assert find_graphs(["."]).files == ["deep/bad.onnxtxt"]


@pytest.mark.parametrize("rest", ["1", "''", "'!'", "'!a\\'", "'../up'"])
def test_a_list_with_a_mistake_excludes_nothing(rest):
    Path("nanlint.toml").write_text(f"exclude = ['vendor', {rest}]")
    ran = nanlint("check")
    assert ran.status == 1
    assert ran.err.count("nanlint.toml: in `exclude`: ") == 1


def test_the_report_counts_them():
    assert "No errors or warnings in 1 file (1 node); 1 file excluded." in nanlint("check").out
    assert nanlint("check", "--format", "json").json["excluded"] == check(".")["excluded"] == 1
    with pytest.warns(UserWarning, match=f"leaves {BAD} unchecked"):
        assert check(BAD, ranges={"x": (0, 1)}) == {"findings": [], "files": [], "excluded": 1}
