"""What an editor's list of problems shows: repeats as one, short paths, plain words and a link."""

import re
from pathlib import Path

import onnxruntime
import pytest
from onnx.parser import parse_model
from pygls.uris import to_fs_path
from support.command import nanlint
from support.editing import case, codes, onnx
from support.files import CASES, HEALTHY_MODELS, ROOT, model_path
from support.lsp_client import Client, ServerError

from nanlint_server import check

RULE = "broadcast-needs-expand"
FAULTS = ROOT / "tests" / "faults"


def layers(count, layer, **graph):
    """`layer` reads `{a}` and gives `{b}`."""
    body = "".join(f"  {layer.format(a=f'v{n}', b=f'v{n + 1}')}\n" for n in range(count))
    return onnx(f"{body}  y = Relu(v{count})", **{"inputs": "float[2,3] v0, float[2,1] c", **graph})


GATES = layers(12, "{b} = Mul({a}, c)")
NORMS = layers(
    4,
    "{b}e = Constant<value = float16 {{0}}>()\n  {b}s = Abs({a})\n"
    "  {b}g = Add({b}s, {b}e)\n  {b} = Div({a}, {b}g)",
    inputs="float16[2,3] v0",
    outputs="float16[2,3] y",
)


def listed(document):
    """VS Code lists no hints."""
    return [each for each in document.diagnostics() if each["severity"] < 4]


def rows(document):
    """One for the file, one for each problem, and one for each of its related places."""
    return 1 + sum(1 + len(each.get("relatedInformation", ())) for each in listed(document))


def action_on(document, diagnostic, title):
    (action,) = (each for each in document.actions(diagnostic["range"]) if each["title"].startswith(title))
    return action


def test_repeats_are_one_warning_that_lists_a_few_and_counts_the_rest(opened):
    document = opened(GATES)
    first, *others = document.diagnostics()
    assert [each["severity"] for each in (first, *others)] == [2] + [4] * 11
    assert "(and 11 more like it)" in first["message"]
    related = first["relatedInformation"]
    assert [each["location"]["range"] for each in related] == [each["range"] for each in others[:3]]
    assert "8 places not listed" in related[-1]["message"]
    assert all("this is a warning" in each["message"] for each in others)


def test_a_repeat_keeps_its_fix_and_the_next_takes_the_place_of_the_first(opened):
    document = opened(GATES)
    for index, more in ((5, 10), (0, 9)):
        diagnostic = document.diagnostics()[index]
        action = action_on(document, diagnostic, "Expand")
        assert action["diagnostics"] == [diagnostic]
        document.apply(action["edit"])
        (warning,) = listed(document)
        assert f"(and {more} more like it)" in warning["message"]


def test_errors_and_different_faults_are_never_folded(opened, tmp_path):
    body = "".join(
        f"  {op}0 = {op}(minus)\n  {op}1 = Add(x, {op}0)\n  {op}2 = Relu({op}1)\n"
        for op in ("Log", "Reciprocal")
    )
    different = opened(
        onnx(
            f"{body}  y = Add(Log2, Reciprocal2)".replace("Reciprocal2 = Relu", "Reciprocal2 = Tanh"),
            values="float minus = {0}",
        ),
        "two.onnxtxt",
    )
    assert [each["severity"] for each in different.diagnostics()] == [2, 2]
    (tmp_path / "nanlint.toml").write_text(f'severity = {{ {RULE} = "error" }}')
    assert [each["severity"] for each in opened(GATES).diagnostics()] == [1] * 12


def test_one_action_fixes_a_pattern_and_leaves_the_rest(opened):
    text = GATES.replace("  y = Relu(v12)", "  spare = Neg(v0)\n  y = Relu(v12)")
    document = opened(text)
    document.apply(document.edit_of(action_on(document, document.diagnostics()[7], "Fix all 12 like it")))
    assert codes(document.diagnostics()) == ["unused-value"]
    feeds = {"v0": [[1.0, 2, 3], [4, 5, 6]], "c": [[2.0], [0.5]]}
    before, after = (
        onnxruntime.InferenceSession(parse_model(each).SerializeToString()).run(None, feeds)[0].tolist()
        for each in (text, document.text)
    )
    assert before == after


def test_another_rule_folds_too_and_its_fix_for_all_says_that_it_changes_results(opened):
    document = opened(NORMS)
    (warning,) = listed(document)
    assert codes(document.diagnostics()) == ["vanishing-epsilon"] * 4
    action = action_on(document, warning, "Fix all 4 like it (changes the result)")
    assert not action["isPreferred"]
    document.apply(document.edit_of(action))
    assert document.diagnostics() == []


def test_a_fix_for_all_is_refused_once_the_text_has_changed(opened):
    document = opened(GATES)
    action = action_on(document, document.diagnostics()[0], "Fix all")
    document.replace(0, 0, "\n")
    with pytest.raises(ServerError, match="has changed"):
        document.edit_of(action)


@pytest.mark.parametrize("name", HEALTHY_MODELS)
def test_a_healthy_model_takes_at_most_ten_rows_and_loses_no_finding(opened, name):
    document = opened(model_path(name).read_text())
    assert rows(document) <= 10
    assert codes(document.diagnostics()) == [each["rule"] for each in check(model_path(name))["findings"]]


def test_short_names_take_no_more_rows(opened, tmp_path):
    short = tmp_path / "short.onnxtxt"
    assert nanlint("convert", "--short-names", model_path("smollm2_135m_legacy_sdpa"), short).status == 0
    assert 1 < rows(opened(short.read_text(), short.name)) <= 10


def turn_off(client, document):
    command = action_on(document, document.diagnostics()[0], f"Turn {RULE} off in")["command"]
    client.request("workspace/executeCommand", {key: command[key] for key in ("command", "arguments")})
    return client.notification("window/showMessage")["message"]


@pytest.mark.parametrize("name", ["g.onnxtxt", "g.onnx"])
def test_turning_the_rule_off_holds_for_the_command_line(client, opened, tmp_path, name):
    path = tmp_path / name
    path.write_bytes(parse_model(GATES).SerializeToString() if name == "g.onnx" else GATES.encode())
    document = opened(GATES, name)
    assert str(tmp_path / "nanlint.toml") in turn_off(client, document)
    assert document.next_diagnostics() == check(path)["findings"] == []


def test_a_new_settings_file_goes_in_the_project_and_the_editors_own_settings_are_named(tmp_path):
    (tmp_path / "models").mkdir()
    with Client({"severity": {RULE: "warning"}}) as client:
        added = [{"uri": tmp_path.as_uri(), "name": "project"}]
        client.notify("workspace/didChangeWorkspaceFolders", {"event": {"added": added, "removed": []}})
        document = client.open(tmp_path / "models" / "g.onnxtxt", GATES)
        assert "the editor's own settings turn it on again" in turn_off(client, document)
    assert [each.relative_to(tmp_path) for each in tmp_path.rglob("*.toml")] == [Path("nanlint.toml")]


def test_a_long_path_keeps_the_steps_that_matter_and_counts_the_others(opened):
    def run(name, count):
        return "".join(f"  {name}{n + 1} = Identity({name}{n})\n" for n in range(count))

    body = (
        f"  a0 = Log(zero)\n{run('a', 30)}  b0 = Add(x, a30)\n{run('b', 30)}  c0 = Sin(b30)\n{run('c', 30)}"
    )
    document = opened(onnx(f"{body}  y = Neg(c30)", values="float zero = {0}"))
    (error,) = listed(document)
    assert [
        (document.words(each["location"]["range"]), each["message"]) for each in error["relatedInformation"]
    ] == [
        ("zero", "cause: is 0 ('zero')"),
        ("a0", "culprit: gives -Inf ('a0')"),
        ("b0", "then, after 30 more steps: 'Add' brings it into runtime data ('b0')"),
        ("c0", "then, after 30 more steps: 'Sin' passes it on as NaN ('c0')"),
        ("y", "then, after 30 more steps: this output is spoiled ('y')"),
    ]


def test_every_case_reads_as_plain_text_and_links_to_its_page(opened):
    seen = set()
    for path in sorted([*CASES.glob("*.onnxtxt"), *CASES.glob("*.rlx"), *FAULTS.rglob("*.onnxtxt")]):
        document = opened(path.read_text().replace("|", ""), f"{path.parent.name}_{path.name}")
        for each in document.diagnostics():
            texts = [each["message"], *(step["message"] for step in each.get("relatedInformation", ()))]
            texts += [action["title"] for action in document.actions(each["range"])]
            assert not re.search(r"`|\] \((every element|all |(\S+) of \2 )", "\n".join(texts)), texts
            page = Path(to_fs_path(each["codeDescription"]["href"]))
            assert page.read_text().startswith(f"# {each['code']}\n")
            seen.add(each["code"])
    assert len(seen) > 10


def test_a_long_name_does_not_come_before_the_fault(opened):
    name = "/encoder/layer.0/attention/self/a`b`c/Add_output_0"
    (error,) = opened(onnx(f'  y = Relu("{name}")')).diagnostics()
    assert error["message"].startswith(f"undefined value: '{name}' is not defined")


def test_what_parity_blames_has_a_page_and_no_comment_to_ignore_it(opened):
    document = opened(f"# nanlint: ignore-file {RULE}\n{case('gate_over_middle_axis')}")
    assert document.diagnostics() == []
    document.execute("nanlint.parity", {"against": "modulo"})
    (blamed,) = document.next_diagnostics()
    assert Path(to_fs_path(blamed["codeDescription"]["href"])).read_text().startswith("# parity\n")
    assert document.actions(blamed["range"]) == []
    assert "Only the parity command" in nanlint("explain", "parity").out
