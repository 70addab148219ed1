"""From a finding to the Python line that the exporter recorded."""

import os
import subprocess
from pathlib import Path
from urllib.parse import unquote

import onnx
import onnx.parser
import pytest
from support.command import nanlint, write_binary, write_graph
from support.exported import BAD_TRIU, LINEAR, TRACE, export, trace_of, with_traces
from support.pages import having, text_of, tree_of

SOFTMAX, TRIU = 7, 4  # their lines in net.py
T5 = (
    "/opt/env/lib/python3.11/site-packages/transformers/models/t5/modeling_t5.py",
    520,
    "forward",
    "w = soft(s)",
)
NORM = (
    ("x = x * 300", "mul = Mul(x, big)"),
    ("mean = x.pow(2).mean(-1, True)", "pow_1 = Pow(mul, two) mean = ReduceMean(pow_1)"),
    ("return x / mean.sqrt()", "sqrt = Sqrt(mean) y = Div(mul, sqrt)"),
)


def error_of(*args):
    findings = nanlint("check", *args, "--format", "json").json["findings"]
    (error,) = (each for each in findings if each["severity"] == "error")
    return error


def annotation_of(*args):
    line = nanlint("check", *args, "--format", "github").out.splitlines()[0]
    properties, message = line.removeprefix("::error ").split("::", 1)
    return dict(pair.split("=") for pair in properties.split(",")) | {"message": unquote(message)}


def at(line, file="net.py"):
    return {"file": str(Path(file).absolute()), "line": line, "function": "forward"}


@pytest.mark.parametrize("convert", [None, (), ("--short-names",)])
def test_the_culprit_and_its_mask_have_their_lines(convert):
    name = export("m.onnx", BAD_TRIU, inner=[LINEAR])
    if convert is not None:
        nanlint("convert", name, name := "m.onnxtxt", *convert)
    error = error_of(name)
    assert (error["source"], error["module"]) == (at(SOFTMAX), "block.0")
    assert at(TRIU) in [step.get("source") for step in error["path"] if step["role"] == "cause"]
    text = nanlint("check", name).out
    assert f"= source: net.py:{SOFTMAX}, in `forward`\n" in text
    assert " weights = scores.softmax(-1)\n" in text
    assert f" net.py:{TRIU}: {BAD_TRIU[1][0]}\n" in text
    assert "linear.py" not in text
    assert f" (from net.py:{SOFTMAX})\n" in nanlint("check", name, "--format", "concise").out


def test_a_wrapper_comes_with_the_line_of_the_library_that_it_calls():
    export("m.onnx", BAD_TRIU, inner=[T5, LINEAR])
    assert error_of("m.onnx")["source"] == at(SOFTMAX)
    assert f"{T5[0]}:520, in `forward`\n" in nanlint("check", "m.onnx").out


@pytest.mark.parametrize(
    ("trace", "source"),
    [
        (trace_of(T5, LINEAR), LINEAR),
        (
            trace_of(
                ("C:\\work\\net.py", 9, "run", "y = f(x)"), (r"C:\env\Lib\site-packages\a.py", 2, "f", "")
            ),
            ("C:\\work\\net.py", 9, "run"),
        ),
        (
            trace_of(("/a/outer.py", 1, "main", "go()"), T5, ("/a/hook.py", 5, "<lambda>", "x")).replace(
                "\n", "\r\n"
            ),
            ("/a/hook.py", 5, "<lambda>"),
        ),
        (
            'File "/a/net.py", line 4, in forward\n    y = f(x)\n        ^^^^\n'
            '  File "<eval_with_key>.3", line 9, in forward',
            ("/a/net.py", 4, "forward"),
        ),
        ('File "torch/fx/passes/runtime_assert.py", line 24, in insert_deferred_runtime_asserts', None),
        (f'File "/a/net.py", line {"9" * 5000}, in forward', None),
        ("no trace at all", None),
    ],
    ids=["libraries", "windows", "hook", "generated", "sizes", "huge line", "other text"],
)
def test_the_innermost_frame_of_the_user_else_of_a_library(trace, source):
    found = error_of(with_traces(export("m.onnx", BAD_TRIU), trace))["source"]
    assert found == (source and dict(zip(("file", "line", "function"), source, strict=False)))


def test_the_doc_string_of_a_verbose_torchscript_export():
    model = onnx.load(export("m.onnx", BAD_TRIU))
    for node in model.graph.node:
        del node.metadata_props[:]
        node.doc_string = f"{LINEAR[0]}(134): forward\n/ci/net.py(7): forward\n/ci/export.py(2): <module>\n"
    onnx.save(model, "m.onnx")
    assert error_of("m.onnx")["source"] == at(7, "/ci/net.py")
    assert annotation_of("m.onnx")["file"] == "net.py"


def test_without_traces_the_module_is_given():
    constant = '"/enc/layer.1/c" = Constant <value = float {0}> ()'
    name = write_graph(
        "m.onnxtxt", constant, '"/enc/layer.1/Div" = Div(x, "/enc/layer.1/c")', 'y = Neg("/enc/layer.1/Div")'
    )
    for file in name, write_binary(name):
        assert (error_of(file)["source"], error_of(file)["module"]) == (None, "enc.layer.1")
        assert "= source: module `enc.layer.1`\n" in nanlint("check", file).out
    plain = error_of("attention_mask.onnxtxt")
    assert (plain["source"], plain["module"]) == (None, None)
    assert "source:" not in nanlint("check", "attention_mask.onnxtxt").out


def test_a_weight_gets_the_line_that_reads_it():
    export(
        "m.onnx",
        [("x = -x", "neg = Neg(x)"), ("return x * self.w", "y = Mul(neg, w)")],
        constants="float w = {nan}",
    )
    error = error_of("m.onnx")
    assert (error["value"], error["source"]) == ("w", at(4))


@pytest.mark.parametrize("as_text", [False, True])
def test_branches_that_share_a_name_and_a_function_without_traces(as_text):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "f" : 1]>
        g (float[4] x, bool c) => (float[4] y, float[4] z) <float zero = {0}> {
          y = If (c) <then_branch = a () => (float[4] r) { r = Neg(x) }, else_branch = b () => (float[4] r) { r = Div(x, zero) }>
          z = f.Ratio(x, zero)
        }
        <domain: "f", opset_import: ["" : 18]> Ratio (p, q) => (r) { r = Div(p, q) }
    """)  # noqa: E501
    branches = [each.g.node[0] for each in model.graph.node[0].attribute]
    for line, node in enumerate([*branches, model.graph.node[1]], 10):
        node.metadata_props.add(key=TRACE, value=trace_of(("/a/net.py", line, "forward", "code")))
    onnx.save(model, name := "m.onnx")
    if as_text:
        nanlint("convert", name, name := "m.onnxtxt")
    findings = nanlint("check", name, "--format", "json").json["findings"]
    assert sorted(each["source"]["line"] for each in findings) == [11, 12]


def test_annotations_go_on_the_python_file_of_another_machine():
    export("out/m.onnx", BAD_TRIU, "src/pkg/net.py", recorded="/home/ci/build/src/pkg/net.py")
    found = annotation_of("out/m.onnx")
    assert (found["file"], found["line"], found["col"]) == ("src/pkg/net.py", str(SOFTMAX), "9")
    assert found["message"].startswith("in out/m.onnx, at `softmax`: `Softmax` gives NaN")
    assert f"\ncause: src/pkg/net.py:{TRIU}: " in found["message"]
    (result,) = nanlint("check", "out/m.onnx", "--format", "sarif").json["runs"][0]["results"]
    places = [each["physicalLocation"] for each in (*result["locations"], *result["relatedLocations"])]
    assert [(each["artifactLocation"]["uri"], each["region"]["startLine"]) for each in places] == [
        ("src/pkg/net.py", SOFTMAX),
        ("out/m.onnx", 1),
    ]
    flow = [each["location"] for each in result["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert {each["message"]["text"]: each["physicalLocation"]["region"]["startLine"] for each in flow}[
        "triu"
    ] == TRIU


def test_a_line_that_has_moved_is_followed_and_one_that_has_changed_is_said_to():
    export("m.onnx", BAD_TRIU)
    python = Path("net.py")
    python.write_bytes(b"\xef\xbb\xbfimport math\r\n\r\n" + python.read_bytes().replace(b"\n", b"\r\n"))
    assert annotation_of("m.onnx")["line"] == str(SOFTMAX + 2)
    assert error_of("m.onnx")["source"] == at(SOFTMAX)
    python.write_bytes(python.read_bytes().replace(b"softmax", b"sigmoid"))
    assert (
        f"net.py:{SOFTMAX + 2}, in `forward`, which has changed since the export"
        in nanlint("check", "m.onnx").out
    )


def test_a_namesake_is_not_taken_for_the_file():
    export("m.onnx", BAD_TRIU, recorded="/elsewhere/net.py")
    Path("net.py").write_text("pass\n" * 20)
    found = annotation_of("m.onnx")
    assert found["file"] == "m.onnx"
    assert f"source: /elsewhere/net.py:{SOFTMAX}: weights = " in found["message"]


def test_a_package_that_was_installed_from_the_checkout():
    export("m.onnx", BAD_TRIU, "src/pkg/net.py", recorded="/env/lib/python3.12/site-packages/pkg/net.py")
    assert annotation_of("m.onnx")["file"] == "src/pkg/net.py"


def test_the_whole_checkout_counts_from_a_folder_inside_it(monkeypatch):
    export("models/m.onnx", BAD_TRIU)
    monkeypatch.chdir("models")
    assert "../net.py" not in nanlint("check", "m.onnx").out
    subprocess.run(["git", "init", "-q", ".."], check=True)
    assert f"= source: ../net.py:{SOFTMAX}," in nanlint("check", "m.onnx").out


@pytest.mark.parametrize(
    "recorded", ["{outside}", "../net.py", "a/../../net.py", "link/net.py", "linked.py", "pipe.py", "a\0.py"]
)
def test_nothing_outside_the_workspace_is_opened(folder, monkeypatch, recorded):
    export("work/m.onnx", BAD_TRIU, recorded=recorded.format(outside=folder / "net.py"))
    monkeypatch.chdir("work")
    Path("link").symlink_to(folder)
    Path("linked.py").symlink_to(folder / "net.py")
    os.mkfifo("pipe.py")
    monkeypatch.setattr("tokenize.open", lambda path: pytest.fail(f"{path} was opened"))
    assert annotation_of("m.onnx")["file"] == "m.onnx"


def test_metadata_stays_text():
    hostile = "\x1b[2J<img src=x onerror=alert(1)>%0A::error::[a](b){0}"
    with_traces(
        export("m.onnx", BAD_TRIU),
        f'File "/a/{hostile}.py", line 3, in {hostile}\n    {hostile}\r::warning::x',
    )
    for format_name in "text", "github", "sarif", "html":
        out = nanlint("check", "m.onnx", "--format", format_name).out
        assert "onerror" in out
        assert not {"\x1b", "\r"} & set(out)
    assert len(nanlint("check", "m.onnx", "--format", "github").out.splitlines()) == 1
    assert not list(tree_of(out).iter("img"))


def test_the_layers_of_one_line_share_an_annotation():
    export(
        "m.onnx",
        [
            (
                "return (x / 0) + (-x / 0)",
                "div = Div(x, zero) neg = Neg(x) div_1 = Div(neg, zero) y = Add(div, div_1)",
            )
        ],
    )
    assert len(nanlint("check", "m.onnx", "--format", "github").out.splitlines()) == 1
    assert "this line gives 1 more such finding" in annotation_of("m.onnx")["message"]
    results = nanlint("check", "m.onnx", "--format", "sarif").json["runs"][0]["results"]
    assert len({each["partialFingerprints"]["primaryLocationLineHash"] for each in results}) == 2


def python_on_page(*args):
    return " ".join(
        text_of(each) for each in having(tree_of(nanlint(*args, "--format", "html").out), "python")
    )


def test_the_page_of_check():
    shown = python_on_page("check", export("m.onnx", BAD_TRIU))
    assert f"net.py:{SOFTMAX}" in shown
    assert BAD_TRIU[1][0] in shown


def test_probe():
    args = "probe", export("m.onnx", BAD_TRIU), "--budget", "20"
    (finding,) = nanlint(*args, "--format", "json").json["findings"]
    assert finding["source"] == at(SOFTMAX)
    assert at(TRIU) in [step.get("source") for step in finding["path"]]
    assert f"= source: net.py:{SOFTMAX}," in nanlint(*args).out
    assert BAD_TRIU[4][0] in python_on_page(*args)


def test_parity():
    args = "parity", export("m.onnx", NORM), "--transform", "f16", "--range", "x=2:4"
    (comparison,) = nanlint(*args, "--format", "json").json["comparisons"]
    assert (comparison["culprit"], comparison["source"], comparison["module"]) == ("pow_1", at(4), "block.0")
    assert "  source: net.py:4, in `forward`\n" in nanlint(*args).out
    assert NORM[1][0] in python_on_page(*args)


def test_parity_takes_the_line_from_the_side_that_has_one():
    model = onnx.load(export("b.onnx", NORM))
    for node in model.graph.node:
        del node.metadata_props[:]
    model.graph.node[3].op_type = "Abs"
    onnx.save(model, "a.onnx")
    (comparison,) = nanlint("parity", "a.onnx", "b.onnx", "--format", "json").json["comparisons"]
    assert (comparison["culprit"], comparison["source"]) == ("sqrt", at(5))


def test_halve():
    args = "halve", export("m.onnx", NORM), "--range", "x=2:4"
    kept = {each["value"]: each["source"] for each in nanlint(*args, "--format", "json").json["kept"]}
    assert kept["pow_1"] == at(4)
    assert f"      net.py:4: {NORM[1][0]}\n" in nanlint(*args).out
    assert NORM[1][0] in python_on_page(*args)


@pytest.mark.parametrize(("above", "is_edited"), [(0, True), (2, False), (9, False), (9, True)])
def test_the_same_code_in_another_class_is_not_the_line(above, is_edited):
    export("m.onnx", BAD_TRIU)
    own = Path("net.py").read_text()
    twin = f"class Other:\n    def forward(self, scores):\n        {BAD_TRIU[4][0]}\n"
    Path("net.py").write_text("\n" * above + (own.replace("softmax", "sigmoid") if is_edited else own) + twin)
    found = annotation_of("m.onnx")
    assert (found["line"], "changed since" in found["message"]) == (str(SOFTMAX + above), is_edited)


def test_each_line_that_shares_a_constant_is_named():
    steps = [("a = x + 1e9", "add = Add(x, huge)"), ("return a * 1e9", "y = Mul(add, huge)")]
    export("m.onnx", steps, constants="float huge = {1e9}")
    for format_name in "text", "github", "sarif", "html":
        out = nanlint("check", "m.onnx", "--precision", "f16", "--format", format_name).out
        assert all(code in out for code, _ in steps)
