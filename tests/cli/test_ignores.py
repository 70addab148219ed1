"""`ignores` and `per-file-ignores` hide what they name, and nothing else."""

from pathlib import Path

import onnx
import pytest
from support.command import nanlint, write_graph

from nanlint_server import check
from nanlint_server.formats.files import read_source
from nanlint_server.lint.files import lint_source
from nanlint_server.lsp.preferences import read_preferences
from nanlint_server.settings.files import for_file
from nanlint_server.settings.tables import from_mapping

RULE = "non-finite-fold"
MODULES = ("enc.layers.1", "enc.layers.10", "head")


def export(path, is_traced):
    """A fault in each module, recorded as one of PyTorch's two exporters does."""
    sums = "".join(f"log_{n} = Log(zero) y{n} = Add(x, log_{n}) " for n in range(3))
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> g (float[2] x) => (float[2] y0, float[2] y1, float[2] y2)'
        f"<float zero = {{0}}> {{ {sums} }}"
    )
    for n, module in enumerate(MODULES):
        log, add = model.graph.node[2 * n : 2 * n + 2]
        if is_traced:
            log.name = f"/{module.replace('.', '/', 1)}/Log"
            log.output[0] = add.input[1] = f"{log.name}_output_0"
        else:
            log.name = f"node_log_{n}"
            scopes = ["", *dict.fromkeys([module.partition(".")[0], module]), "log"]
            log.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(scopes))
    onnx.save(model, path)


@pytest.fixture
def graphs(request):
    export("m.onnx", request.param == "traced")
    assert nanlint("convert", "m.onnx", "long.onnxtxt").status == 0
    assert nanlint("convert", "m.onnx", "short.onnxtxt", "--short-names").status == 0
    return ["m.onnx", "long.onnxtxt", "short.onnxtxt"]


def spoiled(path):
    """The numbers of the modules whose fault is reported."""
    return "".join(each["path"][-1]["value"][1:] for each in check(path)["findings"] if each["rule"] == RULE)


def ignore(keys, rule=RULE):
    Path("nanlint.toml").write_text(f"[[ignores]]\nrules = ['{rule}']\nreason = 'known'\n{keys}")


@pytest.mark.parametrize("graphs", ["traced", "dynamo"], indirect=True)
def test_a_module_covers_those_inside_it(graphs):
    left = {
        "enc": "2",
        "enc.layers": "2",
        "enc.layers.1": "12",
        "*.10": "02",
        "h*": "01",
        "en": "012",
        "layers": "012",
    }
    for pattern, wanted in left.items():
        ignore(f"modules = ['{pattern}']")
        assert [spoiled(graph) for graph in graphs] == [wanted] * 3, pattern


@pytest.mark.parametrize(
    ("graphs", "names"),
    [("traced", ["/head/Log", "/head/Log_output_0"]), ("dynamo", ["node_log_2", "log_2"])],
    indirect=["graphs"],
)
def test_values_match_the_exported_names(graphs, names):
    for name, wanted in {**dict.fromkeys(names, "01"), "Log": "012"}.items():
        ignore(f"values = ['{name}']")
        assert [spoiled(graph) for graph in graphs] == [wanted] * 3, name


def test_every_key_must_match():
    Path("sub").mkdir()
    for path in ("m.onnx", "sub/m.onnx"):
        export(path, is_traced=False)
    ignore("files = ['sub/']\nmodules = ['enc']\nvalues = ['log_1', 'log_2']")
    assert (spoiled("m.onnx"), spoiled("sub/m.onnx")) == ("012", "02")
    assert lint_source(read_source("sub/m.onnx"), for_file("sub/m.onnx")[0]).silenced == 1
    ignore("files = ['*']", rule="unused-value")
    assert spoiled("m.onnx") == "012"


def test_per_file_ignores():
    for path in ("old.onnx", "new.onnx"):
        export(path, is_traced=False)
    Path("pyproject.toml").write_text(
        f"[tool.nanlint]\nranges.z = [0, 1]\n[tool.nanlint.per-file-ignores]\n'old.*' = ['{RULE}']"
    )
    assert nanlint("check", "old.onnx", "--select", RULE).status == 0
    ran = nanlint("check", "old.onnx", "new.onnx", "--format", "json")
    assert {each["file"] for each in ran.json["findings"]} == {"new.onnx"}
    assert ran.err.count("there is no input `z`") == 1


def test_files_that_were_not_held_against_a_path_hide_nothing():
    export("m.onnx", is_traced=False)
    settings, _ = from_mapping({"per-file-ignores": {"other.onnx": [RULE]}}, "here")
    assert len(lint_source(read_source("m.onnx"), settings).findings) == 3


def test_a_function_is_still_reported_for_its_other_callers():
    Path("f.onnxtxt").write_text("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[2] x) => (float[2] a, float[2] b) {
          ["/one/F"] a = my.F(x)
          ["/two/F"] b = my.F(x)
        }
        <domain: "my", opset_import: ["" : 18]>
        F (p) => (q) { zero = Constant<value_float = 0.0>() bad = Log(zero) q = Add(p, bad) }""")
    for modules, status in ((["one"], 1), (["two"], 1), (["one", "two"], 0)):
        ignore(f"modules = {modules}")
        assert nanlint("check", "f.onnxtxt").status == status, modules


def test_an_ignored_finding_is_not_fixed():
    inputs = "float[2,3] x, float[2,1] p, float[2,1] q"
    write_graph("g.onnxtxt", "a = Add(x, p)", "y = Add(a, q)", inputs=inputs)
    ignore("values = ['a']", rule="broadcast-needs-expand")
    assert nanlint("check", "g.onnxtxt", "--fix", "--fail-on", "warning").status == 0
    text = Path("g.onnxtxt").read_text()
    assert ("Expand (p" in text, "Expand (q" in text) == (False, True)


ENTRY = f"[[ignores]]\nrules = ['{RULE}']\nfiles = ['*']\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ENTRY + "module = ['head']", "has no effect: unknown key `module`; did you mean `modules`?"),
        (ENTRY + "values = []", "`values` is empty"),
        (ENTRY + "values = ''", "in `values`: expected a pattern"),
        (ENTRY + "modules = ['head', 1]", "in `modules`: expected a pattern"),
        (ENTRY.replace("'*'", "'*', '!'"), "in `files`: `!` is not a pattern"),
        (ENTRY.replace(RULE, RULE[:-1]), f"did you mean `{RULE}`?"),
        (ENTRY.replace("ignores", "ignore"), "expected a rule, not a table; an `[[ignores]]` table has"),
        (f"[[ignores]]\nrules = ['{RULE}']", "it names no place"),
        ("[[ignores]]\nfiles = ['*']", "it names no rule"),
        (f"ignores = ['{RULE}']", "`ignore` turns a rule off everywhere"),
        (f"[per_file_ignores]\n'*' = ['{RULE}']", "did you mean `per-file-ignores`?"),
        (f"[per-file-ignores]\n'*' = ['{RULE[:-1]}']", f"did you mean `{RULE}`?"),
        (f"[per-file-ignores]\nm.onnx = ['{RULE}']", "quote the pattern"),
        (f"[per-file-ignores]\n'!a' = ['{RULE}']", "needs a pattern before it"),
    ],
)  # fmt: skip
def test_a_mistake_is_named_and_hides_nothing(text, message):
    export("m.onnx", is_traced=False)
    Path("nanlint.toml").write_text(text)
    ran = nanlint("check", "m.onnx", "--format", "json")
    assert ran.rules == [RULE] * 3
    assert message in ran.err
    assert ran.err.count("\n") == 1


def test_the_editor_keeps_those_of_the_file_and_has_none_of_its_own():
    export("m.onnx", is_traced=False)
    ignore("files = ['m.onnx']\nmodules = ['head']")
    preferences = read_preferences({"per-file-ignores": {"*": [RULE]}, "target": "ncnn"})
    assert "`per-file-ignores` belongs in `nanlint.toml`" in preferences.messages[0]
    settings, _ = preferences.over(for_file("m.onnx")[0])
    assert [each.value for each in lint_source(read_source("m.onnx"), settings).findings] == [
        "log_0",
        "log_1",
    ]


def test_the_summary_counts_them():
    export("m.onnx", is_traced=True)
    ignore("modules = ['enc']")
    assert "Found 1 error in 1 file (6 nodes); 2 findings ignored." in nanlint("check", "m.onnx").out


def test_probe_hides_them_too():
    write_graph("g.onnxtxt", '["/head/Log"] y = Log(x)')
    ignore("modules = ['other']", rule="reachable-non-finite")
    assert nanlint("probe", "g.onnxtxt").status == 1
    ignore("modules = ['head']", rule="reachable-non-finite")
    ran = nanlint("probe", "g.onnxtxt")
    assert ran.status == 0
    assert "hidden by an ignore in the settings file" in ran.out


def test_a_constant_stays_reported_for_a_module_that_is_not_ignored():
    statements = '["/enc/Add"] a = Add(x, huge)', '["/head/Mul"] y = Mul(a, huge)'
    write_graph("g.onnxtxt", "huge = Constant <value = float {1e9}> ()", *statements)

    def modules(*ignored):
        ignore(f"modules = {list(ignored)}", rule="precision-overflow")
        findings = nanlint("check", "g.onnxtxt", "--precision", "f16", "--format", "json").json["findings"]
        return [each["module"] for each in findings if each["value"] == "huge"]

    assert (modules("enc"), modules("head"), modules("enc", "head")) == (["head"], ["enc"], [])
