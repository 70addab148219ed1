import pytest
from support.lsp_client import Client


@pytest.fixture(scope="session")
def shared_client():
    with Client() as client:
        yield client


@pytest.fixture
def client(shared_client):
    """One server for most tests, since a start takes a second or two. No test may make it log a fault."""
    logged = shared_client.errors()
    shared_client.unread.clear()
    yield shared_client
    assert shared_client.errors() == logged


@pytest.fixture
def opened(client, tmp_path):
    """Opens text as a file. A `|` in it is taken out, and its offset kept as `cursor`."""
    documents = []

    def open_text(text, name=None):
        extension = "rlxmodel" if "rlxmodel 1" in text else "rlx" if "graph @" in text else "onnxtxt"
        name = name or f"graph.{extension}"
        document = client.open(tmp_path / name, text.replace("|", ""))
        document.cursor = text.find("|")
        documents.append(document)
        return document

    yield open_text
    for document in documents:
        document.close()
