import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty working folder, with room beside it for files that are outside."""
    inside = tmp_path / "my modèles"
    inside.mkdir()
    monkeypatch.chdir(inside)
    return inside
