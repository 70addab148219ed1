"""The plots of `parity` and `halve`, read back by their axes and held against the JSON reports."""

import math
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from support.command import nanlint, write_binary, write_graph
from support.pages import PlotReader, having, html_of, is_plotted, json_of, layered, text_of, tree_of

X = np.float32([[1, -2, 3], [0.5, 4, -1]])


def plot(html, number=0, section=0):
    return PlotReader(having(tree_of(html), "has-spots")[section], number)


def assert_plotted(shown, expected):
    assert shown.keys() == expected.keys()
    assert {
        name: (shown[name], value) for name, value in expected.items() if not is_plotted(shown[name], value)
    } == {}


@pytest.fixture
def pair():
    return layered("a.onnxtxt", divisor=2), layered("b.onnxtxt", divisor=2, scale=2.5)


def test_each_op_is_plotted_at_its_error_and_the_culprit_is_marked(pair):
    (report,), html = json_of("parity", *pair)["comparisons"], html_of("parity", *pair)
    errors = plot(html)
    assert_plotted(errors.values(), {op["value"]: op["max_abs"] for op in report["ops"]})
    assert list(errors.values()) == [op["value"] for op in sorted(report["ops"], key=lambda op: op["line"])]
    assert "0" in errors.values().values()
    assert errors.values("within").keys() == {op["value"] for op in report["ops"] if op["passed"]}
    assert list(errors.values("blamed")) == [report["culprit"]]
    assert list(errors.values("output")) == ["y"]
    assert is_plotted(errors.limit, report["tolerance"]["max_abs"])
    assert "layer.2" in map(text_of, having(errors.svg, "tick"))


def test_thousands_of_ops_are_all_plotted_with_few_elements(browser):
    sides = layered("a.onnxtxt", 400, divisor=2), layered("b.onnxtxt", 400, divisor=3)
    args = "parity", *sides, "--tolerance", "exact"
    (report,), html = json_of(*args)["comparisons"], html_of(*args)
    assert_plotted(plot(html).values(), {op["value"]: op["max_abs"] for op in report["ops"]})
    browser.open(html, in_editor=True)
    assert browser.evaluate("document.querySelectorAll('.plot *').length") < 1500
    for key in ("ArrowLeft", "ArrowLeft", "Enter"):
        browser.press(".plot", key)
    assert browser.evaluate("posted[0].line") == 2402


def test_the_cosine_is_plotted_where_the_tolerance_goes_by_it():
    sides = (
        write_graph("a.onnxtxt", "t = Tanh(x)", "y = Exp(t)"),
        write_graph("b.onnxtxt", "t = Erf(x)", "y = Exp(t)"),
    )
    args = "parity", *sides, "--tolerance", "quantized"
    (report,), angles = json_of(*args)["comparisons"], plot(html_of(*args))
    assert_plotted(angles.values(), {op["value"]: 1 - op["cosine"] for op in report["ops"]})
    assert is_plotted(angles.limit, 1 - 0.9998)


def test_the_length_is_plotted_where_a_type_bounds_it():
    halved = "s = Constant<value_float = 0.02>()", "q = QuantizeLinear(x, s)", "t = DequantizeLinear(q, s)"
    sides = (
        write_graph("a.onnxtxt", *halved, "y = Abs(t)"),
        write_graph("b.onnxtxt", *halved, "u = Abs(t)", "y = Add(u, u)"),
    )
    lengths = plot(html_of("parity", *sides, "--cos-min", "0.98"), 1)
    assert is_plotted(lengths.values()["y"], 1)
    assert is_plotted(lengths.limit, 0.2)


def test_a_click_on_a_mark_goes_to_its_line_and_each_side_to_its_own_file(browser, pair):
    browser.open(html_of("parity", *pair), in_editor=True)
    assert browser.text("h1") == "Fail The output y is wrong; the culprit is /net/layer.2/mlp/c (Constant)"
    for selector in (".blamed use", ".series.output use", ".source >> nth=1"):
        browser.click(selector)
    places = [(each["file"], each["line"]) for each in browser.evaluate("posted")]
    assert places == [("a.onnxtxt", 15), ("a.onnxtxt", 99), ("b.onnxtxt", 15)]


def test_the_keys_step_through_a_plot(browser, pair):
    browser.open(html_of("parity", *pair))
    for key in ("ArrowRight", "ArrowRight", "Enter"):
        browser.press(".plot", key)
    assert browser.text(".tooltip b") == "/net/layer.0/mlp/Div"
    assert browser.text("#details .place") == "a.onnxtxt:4"


@pytest.mark.parametrize("wrong", ["t = Sqrt(x)", "t = Transpose(x)"])
def test_a_nan_or_another_shape_is_off_the_scale_in_every_plot(browser, wrong):
    sides = (
        write_graph(name, "n = Neg(x)", statement, "y = Neg(t)", output="float[?,?] y")
        for name, statement in (("a.onnxtxt", "t = Abs(x)"), ("b.onnxtxt", wrong))
    )
    np.savez("x.npz", x=X)
    html = html_of("parity", *sides, "--inputs", "x.npz")
    for number in (0, 1):
        assert plot(html, number).values("outside") == {"t": "off scale", "y": "off scale"}
    browser.open(html)
    assert "Off scale: NaN or Inf on one side" in browser.text("figcaption")


def test_an_exact_tolerance_lies_at_zero(pair):
    assert plot(html_of("parity", *pair, "--tolerance", "exact")).limit == "0"


def test_equal_bits_need_no_plot(browser, pair):
    browser.open(html_of("parity", pair[0], pair[0]))
    assert browser.text("h1.good .label") == "Pass"
    assert "97 ops with equal bits" in browser.text("main")
    assert browser.texts(".plot") == []


def test_a_pass_marks_no_culprit_and_one_that_tells_nothing_is_in_doubt(browser, pair):
    browser.open(html_of("parity", pair[0], layered("c.onnxtxt", divisor=2, scale=2.000001)))
    assert (browser.text("h1.good .label"), len(browser.texts(".plot")), browser.texts(".blamed")) == (
        "Pass",
        2,
        [],
    )
    zero = write_graph("z.onnxtxt", "y = Sub(x, x)")
    browser.open(html_of("parity", zero, zero))
    assert "but it tells nothing" in browser.text("h1.doubt")


def test_an_op_that_differs_without_harm_is_not_called_the_culprit(browser):
    sides = (write_graph(f"{op}.onnxtxt", f"t = {op}(x)", "y = Abs(t)") for op in ("Neg", "Identity"))
    browser.open(html_of("parity", *sides, "--judge", "ops"))
    assert "first divergence: Neg, line 3" in browser.evaluate("document.querySelector('.plot').textContent")
    assert "culprit" not in browser.text("main").lower()


def test_each_set_of_inputs_has_its_verdict(browser):
    sides = write_graph("a.onnxtxt", "y = Abs(x)"), write_graph("b.onnxtxt", "y = Relu(x)")
    np.savez("up.npz", x=abs(X))
    np.savez("mixed.npz", x=X)
    browser.open(html_of("parity", *sides, "--inputs", "up.npz", "--inputs", "mixed.npz"))
    assert browser.texts(".attempts li") == ["Pass up.npz", "Fail mixed.npz"]


def test_a_dump_is_plotted_against_the_graphs_lines(browser):
    file = write_graph("a.onnxtxt", "t = Tanh(x)", "e = Exp(t)", "y = Neg(e)")
    np.savez("dump.npz", x=X, t=np.tanh(X), e=np.exp(X), y=-np.exp(X))
    html = html_of("parity", file, "dump.npz")
    assert is_plotted(plot(html).values("blamed")["e"], abs(np.exp(X) - np.exp(np.tanh(X))).max())
    browser.open(html)
    assert browser.texts(".source") == ["4 e = Exp(t)"]


def test_one_graph_has_a_part_for_each_comparison(browser):
    file = write_graph("g.onnxtxt", "y = Mul(x, c)", inputs="float[2,3] x, float[2,1] c")
    browser.open(html_of("parity", file))
    names = [each["name"] for each in json_of("parity", file)["comparisons"]]
    assert sorted(browser.texts(".has-spots > h2")) == sorted(f"Pass {name}" for name in names)


@pytest.fixture
def network():
    """A norm, a product that fits, and one that has to be scaled."""
    weights = np.random.default_rng(0).normal(size=(2, 3, 3)) * [[[30]], [[3000]]]
    small, large = (", ".join(map(str, each.ravel())) for each in weights)
    np.savez("x.npz", x=X)
    return write_graph(
        "n.onnxtxt",
        f'"/a/w" = Constant <value = float[3,3] {{{small}}}> ()',
        f'"/b/w" = Constant <value = float[3,3] {{{large}}}> ()',
        '"/a/Tanh" = Tanh(x)',
        '"/a/MatMul" = MatMul("/a/Tanh", "/a/w")',
        '"/b/MatMul" = MatMul("/a/MatMul", "/b/w")',
        '"/b/Mul" = Mul("/b/MatMul", "/b/MatMul")',
        'y = Sqrt("/b/Mul")',
    )


def peaks_by_onnxruntime(file, feeds):
    model = onnx.load(write_binary(file))
    names = [node.output[0] for node in model.graph.node if node.op_type != "Constant"]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name != "y")
    values = onnxruntime.InferenceSession(model.SerializeToString()).run(names, feeds)
    return {name: float(abs(value).max()) for name, value in zip(names, values, strict=True)}


def test_halve_plots_bounds_and_peaks_against_the_limit(network):
    args = "halve", network, "--inputs", "x.npz"
    report, sizes = json_of(*args), plot(html_of(*args))
    powers = {each["value"]: each["power"] for each in report["scaled"]}
    assert is_plotted(sizes.limit, 65504)
    assert sizes.values("bound", "scaled").keys() == powers.keys() == {"/b/MatMul"}
    assert sizes.values("bound", "wide").keys() - {"x"} == {each["value"] for each in report["kept"]}
    peaks = peaks_by_onnxruntime(network, {"x": X}) | {"x": 4}
    assert_plotted(
        sizes.values("peak"), {name: peak / 2 ** powers.get(name, 0) for name, peak in peaks.items()}
    )
    held = sizes.values("bound", "half") | sizes.values("bound", "scaled")
    assert len(held) > 1
    assert all(sizes.values("peak")[name] <= bound <= 65504 for name, bound in held.items())
    assert is_plotted(sizes.values("unscaled")["/b/MatMul"], held["/b/MatMul"] * 2 ** powers["/b/MatMul"])


@pytest.mark.parametrize("is_short", [False, True])
def test_halve_says_why_an_op_stays_and_leads_to_its_line(browser, network, is_short):
    if is_short:
        assert nanlint("convert", "--short-names", network, "short.onnxtxt").status == 0
        network = "short.onnxtxt"
    browser.open(html_of("halve", network, "--inputs", "x.npz"), in_editor=True)
    assert browser.text("h1") == "Plan No float16 tensor can overflow"
    browser.click(".group > summary:has-text('Near a pole')")
    browser.click(".group .link:has-text('/b/Mul')")
    browser.click(".series.bound.scaled use")
    lines = Path(network).read_text().splitlines()
    ops = [re.search(r"= (\w+)", lines[each["line"] - 1])[1] for each in browser.evaluate("posted")]
    assert ops == ["Mul", "MatMul"]
    assert "in float16, divided by 2^" in browser.text("#details")


def test_what_rests_on_a_peak_is_shown_as_unproven(browser):
    file = write_graph(
        "g.onnxtxt", "w = Constant <value = float[3,3] {1,2,3,4,5,6,7,8,9}> ()", "y = MatMul(x, w)"
    )
    np.savez("x.npz", x=X)
    args = "halve", file, "--inputs", "x.npz"
    report, html = json_of(*args), html_of(*args)
    assert_plotted(
        plot(html).values("peak", "unproven"), {each["value"]: each["peak"] for each in report["unproven"]}
    )
    assert plot(html).values("bound", "unproven")["y"].startswith(">")
    browser.open(html)
    assert "on measured peaks, not on a proof" in browser.text("h1.doubt")


def test_a_mask_that_was_made_finite_does_not_show_the_old_masks_peak():
    file = write_graph(
        "g.onnxtxt",
        "w = Constant <value = float[3,3] {1,2,3,4,5,6,7,8,9}> ()",
        "fill = Constant <value = float {-3e38}> ()",
        "t = Tanh(x)",
        "scores = MatMul(t, w)",
        "masked = Where(keep, scores, fill)",
        "p = Softmax(masked)",
        "y = MatMul(p, w)",
        inputs="float[2,3] x, bool[2,3] keep",
    )
    np.savez("x.npz", x=X, keep=X > 0)
    html = html_of("halve", file, "--inputs", "x.npz")
    assert "1 mask is now" in html
    sizes = plot(html)
    assert "masked" in sizes.values("bound").keys() - sizes.values("peak").keys()
    assert all(peak <= 65504 for peak in sizes.values("peak").values())


def test_the_limit_is_that_of_the_chosen_type(network):
    sizes = plot(html_of("halve", network, "--inputs", "x.npz", "--precision", "bf16"))
    assert math.log10(sizes.limit) == pytest.approx(math.log10(3.39e38), abs=0.05)


def test_a_result_that_fails_its_parity_check_leads_with_that(browser):
    np.savez("x.npz", x=X * 1e-9)
    file = write_graph("g.onnxtxt", "y = Neg(x)")
    ran = nanlint("halve", file, "out.onnx", "--half-io", "--inputs", "x.npz", "--format", "html")
    assert ran.status == 1
    browser.open(ran.out)
    assert browser.text("h1.bad").startswith("Fail Nothing was written")
    assert browser.texts(".series.blamed") != []
