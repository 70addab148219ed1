"""The picture of a NaN's path, and the rest of the pages of `check` and `probe`."""

import re
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
from support.command import nanlint, write_binary, write_graph
from support.files import CASES, model_path
from support.pages import faults_of_drawing, having, html_of, json_of, layered, spots_of, text_of, tree_of

from nanlint_server import limits

ON_PATH = ("culprit", "carrier", "output")


def drawn(html, *roles):
    """The value and the line behind each card of these roles in the first picture, folded or not."""
    (section,) = having(tree_of(html), "has-spots")
    spots, cards = spots_of(section), having(having(section, "graph")[0], "card")
    found = (
        spots[int(card.get("data-spot"))] for card in cards if set(roles) & set(card.get("class").split())
    )
    return [(spot["title"], spot["line"]) for spot in found]


def test_the_cause_the_culprit_and_the_output_are_in_view_and_the_rest_is_folded(browser):
    browser.open(html_of("check", layered(), "--range", "x=1:4"))
    assert browser.text(".cause.card") == "Cause: it is 0 Constant mlp/c line 9 float = 0"
    assert re.fullmatch(
        r"Starts here: it gives .*Inf Div mlp/Div .* line 10 float\[2,3\].*", browser.text(".culprit")
    )
    assert re.match(r"This output .* spoiled Identity y", browser.text(".output"))
    assert browser.texts(".frame > .title") == ["net.layer.1.mlp"]
    assert browser.texts(".fold .name")[-1] == "net.layer.3 to layer.15"
    assert browser.texts(".operand.card")[0].startswith("Neg out/Neg_1 float[2,3] ")


def test_a_card_shows_the_bounds_of_its_value(browser):
    statements = "z = Constant <value = float {0}> ()", "s = Add(x, x)", "y = Div(s, z)"
    browser.open(html_of("check", write_graph("g.onnxtxt", *statements), "--range", "x=1:4"))
    assert browser.text(".operand.card") == "Add s float[2,3] 2 to 8"


@pytest.mark.parametrize(
    "sizes", ["batch_size,12,sequence_length,sequence_length", "2,1500,1500,1500,1500,1500,64"]
)
def test_a_long_shape_is_not_cut_off(browser, sizes):
    statements = "z = Constant <value = float {0}> ()", "y = Div(x, z)"
    file = write_graph("g.onnxtxt", *statements, inputs=f"float[{sizes}] x", output=f"float[{sizes}] y")
    browser.open(html_of("check", file, "--range", "x=-100:100"))
    hidden = browser.evaluate(
        "[...document.querySelectorAll('.shape')].map(e => e.scrollHeight - e.clientHeight)"
    )
    assert hidden == [0, 0, 0]


def test_folds_open_down_to_the_ops_and_close_again(browser):
    browser.open(html_of("check", layered()))
    before = browser.texts(".card")
    for title in ("layer.2 to layer.15", "layer.9 to layer.15", "layer.12"):
        browser.click(f".fold:visible:has-text('{title}')")
    (add,) = [text for text in browser.texts(".carrier") if "layer.12/Add" in text]
    assert "line 78" in add
    assert any("mlp/Neg" in text for text in browser.texts(".operand.card"))
    assert "through ops not drawn" in browser.text(".legend")
    browser.press("button.title:visible", "Enter")
    assert browser.texts(".card") == before


def test_the_first_view_needs_no_script(browser):
    html = html_of("check", layered())
    browser.open(html)
    expected = browser.texts(".card")
    browser.open(html, scripts=False)
    assert browser.texts(".card") == expected


def test_a_click_shows_the_line_and_only_the_lines_that_are_needed_are_there(browser):
    html = html_of("check", layered())
    browser.open(html)
    browser.click(".culprit")
    assert browser.text("#details .place") == "model.onnxtxt:10"
    assert browser.text("#details pre") == Path("model.onnxtxt").read_text().splitlines()[9].strip()
    browser.press("body", "Escape")
    assert browser.texts("#details") == []
    assert "layer.0/mlp/Div" not in html


def test_in_an_editor_a_click_asks_for_the_line(browser):
    browser.open(html_of("check", layered()), in_editor=True)
    for selector in (".cause.card", ".fold:visible", ".source"):
        browser.click(selector)
    assert browser.evaluate("posted") == [
        {"type": "goto", "file": "model.onnxtxt", "line": n} for n in (9, 10)
    ]


def test_a_binary_has_no_lines_so_a_click_shows_the_node(browser):
    browser.open(html_of("check", write_binary(layered())), in_editor=True)
    browser.click(".culprit")
    assert (
        browser.text("#details pre")
        == '"/net/layer.1/mlp/Div" = Div ("/net/layer.0/out/Neg_1", "/net/layer.1/mlp/c")'
    )
    browser.click(".cause.card")
    assert "Constant <value = float {0.0}>" in browser.text("#details pre")
    assert browser.evaluate("posted") == []


@pytest.mark.parametrize("job", ["check", "probe"])
def test_a_path_longer_than_a_finding_lists_is_drawn_whole(job):
    file = layered(layers=30)
    listed = [step["value"] for step in json_of(job, file)["findings"][0]["path"]]
    found = drawn(html_of(job, file), "cause", *ON_PATH)
    assert len(listed) <= limits.PATH_STEPS + 2 < len(found)
    assert [value for value, _ in found if value in listed] == listed
    lines = Path(file).read_text().splitlines()
    for (before, _), (_, line) in pairwise(found):
        assert f'"{before}"' in lines[line - 1].partition("=")[2]


def test_every_case_is_drawn_with_its_whole_path_and_nothing_overlaps():
    pictures = 0
    for file in sorted(CASES.glob("*.*")):
        html = html_of("check", file)
        figures = having(tree_of(html), "graph")
        assert [fault for figure in figures for fault in faults_of_drawing(figure)] == [], file.name
        errors = [each for each in json_of("check", file)["findings"] if each["severity"] == "error"]
        if path := next((each["path"] for each in errors if len(each["path"]) > 1), None):
            assert drawn(html, "cause", *ON_PATH) == [(step["value"], step["line"]) for step in path], (
                file.name
            )
            pictures += 1
    assert pictures >= 10


def test_a_function_is_drawn_in_the_call_that_fails():
    Path("f.onnxtxt").write_text("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] y) <float one = {1}, float zero = {0}> {
          a = my.scaled(x, one)
          b = my.scaled(a, zero)
          y = Neg(b)
        }
        <domain: "my", opset_import: ["" : 18]>
        scaled (v, by) => (r) {
          q = Div(v, by)
          r = Abs(q)
        }""")
    html = html_of("check", "f.onnxtxt")
    assert drawn(html, *ON_PATH) == [("q", 9), ("r", 10), ("b", 4), ("y", 5)]
    assert ("a", 3) in drawn(html, "operand")
    assert [text_of(frame) for frame in having(tree_of(html), "frame")] == ["scaled"]


def test_a_long_chain_without_modules_is_folded_too(browser):
    chain = [f"v{at + 1} = Neg(v{at})" for at in range(2000)]
    file = write_graph(
        "g.onnxtxt", "z = Constant <value = float {0}> ()", "v0 = Div(x, z)", *chain, "y = Abs(v2000)"
    )
    html = html_of("check", file)
    assert len(drawn(html, *ON_PATH)) == 2002
    browser.open(html)
    assert len(browser.texts(".card")) < 10


def test_short_names_keep_their_modules(browser):
    assert nanlint("convert", "--short-names", layered(), "short.onnxtxt").status == 0
    browser.open(html_of("check", "short.onnxtxt"))
    assert browser.texts(".fold .name")[-1] == "net.layer.2 to layer.15"
    browser.click(".culprit")
    assert "originally /net/layer.1/mlp/Div" in browser.text("#details")


def test_a_model_of_7500_nodes_gives_a_small_page_that_fits_a_panel(browser):
    text = model_path("smollm2_135m_legacy_sdpa").read_text()
    one = '"/m/model/layers.0/input_layernorm/Constant_2_output_0" = Constant <value: tensor = float {1}>'
    Path("smol.onnxtxt").write_text(text.replace(one, one.replace("{1}", "{nan}")))
    html = html_of("check", "smol.onnxtxt")
    assert len(html) < 600_000
    assert [fault for figure in having(tree_of(html), "graph") for fault in faults_of_drawing(figure)] == []
    browser.open(html, width=600)
    assert "m.model.layers.1 to layers.29" in browser.texts(".fold .name")
    assert len(browser.texts(".card")) < 15
    assert len(browser.texts(".finding")) <= 12
    assert browser.evaluate(
        "[...document.querySelectorAll('.scrolls')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    assert browser.evaluate("+document.querySelector('.canvas').style.zoom") > 0.8


def test_repeats_are_one_entry_that_leads_to_each(browser):
    statements = [f"s{at} = Mul(x, c)" for at in range(4)]
    file = write_graph(
        "g.onnxtxt", *statements, "y = Sum(s0, s1, s2, s3)", inputs="float[2,3] x, float[2,1] c"
    )
    browser.open(html_of("check", file), in_editor=True)
    assert "and 3 more like it" in browser.text(".finding > summary")
    assert browser.texts(".places .link") == ["line 4", "line 5", "line 6"]
    browser.click(".places .link >> nth=2")
    assert browser.evaluate("posted[0].line") == 6


@pytest.mark.parametrize(
    ("comment", "flags", "words"),
    [
        ("  # nanlint: ignore always-non-finite", [], "1 finding is under an ignore comment"),
        ("", ["--ignore", "always-non-finite"], "turned off: always-non-finite"),
    ],
)
def test_a_fault_that_is_turned_off_is_no_good_news(browser, comment, flags, words):
    file = write_graph("g.onnxtxt", "zero = Constant<value_float = 0.0>()", f"y = Div(x, zero){comment}")
    browser.open(html_of("check", file, *flags))
    assert browser.text("h1").startswith("Hidden")
    assert words.lower() in browser.text("main").lower()


def test_a_clean_page_says_what_was_assumed_and_not_analysed(browser):
    file = write_graph("g.onnxtxt", "y = acme.Magic(x)")
    browser.open(html_of("check", file, "--range", "x=0:1", "--ignore", "unknown-op"))
    assert browser.text("h1") == "Nothing found No errors or warnings in 1 file (1 node)."
    text = browser.text("main")
    for claim in ("1 node of an op that nanlint does not model", "x is within 0 to 1", "analysed, not run"):
        assert claim in text


def test_an_overflow_that_is_not_ruled_out_is_no_good_news(browser):
    browser.open(html_of("check", write_graph("g.onnxtxt", "y = Mul(x, x)"), "--precision", "f16"))
    assert browser.text("h1.doubt .label") == "Unproven"
    assert "not proven to fit in float16" in browser.text("main")


def test_several_files_and_a_failure_share_one_page(browser):
    files = (
        write_graph("clean.onnxtxt", "y = Neg(x)"),
        layered("a.onnxtxt"),
        layered("b.onnxtxt"),
        "gone.onnx",
    )
    ran = nanlint("check", *files, "--format", "html", "--jobs", "2")
    assert ran.status == 2
    browser.open(ran.out, in_editor=True)
    assert "gone.onnx" in browser.text(".failures")
    assert "No findings in clean.onnxtxt" in browser.text("main")
    browser.click(".file:not([open]) > summary")
    browser.click(".culprit >> nth=1")
    assert browser.evaluate("posted") == [{"type": "goto", "file": "b.onnxtxt", "line": 10}]


def test_a_run_that_checks_nothing_is_no_good_news(browser):
    browser.open(html_of("check", "gone.onnx"))
    assert browser.text("h1.bad") == "Incomplete No file was checked."


def test_a_syntax_error_shows_its_line(browser):
    browser.open(html_of("check", write_graph("g.onnxtxt", "y = Neg(x")))
    assert "syntax" in browser.texts(".tags")[0]
    assert browser.texts(".source")[0] == "3 y = Neg(x"


def test_a_damaged_tensor_in_a_binary_is_reported_and_not_printed(browser):
    model = onnx.load(
        write_binary(write_graph("g.onnxtxt", "c = Constant <value = float[3] {1,2,3}> ()", "y = Mul(x, c)"))
    )
    del model.graph.node[0].attribute[0].t.float_data[2]
    onnx.save(model, "g.onnx")
    browser.open(html_of("check", "g.onnx"))
    (finding,) = json_of("check", "g.onnx")["findings"]
    assert browser.text(".message").lower() == finding["message"].replace("`", "").lower()


def test_watch_refuses_a_page():
    ran = nanlint("check", layered(), "--watch", "--format", "html")
    assert (ran.status, "cannot --watch" in ran.err) == (2, True)


def test_probe_draws_its_fault_and_gives_the_witness(browser):
    file = write_graph("g.onnxtxt", "r = Sqrt(x)", "t = Tanh(x)", "y = Add(r, t)")
    browser.open(html_of("probe", file))
    assert browser.text("h1 .label") == "Fault"
    assert "Sqrt r line 3" in browser.text(".culprit")
    assert re.search(r"Witness: x = \[\[.*-", browser.text(".finding"))
    browser.click(".group > summary")
    browser.click(".group .link")
    assert browser.text("#details pre") == "r = Sqrt(x)"


def test_a_fault_that_probe_hides_is_no_good_news(browser):
    file = write_graph("g.onnxtxt", "y = Sqrt(x)  # nanlint: ignore reachable-non-finite")
    browser.open(html_of("probe", file))
    assert browser.text("h1.doubt .label") == "Hidden"
    assert "Found, but hidden Sqrt on line 3" in browser.text("main")
