"""Turning a rule off in a settings file leaves the rest of it alone."""

import pytest

from nanlint_server.errors import NanlintError
from nanlint_server.settings.editing import file_to_edit, ignore_rule
from nanlint_server.settings.files import for_file

RULE = "broadcast-needs-expand"
OTHERS = '[project]\nname = "x"  # é\n\n[tool.ruff]\nignore = ["E1"]\n\n'


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("cp1252", "\r\n")]
)
@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("nanlint.toml", "# ours\n", f'# ours\nignore = ["{RULE}"]\n'),
        ("nanlint.toml", "ignore = ['syntax']  # why\n", f"ignore = ['syntax', \"{RULE}\"]  # why\n"),
        (
            "nanlint.toml",
            'ignore = "syntax, unused-value"\n',
            f'ignore = ["syntax", "unused-value", "{RULE}"]\n',
        ),
        ("nanlint.toml", "[ranges]\nx = [0, inf]\n", f'ignore = ["{RULE}"]\n\n[ranges]\nx = [0, inf]\n'),
        ("nanlint.toml", f"ignore = [ '{RULE}' ]\n", f"ignore = [ '{RULE}' ]\n"),
        (
            "pyproject.toml",
            f'{OTHERS}[tool.nanlint]\nignore = [\n    "syntax",  # why\n]\n\n[other]\n',
            f'{OTHERS}[tool.nanlint]\nignore = [\n    "syntax",  # why\n    "{RULE}",\n]\n\n[other]\n',
        ),
    ],
)
def test_only_the_list_changes(tmp_path, encoding, line_end, name, before, after):
    path, graph = tmp_path / name, tmp_path / "models" / "g.onnx"
    path.write_bytes(before.replace("\n", line_end).encode(encoding))
    ignore_rule(file_to_edit(graph), RULE)
    assert path.read_bytes() == after.replace("\n", line_end).encode(encoding)
    assert RULE in for_file(graph)[0].ignore


@pytest.mark.parametrize(
    "ours",
    [
        "[tool.nanlint.ranges]\nx = [0, 1]\n",
        "[tool]\nnanlint = { ranges = { x = [0, 1] } }\n",
        "[tool]\nnanlint.ranges.x = [0, 1]\n",
        "[tool.nanlint.ranges]\nx = [0, 1]\n[build]\n[tool.nanlint.severity]\n",
    ],
)
def test_any_layout_of_the_table_keeps_its_settings(tmp_path, ours):
    (tmp_path / "pyproject.toml").write_text(OTHERS + ours)
    ignore_rule(file_to_edit(tmp_path / "g.onnx"), RULE)
    settings, messages = for_file(tmp_path / "g.onnx")
    assert (settings.ignore, settings.ranges, messages) == ({RULE}, {"x": (0, 1)}, [])
    assert (tmp_path / "pyproject.toml").read_text().startswith(OTHERS)


def test_a_pyproject_without_our_table_is_not_touched(tmp_path):
    (tmp_path / "pyproject.toml").write_text(OTHERS)
    assert file_to_edit(tmp_path / "g.onnx") == tmp_path / "nanlint.toml"


@pytest.mark.parametrize("data", [b"ignore = [", b"ignore = 3", "# cut".encode("utf-16")[:-1]])
def test_a_damaged_file_is_left_as_it_is(tmp_path, data):
    path = tmp_path / "nanlint.toml"
    path.write_bytes(data)
    with pytest.raises(NanlintError, match="was left as it is"):
        ignore_rule(path, RULE)
    assert path.read_bytes() == data
