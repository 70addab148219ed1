"""What holds for all four pages: themes, narrow panels, users' text, the editor's wording, and imports."""

import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from support.command import write_binary
from support.jobs import parity_files, probe_file
from support.pages import having, html_of, layered, text_of, tree_of

from nanlint_server.advice import for_editor
from nanlint_server.formats.files import read_source
from nanlint_server.jobs.halve.job import halve_source
from nanlint_server.jobs.options import JobOptions
from nanlint_server.lint.files import lint_source
from nanlint_server.reports import pages
from nanlint_server.settings.model import Settings

JOBS = ["check", "probe", "parity", "halve"]
HOSTILE = "</script><!--<img src=x onerror=alert(1)>$x^$\\frac'\"&amp;模型"

# The ratio of WCAG, for each text in view against the nearest opaque background.
LEAST_CONTRAST = """(() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const rgba = (colour) => {
    pen.reset();
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    return [...pen.getImageData(0, 0, 1, 1).data].map((part) => part / 255);
  };
  const light = (colour) => {
    const [r, g, b] = rgba(colour).map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) => {
    const colour = getComputedStyle(e).backgroundColor;
    return rgba(colour)[3] === 1 ? colour : behind(e.parentElement);
  };
  const ratios = [...document.querySelectorAll("main *")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim()))
    .map((e) => light(getComputedStyle(e)[e.tagName === "text" ? "fill" : "color"]) / light(behind(e)));
  return [light(behind(document.body)) < 0.2, Math.min(...ratios.map((r) => Math.max(r, 1 / r)))];
})()"""


def page_of(job, faulty, healthy, other):
    return html_of(job, *{"parity": (healthy, other), "halve": (healthy,)}.get(job, (faulty,)))


def files():
    return layered(), layered("a.onnxtxt", divisor=2), layered("b.onnxtxt", divisor=2, scale=3)


@pytest.mark.parametrize("job", JOBS)
def test_a_page_reads_in_every_theme_and_the_editors_theme_wins(browser, job):
    html = page_of(job, *files())
    themes = {
        ("light", ""): False,
        ("dark", ""): True,
        ("light", "vscode-dark"): True,
        ("dark", "vscode-light"): False,
        ("light", "vscode-high-contrast"): True,
        ("dark", "vscode-high-contrast vscode-high-contrast-light"): False,
    }
    for (scheme, classes), should_be_dark in themes.items():
        browser.open(html.replace("<body>", f'<body class="{classes}">'), width=600, scheme=scheme)
        is_dark, contrast = browser.evaluate(LEAST_CONTRAST)
        assert (is_dark, contrast >= 4.5) == (should_be_dark, True), (scheme, classes, contrast)
    assert browser.evaluate("document.documentElement.scrollWidth") <= 600
    assert re.fullmatch(
        rf"nanlint {job} .*\.onnxtxt \d{{4}}-\d\d-\d\d \d\d:\d\d:\d\d", browser.text(".about")
    )


def hostile_copy(file, as_text):
    """Every name and size holds markup, and the file's name a byte that is no UTF-8 as well."""
    model = onnx.load(write_binary(file))

    def renamed(name):
        return name.replace("layer", HOSTILE.replace("/", "|")) + HOSTILE.replace("/", "|")

    for node in model.graph.node:
        node.input[:], node.output[:] = map(renamed, node.input), map(renamed, node.output)
        node.name = node.output[0]
    for value in (*model.graph.input, *model.graph.output):
        value.name = renamed(value.name)
        value.type.tensor_type.shape.dim[0].dim_param = "<b>n"
    model.graph.output[0].name = model.graph.node[-1].output[0] = HOSTILE
    name = Path(file).stem + os.fsdecode(b"<img src=x onerror=alert(2)>\xff.onnx") + "txt" * as_text
    Path(name).write_bytes(onnx.printer.to_text(model).encode() if as_text else model.SerializeToString())
    return name


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("job", JOBS)
def test_names_stay_text(browser, job, as_text):
    html = page_of(job, *(hostile_copy(file, as_text) for file in files()))
    # Without its policy too, which is only the second line of defence.
    for page in (html, re.sub("<meta http-equiv[^>]*>", "", html)):
        browser.open(page, width=600)
        assert "<img src=x onerror=alert(2)>\\udcff.onnx" in browser.text(".subject")
        browser.click(
            {"parity": ".series.output use", "halve": ".series.bound use >> nth=-1"}.get(job, ".output")
        )
        assert "<!--<img src=x onerror=alert(1)>$x^$\\frac'\"&amp;模型" in browser.text("#details h2")
        assert browser.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
        assert browser.evaluate("document.documentElement.scrollWidth") <= 600


def test_the_policy_lets_no_other_script_run_and_nothing_load():
    (policy,) = [
        each.get("content") for each in tree_of(html_of("check", layered())).iter() if each.get("http-equiv")
    ]
    assert re.match(r"default-src 'none'; script-src 'sha256-[\w+/=]+';", policy)


@pytest.mark.parametrize("job", JOBS)
def test_a_page_for_an_editor_names_no_flag(job):
    faulty, healthy, other = map(Path, files())
    with for_editor(job * (job != "check")):
        subject = {
            "check": lambda: (healthy.name, lint_source(read_source(healthy), Settings(precision="f16"))),
            "probe": lambda: (probe_file(faulty, JobOptions()),),
            "parity": lambda: (parity_files(healthy, other, JobOptions()),),
            "halve": lambda: (halve_source(read_source(healthy)),),
        }[job]()
        lists = having(tree_of(getattr(pages, f"{job}_page")(*subject)), "bullets")
    assert lists != []
    assert re.findall(r"--[a-z]+|nanlint \w+ \S+\.onnx", " ".join(map(text_of, lists))) == []


def test_the_users_matplotlibrc_changes_nothing():
    _, healthy, other = files()

    def plots():
        command = [sys.executable, "-m", "nanlint_server", "parity", healthy, other, "--format", "html"]
        return re.findall("<svg.*?</svg>", subprocess.run(command, capture_output=True, text=True).stdout)

    before = plots()
    Path("matplotlibrc").write_text("text.usetex: True\nsavefig.bbox: tight\nsvg.fonttype: path\n")
    assert plots() == before != []


@pytest.mark.parametrize(("format_name", "loaded"), [("text", []), ("html", ["graphlay", "htpy"])])
def test_check_imports_only_the_libraries_that_its_format_needs(format_name, loaded):
    script = (
        "import sys; from nanlint_server.cli import main; main(sys.argv[1:]); "
        "print(sorted({'graphlay', 'htpy', 'matplotlib'} & sys.modules.keys()), file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, "check", layered(), "--format", format_name]
    assert subprocess.run(command, capture_output=True, text=True).stderr.strip() == str(loaded)
