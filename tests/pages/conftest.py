import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.files import ROOT


class Browser:
    """Chromium with no network. Any request, console message, script error or dialog fails the test."""

    def __init__(self, process, folder):
        self.process, self.file = process, folder / "page.html"

    def open(self, html, width=1000, scheme="light", in_editor=False, scripts=True):
        self.file.write_text(html, "ascii")
        url = self.file.as_uri()
        self.ask("open", url=url, width=width, scheme=scheme, inEditor=in_editor, scripts=scripts)

    def evaluate(self, source):
        return self.ask("evaluate", source=source)

    def texts(self, selector):
        """Of the elements that are in view, with plain spaces."""
        return [" ".join(text.split()) for text in self.ask("texts", selector=f"{selector} >> visible=true")]

    def text(self, selector):
        (found,) = self.texts(selector)
        return found

    def click(self, selector):
        self.ask("click", selector=selector)

    def press(self, selector, key):
        self.ask("press", selector=selector, key=key)

    def ask(self, command, **given):
        print(json.dumps({"command": command, **given}), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert answer["trouble"] == []
        return answer.get("result")


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    prefix, chromium = os.environ.get("NANLINT_EDITORS"), shutil.which("chromium")
    if not (prefix and chromium and (ROOT / "client-vscode/node_modules/playwright-core").exists()):
        pytest.skip("needs Chromium and Playwright: run `. .ci/editors` first")
    command = [f"{prefix}/bin/node", Path(__file__).with_name("driver.mjs"), chromium]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as process:
        yield Browser(process, tmp_path_factory.mktemp("pages"))


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
