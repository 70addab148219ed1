"""Settings from files, tables and comments, and how they combine."""

import math

import pytest

from nanlint_server.errors import NanlintError
from nanlint_server.ir import dtypes
from nanlint_server.settings.comments import Ignore, IgnoreFile, Precision, Range, parse_directive
from nanlint_server.settings.files import for_file
from nanlint_server.settings.model import Settings, from_caller
from nanlint_server.settings.tables import from_mapping
from nanlint_server.settings.values import PRECISIONS

EXPAND = "broadcast-needs-expand"


def table(**entries):
    settings, messages = from_mapping(entries, "here")
    assert messages == []
    return settings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("range mask 0 1", Range("mask", 0, 1)),
        ("range onnx::Gather_0 -1e3 inf  # why", Range("onnx::Gather_0", -1000, math.inf)),
        (r'range "a \"b\" #c" 0 0', Range('a "b" #c', 0, 0)),
        ("precision bf16", Precision("bf16")),
        (f"ignore {EXPAND},unused-value -- fine here", Ignore({EXPAND, "unused-value"})),
        (f"ignore-file {EXPAND}", IgnoreFile({EXPAND})),
    ],
)
def test_comment(text, expected):
    found = parse_directive(text)
    assert (type(found), found) == (type(expected), expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "needs one of"),
        ("rnage x 0 1", "did you mean `range`"),
        ("range x 0", "two numbers"),
        ("range x 1 0", "reversed"),
        ("range x 0 one", "`one`, which is not a number"),
        ("range x nan 1", "not a number"),
        ("range x inf inf", "no finite number"),
        ("precision fp16", "did you mean `f16`"),
        ("ignore", "needs a rule"),
        ("ignore unused-values", "did you mean `unused-value`"),
    ],
)
def test_bad_comment(text, words):
    with pytest.raises(NanlintError, match=words):
        parse_directive(text)


def test_each_bad_entry_gives_one_message_and_the_rest_apply():
    settings, messages = from_mapping(
        {
            "ignor": [EXPAND],
            "ignore": ["unused-value", "no-such-thing", 3],
            "precision": 16,
            "ranges": {"x": [0, 1], "y": [2, 1], "z": True},
            "severity": {EXPAND: "fatal", "broadcast-outer": "error"},
        },
        "here",
    )
    assert settings == table(
        ignore=["unused-value"], ranges={"x": [0, 1]}, severity={"broadcast-outer": "error"}
    )
    assert len(messages) == 7
    assert messages[0] == "here: unknown setting `ignor`; did you mean `ignore`?"


def test_what_an_editor_leaves_unset():
    assert table(select=[], ignore=None, precision="", ranges=[], severity={}) == Settings()


def test_the_nearest_file_is_used_alone(tmp_path):
    (tmp_path / "a/b").mkdir(parents=True)
    (tmp_path / "nanlint.toml").write_text('precision = "f16"')
    (tmp_path / "a/b/pyproject.toml").write_text('[project]\ndependencies = ["nanlint"]')
    graph = tmp_path / "a/b/graph.rlx"
    assert for_file(graph) == (Settings(precision="f16"), [])
    (tmp_path / "a/pyproject.toml").write_text(f'[tool.nanlint]\nignore = ["{EXPAND}"]')
    assert for_file(graph) == (Settings(ignore={EXPAND}), [])
    (tmp_path / "a/nanlint.toml").write_text("")
    assert for_file(graph) == (Settings(), [])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_file_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "nanlint.toml").write_bytes('# café\r\nprecision = "f16"\r\n'.encode(encoding))
    assert for_file(tmp_path / "graph.rlx") == (Settings(precision="f16"), [])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_name_in_a_pyproject_keeps_its_letters(tmp_path, encoding):
    (tmp_path / "pyproject.toml").write_bytes('[tool.nanlint]\r\nkeep = "größe"\r\n'.encode(encoding))
    assert for_file(tmp_path / "graph.rlx") == (Settings(keep=("größe",)), [])


def test_broken_toml_gives_the_defaults_and_one_message(tmp_path):
    (tmp_path / "nanlint.toml").write_text('precision = "f16"\nignore = [')
    settings, (message,) = for_file(tmp_path / "graph.rlx")
    assert settings == Settings()
    assert "nanlint.toml is not valid TOML" in message


def test_selecting_a_rule_brings_it_back():
    for below in table(ignore=[EXPAND]), table(severity={EXPAND: "off"}):
        assert below.severity_of(EXPAND, "warning") is None
        assert below.merged(table(select=[EXPAND])).severity_of(EXPAND, "warning") == "warning"


def test_select_does_not_hide_a_broken_file():
    assert table(select=[EXPAND]).severity_of("syntax", "error") == "error"
    assert table(select=[EXPAND]).severity_of("unused-value", "hint") is None


def test_raising_a_rule_leaves_its_harmless_findings_alone():
    settings = table(severity={EXPAND: "error", "unused-value": "error"})
    assert settings.severity_of(EXPAND, "warning") == "error"
    assert settings.severity_of(EXPAND, "hint") == "hint"
    assert settings.severity_of("unused-value", "hint") == "error"


def test_flags_outlast_what_is_merged_later():
    flags = from_caller({"--select": [], "--ignore": []}, Settings(ranges={"x": (0, 1)}, precision="f16"))
    settings = Settings().merged(flags).merged(table(ranges={"x": [5, 6], "y": [7, 8]}, precision="bf16"))
    assert (settings.ranges, settings.precision) == ({"x": (0, 1), "y": (7, 8)}, "f16")


def test_the_precisions_on_offer_are_those_that_have_a_dtype():
    assert tuple(dtypes.PRECISIONS) == PRECISIONS
