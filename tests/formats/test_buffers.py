"""`nanlint buffer`: a binary that is opened as text and saved again."""

import os
import re
import resource
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from support.annotated import FEEDS, annotated, exactly
from support.command import finish, nanlint, start
from support.files import real_minilm
from support.rlx import normal
from support.running import with_header

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore:The onnxtxt format")]
WEIGHT = re.compile(r"  float\[300\] b0_scale_weight = .*\n")


def opened(name="m.onnx", model=None, **saving):
    if not Path(name).exists():
        onnx.save(model or annotated(), name, **saving)
    ran = nanlint("buffer", "open", name)
    assert (ran.status, ran.err) == (0, "")
    return ran.json


def save(text, *flags, name="m.onnx"):
    return nanlint("buffer", "save", name, *flags, stdin=text.encode())


def saved(text, *flags, name="m.onnx"):
    ran = save(text, *flags, name=name)
    assert (ran.status, ran.err) == (0, "")
    return ran.json


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refusal(text, *flags, status=2, name="m.onnx"):
    before = contents()
    ran = save(text, *flags, name=name)
    assert (ran.status, ran.out, contents()) == (status, "", before)
    return ran.err


def run(name):
    return onnxruntime.InferenceSession(name).run(None, FEEDS)[0]


def with_large_weights():
    """Large enough to be mapped, and with each way in which a binary stores elements."""
    model = annotated()
    packed = helper.make_tensor("packed", onnx.TensorProto.INT4, [601], [index % 7 for index in range(601)])
    payload = helper.make_tensor("payload", 1, [1], np.uint32([0x7FC00123]).tobytes(), raw=True)
    listed = helper.make_tensor("listed", 1, [400], normal(400))
    twins = (
        numpy_helper.from_array(normal(300, 400).reshape(shape), f"twin{shape[0]}")
        for shape in ([300, 400], [400, 300])
    )
    model.graph.initializer.extend([packed, payload, listed, *twins])
    return model


@pytest.mark.parametrize("name", ["m.onnx", "M é.ONNX"])
def test_an_untouched_save_changes_nothing(name):
    onnx.save(with_large_weights(), name, "protobuf")
    os.chmod(name, 0o640)
    buffer = opened(name)
    onnx.parser.parse_model(buffer["text"])
    assert (buffer["writable"], buffer["warnings"]) == (True, [])
    assert saved(buffer["text"], "--stamp", buffer["stamp"], name=name)["warnings"] == []
    assert exactly(onnx.load(name, "protobuf")) == exactly(with_large_weights())
    assert (os.listdir(), os.stat(name).st_mode & 0o777) == ([name], 0o640)
    assert opened(name)["text"] == buffer["text"]


def test_minilm_behind_a_link_keeps_every_node_and_weight():
    os.mkdir("blobs")
    os.mkdir("snapshot")
    Path("blobs/abc").write_bytes(real_minilm().read_bytes())
    os.symlink("../blobs/abc", name := "snapshot/model.onnx")
    saved(opened(name)["text"], name=name)
    assert (os.path.islink(name), os.listdir("blobs")) == (True, ["abc"])
    assert exactly(onnx.load(name)) == exactly(onnx.load(real_minilm()))


def test_the_text_holds_through_saves_a_renamed_weight_and_undo():
    buffer, before = opened(), run("m.onnx")
    edited = (
        buffer["text"].replace("b0_scale_weight =", "gain =").replace("(x, b0_scale_weight)", "(x, gain)")
    )
    stamp = saved(edited.replace("= Mul", "= Div"), "--stamp", buffer["stamp"])["stamp"]
    assert [each.name for each in onnx.load("m.onnx").graph.initializer] == ["gain"]
    assert not np.array_equal(run("m.onnx"), before)
    saved(buffer["text"], "--stamp", stamp)
    assert exactly(onnx.load("m.onnx")) == exactly(annotated())


def test_external_weights_stay_where_they_are():
    text = opened(save_as_external_data=True, location="weights")["text"]
    before, weights = run("m.onnx"), os.stat("weights")
    saved(text.replace("= Neg", "= Abs"))
    assert (sorted(os.listdir()), os.stat("weights").st_mtime_ns) == (
        ["m.onnx", "weights"],
        weights.st_mtime_ns,
    )
    np.testing.assert_array_equal(run("m.onnx"), before)
    assert "`elsewhere` is absent" in refusal(text.replace('"weights"', '"elsewhere"'))
    assert "needs its `digest`" in refusal(text.replace('"weights"', '"m.onnx"'))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("(x, b0_scale_weight)", "(x,, 1"), r"m.onnx:\d+: syntax"),
        (lambda text: "", "syntax"),
        (lambda text: text[text.index(">\n") + 2 :], "needs a header"),
        (lambda text: WEIGHT.sub("", text), "would delete the weight `block.0.scale.weight`"),
        (lambda text: text.replace("float[300] b0", "float[301] b0"), "1,200 bytes .* needs 1,204"),
        (lambda text: text.replace('"digest": "', '"digest": "0'), "no longer holds this weight"),
        (lambda text: text.replace("details 1", "details 7"), "version 7"),
    ],
)
def test_a_text_that_would_spoil_the_binary_is_refused(change, message):
    assert re.search(message, refusal(change(opened()["text"])))


def test_a_weight_that_is_meant_to_go_is_named():
    text = WEIGHT.sub("", opened()["text"]).replace("(x, b0_scale_weight)", "(x, x)")
    assert saved(text)["warnings"] == ["1 weight was deleted from m.onnx, such as `block.0.scale.weight`"]


@pytest.mark.parametrize("put_in", ["  float[300] other = {" + "1, " * 299 + "1},\n", None])
def test_a_weight_is_missed_whatever_takes_its_place(put_in):
    text = opened(model=with_large_weights())["text"]
    if put_in:
        assert "would delete the weight `block.0.scale.weight`" in refusal(WEIGHT.sub(put_in, text))
    else:
        weight, twin = (re.search(rf'{name} = .*"(\w+)"]', text)[1] for name in ("scale_weight", "twin300"))
        text = text.replace(weight, twin).replace("float[300] b0", "float[400, 1, 300] b0")
        assert "`block.0.scale.weight`" in saved(text)["warnings"][0]


def test_a_save_without_the_details_says_what_it_cost_and_can_be_undone():
    text = opened()["text"]
    assert "has lost any original names" in saved(text.partition("# nanlint-details")[0])["warnings"][0]
    assert saved(text)["warnings"] == []
    assert exactly(onnx.load("m.onnx")) == exactly(annotated())


def test_a_read_only_file_opens_as_such():
    opened()
    os.chmod("m.onnx", 0o444)
    assert (opened()["writable"], opened()["warnings"]) == (False, ["m.onnx is read-only"])


def test_a_binary_that_changed_on_disk_is_noticed():
    buffer, newer = opened(), annotated()
    newer.doc_string = "exported again"
    onnx.save(newer, "m.onnx")
    assert "changed on disk" in refusal(buffer["text"], "--stamp", buffer["stamp"], status=3)
    saved(buffer["text"])
    assert onnx.load("m.onnx").doc_string == "the model"


def test_the_weights_of_a_later_export_are_never_mixed_in():
    buffer, newer = opened(), annotated()
    newer.graph.initializer[0].raw_data = bytes(1200)
    onnx.save(newer, "m.onnx")
    assert "no longer holds this weight" in refusal(buffer["text"])
    os.remove("m.onnx")
    assert "that holds this weight is absent" in refusal(buffer["text"])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "is truncated"),
        (lambda data: data[:3], "is truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (lambda data: b"PK\3\4" + data, "zip archive"),
    ],
)
def test_a_damaged_binary_opens_with_its_message_and_stays(spoil, message):
    good = opened()["text"]
    Path("m.onnx").write_bytes(spoil(Path("m.onnx").read_bytes()))
    buffer = opened()
    assert not buffer["writable"]
    assert message in buffer["text"]
    for text in (buffer["text"], good, WEIGHT.sub("", good).replace("(x, b0_scale_weight)", "(x, x)")):
        assert message in refusal(text)


def test_a_binary_that_text_cannot_hold_whole_is_only_saved_under_another_name():
    model = annotated()
    model.graph.quantization_annotation.add(tensor_name="y")
    buffer = opened(model=model)
    assert not buffer["writable"]
    assert "`quantization_annotation`" in buffer["warnings"][0]
    assert "cannot be saved over" in refusal(buffer["text"])
    saved(buffer["text"], "--origin", "m.onnx", name="other.onnx")
    np.testing.assert_array_equal(run("other.onnx"), run("m.onnx"))


@pytest.mark.parametrize("name", ["far/copy.onnx", "far/copy.onnxtxt"])
def test_save_as_takes_the_weights_along(name):
    os.mkdir("far")
    saved(opened()["text"], "--origin", "m.onnx", name=name)
    os.remove("m.onnx")
    assert nanlint("convert", name, "back.onnx").status == 0
    assert exactly(onnx.load("back.onnx")) == exactly(annotated())


def test_carriage_returns_survive_an_editor_or_stop_the_save():
    model = annotated()
    model.metadata_props.add(key="labels", value="cat\r\ndog")
    buffer = opened(model=model)
    saved(buffer["text"].replace("\r\n", "\n"))
    assert (buffer["writable"], exactly(onnx.load("m.onnx"))) == (True, exactly(model))
    model.graph.initializer.append(helper.make_tensor("words", onnx.TensorProto.STRING, [1], [b"a\rb"]))
    buffer = opened("words.onnx", model)
    assert (buffer["writable"], "carriage returns" in buffer["warnings"][0]) == (False, True)


@pytest.mark.parametrize("saving", [{}, {"save_as_external_data": True, "location": "weights"}])
def test_an_unfinished_text_is_kept_with_its_weights_and_outlives_its_model(saving):
    text = opened(model=with_large_weights(), **saving)["text"]
    os.mkdir("far")
    (warning,) = saved(text.replace("= Neg", "= = Neg"), "--origin", "m.onnx", name="far/kept.onnxtxt")[
        "warnings"
    ]
    assert re.match(r"kept.onnxtxt holds the text as it is: m.onnx:\d+: syntax", warning)
    for name in {"m.onnx", "weights"}.intersection(os.listdir()):
        os.remove(name)
    saved(Path("far/kept.onnxtxt").read_text().replace("= = Neg", "= Neg"), "--origin", "far/kept.onnxtxt")
    assert exactly(onnx.load("m.onnx")) == exactly(with_large_weights())


def test_a_weight_that_an_unfinished_text_cannot_take_along_is_counted():
    text = opened()["text"].replace("float[300] b0", "float[300 b0")
    assert "without 1 weight" in saved(text, "--origin", "m.onnx", name="kept.onnxtxt")["warnings"][0]
    assert Path("kept.onnxtxt").read_text() == text


def test_a_model_that_is_replaced_from_another_folder_says_whose_weights_it_has():
    os.mkdir("far")
    onnx.save(annotated(), "far/m.onnx")
    (warning,) = saved(opened()["text"], "--origin", "m.onnx", name="far/m.onnx")["warnings"]
    assert warning == f"m.onnx now has the weights from {os.path.realpath('.')}"


def test_a_long_name_that_was_typed_is_no_loss():
    text = with_header('g (float[2] x) => (float[2] y) { "enc/act" = Neg(x) y = Abs("enc/act") }')
    assert [saved(text)["warnings"] for _ in range(2)] == [[], []]


def test_a_renamed_binary_still_gives_its_weights():
    text = opened()["text"]
    os.rename("m.onnx", "moved.onnx")
    saved(text, name="moved.onnx")
    assert exactly(onnx.load("moved.onnx")) == exactly(annotated())


@pytest.mark.parametrize("is_empty", [True, False])
def test_a_new_file_and_text_under_the_extension_become_a_binary(is_empty):
    text = with_header("g (float[2,300] x, bool c) => (float[2,300] y) { y = Neg(x) }")
    Path("m.onnx").write_text("" if is_empty else text)
    assert (opened()["writable"], opened()["text"]) == (True, Path("m.onnx").read_text())
    saved(text)
    np.testing.assert_array_equal(run("m.onnx"), -FEEDS["x"])


def test_typed_comments_come_back_where_they_stood():
    text = "# nanlint: range x 0 1\n" + opened()["text"]
    text = text.replace("(x, b0_scale_weight)\n", '(x, b0_scale_weight)  # nanlint: keep -- "wide"\n')
    text = text.replace("    k = Constant", "    # two\n    # lines\n    k = Constant")
    assert text.count("# lines") == text.count("# nanlint: keep") == 1
    assert "nanlint.toml" in saved(text)["warnings"][0]
    assert (opened()["text"], saved(text)["warnings"]) == (text, [])
    saved(re.sub(r"(?m)^ *# (two|lines|nanlint: range).*\n|  # nanlint: keep.*", "", text))
    assert exactly(onnx.load("m.onnx")) == exactly(annotated())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= Add (b0_act_leak, k)\n", "= Add (b0_act_leak, k)  # nanlint: ignore always-non-finite\n"),
        ("= Neg (b0_act_leak)\n", "= Neg (b0_act_leak)  # nanlint: ignore always-non-finite\n"),
        ("= Neg (b0_act_leak)\n", "= Neg (b0_act_leak)\n    # the last of its branch\n"),
        ("  y = If", "  ## TODO: look at this\n  y = If"),
        ("(float[2, 300] y) <\n", "(float[2, 300] y) <  # the signature\n"),
        ("  }>\n}\n", "  }>\n  # the end of the body\n}\n"),
    ],
)
def test_a_comment_stays_by_its_own_statement_among_namesakes(old, new):
    text = opened()["text"]
    assert text.count(old) == 1
    saved(text := text.replace(old, new))
    assert opened()["text"] == text
    assert nanlint("convert", "m.onnx", "m.onnxtxt", "--short-names").status == 0
    assert new in Path("m.onnxtxt").read_text()


def test_a_comment_never_lands_in_a_string_or_spoils_the_metadata():
    model = annotated()
    model.graph.node[0].attribute.append(helper.make_attribute("note", "two\nlines"))
    text = opened(model=model)["text"]
    saved(text.replace("(x, b0_scale_weight)\n", "(x, b0_scale_weight)  # a\0 remark\n"))
    assert opened()["text"] == f"# a remark\n{text}"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "comments": [["# a\\ny = Neg(x)", "above", []]]}', "is damaged"),
    ],
)
def test_stored_comments_that_cannot_be_read_are_not_saved_away(entry, message):
    model = annotated()
    model.metadata_props.add(key="nanlint.comments", value=entry)
    buffer = opened(model=model)
    assert (buffer["writable"], message in buffer["text"]) == (False, True)


def test_a_full_disk_leaves_the_binary_whole():
    Path("text").write_text(opened(model=with_large_weights())["text"])
    before = contents()
    with open("text") as text:
        limited = start(
            "buffer", "save", "m.onnx", stdin=text, env={"PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000)),
        )  # fmt: skip
        ran = finish(limited)
    assert (ran.status, contents()) == (2, before)
    assert "cannot write m.onnx" in ran.err


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_binary_is_not_mapped_when_it_is_replaced(monkeypatch):
    text, maps, replace = opened(model=with_large_weights())["text"], [], os.replace
    monkeypatch.setattr(
        os, "replace", lambda *paths: (maps.append(Path("/proc/self/maps").read_text()), replace(*paths))
    )
    saved(text)
    assert [os.path.realpath("m.onnx") in each for each in maps] == [False]
