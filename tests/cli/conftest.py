import shutil

import pytest
from support.files import ROOT


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in its own copy of the examples."""
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
