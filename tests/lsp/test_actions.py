"""Quick fixes, suppressions and fix-all."""

import onnx.checker
import onnx.parser
import pytest
from support import editing
from support.command import nanlint
from support.editing import case, codes
from support.lsp_client import ServerError

FIX_ALL = "source.fixAll.nanlint"
MIXED = editing.onnx(
    "  a = Add(x, c)  # 😋 stays\n  b = Mul(a, c)\n  log = Log(zero)\n  y = Add(b, log)",
    inputs="float[2,3] x, float[2,1] c",
    values="float zero = {0}",
)


def only_warning(document):
    (warning,) = document.diagnostics()
    return warning


@pytest.mark.parametrize("name", ["gate_over_middle_axis", "rlx_broadcast_channel"])
@pytest.mark.parametrize("title", ["Expand", "on this line", "in this file"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_each_action_clears_its_finding(opened, name, title, line_end):
    document = opened(case(name).replace("\n", line_end))
    warning = only_warning(document)
    (action,) = (
        each for each in document.actions(warning["range"], only=["quickfix"]) if title in each["title"]
    )
    assert action["diagnostics"] == [warning]
    assert action["isPreferred"] == (title == "Expand")
    document.apply(action["edit"])
    assert document.diagnostics() == []
    assert document.text.count("\n") == document.text.count(line_end)


def test_fixes_are_offered_anywhere_on_the_line_and_nowhere_else(opened):
    document = opened(case("gate_over_middle_axis"))
    start = document.text.index("  gated =")
    assert document.actions(document.range(start, start), only=["quickfix"])
    assert document.actions(document.range(0, 0), only=["quickfix"]) == []


def test_an_unsafe_fix_says_so_and_is_not_preferred(opened):
    document = opened(MIXED)
    (error,) = (each for each in document.diagnostics() if each["severity"] == 1)
    fix = document.actions(error["range"])[0]
    assert "unsafe" in fix["title"].lower() or "changes" in fix["title"]
    assert not fix["isPreferred"]


@pytest.mark.parametrize("kind", ["source", "source.fixAll", FIX_ALL])
def test_fix_all_applies_only_the_safe_fixes(opened, kind):
    document = opened(MIXED)
    (action,) = document.actions(document.range(0, 0), only=[kind])
    document.apply(action["edit"])
    assert codes(document.diagnostics()) == ["non-finite-fold"]
    assert "# 😋 stays" in document.text
    onnx.checker.check_model(onnx.parser.parse_model(document.text), full_check=True)


def test_fix_all_is_written_only_when_it_is_chosen(client, opened):
    document = opened(MIXED)
    (action,) = document.actions(document.range(0, 0))
    assert "edit" not in action
    document.apply(client.request("codeAction/resolve", action)["edit"])
    assert codes(document.diagnostics()) == ["non-finite-fold"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("only", [None, [FIX_ALL]])
def test_fix_all_also_makes_the_fixes_that_others_uncover(opened, line_end, only):
    text = editing.onnx(
        "  a = LeakyRelu<alpha = 1>(x)  # 😋\n  dead = Mul(x, c)\n  b = Gemm<alpha = 1, beta = 2>(a, w)\n"
        "  y = Add(b, c)",
        inputs="float[2,3] x, float[2,1] c, float[3,3] w",
    )
    document = opened(text.replace("\n", line_end))
    (action,) = (
        each for each in document.actions(document.range(0, 0), only=only) if each["kind"] == FIX_ALL
    )
    fixed = nanlint("check", "--fix", "-", stdin=document.text.encode()).out
    document.apply(document.edit_of(action))
    assert (document.diagnostics(), document.text) == ([], fixed)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("  y = Relu(x)", "Nothing to fix: there are no errors or warnings."),
        ("  y = Relu(x, x)", "Nothing to fix automatically: 1 finding must be mended by hand."),
        (
            "  log = Log(zero)\n  y = Add(x, log)",
            "No safe fix is left. 1 finding has a fix that changes results",
        ),
    ],
)
def test_fix_all_says_why_it_does_nothing_unless_a_save_asked(client, opened, body, reason):
    document = opened(editing.onnx(body, values="float zero = {0}"))
    start = document.range(0, 0)
    (action,) = document.actions(start, only=[FIX_ALL], triggerKind=1)
    assert action["disabled"]["reason"].startswith(reason)
    assert document.actions(start, only=["source.fixAll"], triggerKind=2) == []
    assert document.actions(start) == client.received("window/showMessage") == []
    document.execute("nanlint.applyFixes")
    assert client.notification("window/showMessage")["message"].startswith(reason)
    assert client.received("workspace/applyEdit") == []


def test_the_command_applies_the_safe_fixes_or_says_that_the_editor_refused(client, opened, monkeypatch):
    document = opened(MIXED)
    with monkeypatch.context() as patch, pytest.raises(ServerError, match="did not apply"):
        patch.setitem(client.replies, "workspace/applyEdit", {"result": {"applied": False}})
        document.execute("nanlint.applyFixes")
    client.unread.clear()
    document.execute("nanlint.applyFixes")
    document.apply(client.notification("workspace/applyEdit")["edit"])
    assert codes(document.diagnostics()) == ["non-finite-fold"]


@pytest.mark.parametrize(
    ("command", "options", "cause"),
    [
        ("applyFixes", {"like": "first"}, "must be the index"),
        ("applyFixes", {"like": 0, "offered": -1}, "has changed"),
        ("applyFixes", [1], "object of options"),
        ("applyEdit", {}, "has changed"),
        ("ignoreRule", {"rule": "broadcast"}, "unknown rule"),
    ],
)
def test_bad_arguments_are_refused(opened, command, options, cause):
    with pytest.raises(ServerError, match=cause):
        opened(MIXED).execute(f"nanlint.{command}", options)
