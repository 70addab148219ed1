"""GitHub annotations and SARIF."""

import re
from pathlib import Path
from urllib.parse import unquote

from support.command import nanlint, write_binary, write_graph

BROKEN = "attention_mask.onnxtxt"
NAME = "a\n::error::b%0A\x1b[2J[link](x){0}"
FILE = "50%, a:b é.onnxtxt"


def annotations(text):
    """As the Actions runner reads them."""
    for line in text.splitlines():
        level, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", line).groups()
        pairs = (pair.split("=", 1) for pair in properties.split(","))
        yield {"level": level, "message": unquote(message)} | {key: unquote(value) for key, value in pairs}


def test_github_has_every_finding_with_the_errors_first():
    findings = nanlint("check", "--format", "json").json["findings"]
    found = list(annotations(nanlint("check", Path.cwd(), "--format", "github").out))
    levels = [each["level"] for each in found]
    assert levels == sorted(levels, key=["error", "warning", "notice"].index)
    assert {(each["file"], int(each["line"]), int(each["col"]), each["title"]) for each in found} == {
        (each["file"], each["line"], each["column"], f"nanlint ({each['rule']})") for each in findings
    }


def test_names_stay_text_in_github():
    write_graph(FILE, f'y = Relu("{NAME}")')
    (found,) = annotations(nanlint("check", FILE, "--format", "github").out)
    assert found["file"] == FILE
    assert r"::error::b%0A\x1b[2J" in found["message"]


def test_github_for_a_binary_and_an_unreadable_file():
    failure, error, *_ = annotations(
        nanlint("check", write_binary(BROKEN), "no.rlx", "--format", "github").out
    )
    assert (failure["level"], failure["file"]) == ("error", "no.rlx")
    assert "line" not in error
    assert "`bias`" in error["message"]


def test_sarif():
    findings = nanlint("check", BROKEN, "--format", "json").json["findings"]
    log = nanlint("check", BROKEN, "--format", "sarif").json
    (run,) = log["runs"]
    assert log["version"] == "2.1.0"
    assert run["invocations"][0]["executionSuccessful"]
    for finding, result in zip(findings, run["results"], strict=True):
        assert (
            result["ruleId"] == run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == finding["rule"]
        )
        assert result["level"] == finding["severity"].replace("hint", "note")
        assert result["locations"][0]["physicalLocation"] == {
            "artifactLocation": {"uri": BROKEN},
            "region": {
                "startLine": finding["line"],
                "startColumn": finding["column"],
                "endLine": finding["end_line"],
                "endColumn": finding["end_column"],
            },
        }
    (error,) = (result for result in run["results"] if result["level"] == "error")
    steps = [
        step["location"]["message"]["text"] for step in error["codeFlows"][0]["threadFlows"][0]["locations"]
    ]
    assert steps[-1] == "out"
    assert "hidden" in steps


def test_names_stay_text_in_sarif():
    write_graph(FILE, f'y = Relu("{NAME}")')
    (result,) = nanlint("check", FILE, "--format", "sarif").json["runs"][0]["results"]
    uri = result["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
    assert uri == "50%25%2C%20a%3Ab%20%C3%A9.onnxtxt"
    assert r"\[link\](x){{0}}" in result["message"]["text"]


def test_sarif_for_a_binary_and_an_unreadable_file():
    (run,) = nanlint("check", write_binary(BROKEN), "no.rlx", "--format", "sarif").json["runs"]
    assert not run["invocations"][0]["executionSuccessful"]
    assert "no.rlx" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    assert run["results"]
    # GitHub refuses a result that has no region.
    assert all(
        each["locations"][0]["physicalLocation"]["region"]["startLine"] == 1 for each in run["results"]
    )


def test_sarif_fingerprints_outlast_moved_lines():
    def fingerprints():
        results = nanlint("check", BROKEN, "--format", "sarif").json["runs"][0]["results"]
        return [each["partialFingerprints"]["primaryLocationLineHash"] for each in results]

    before = fingerprints()
    Path(BROKEN).write_text("# moved\n\n" + Path(BROKEN).read_text().replace("weights", "weights_12"))
    assert fingerprints() == before
    assert len(set(before)) == len(before) > 1
