"""What a version of nanlint offers to programs, as lines that a later version must still give.

It uses only what the release has too, and expects the files of tests/compatibility/stored around it.
"""

import argparse
import inspect
import json
from pathlib import Path
from unittest import mock

import nanlint_server
from support.command import nanlint
from support.lsp_client import Client

# Their values are names that programs match on.
_NAMES = ("rule", "ruleId", "severity", "level", "code", "source", "command", "commands", "codeActionKinds")


def outline(value, path=""):
    """The path of each value in JSON, and again with its type."""
    yield path
    if isinstance(value, dict):
        for key, item in value.items():
            yield from outline(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from outline(item, f"{path}[]")
    elif isinstance(value, bool) or (
        isinstance(value, str) and path.removesuffix("[]").rpartition(".")[2] in _NAMES
    ):
        yield f"{path} = {json.dumps(value)}"
    elif value is not None:
        yield f"{path} is {'text' if isinstance(value, str) else 'a number'}"


def flags(command):
    add, actions = argparse.ArgumentParser.add_argument, []

    def noted(*args, **options):
        actions.append(add(*args, **options))
        return actions[-1]

    with mock.patch.object(argparse.ArgumentParser, "add_argument", noted):
        assert nanlint(*command.split(), "--help").status == 0
    positions = [action for action in actions if not action.option_strings]
    for index, action in enumerate(positions):
        yield f"argument {index} takes {action.nargs or 1}"
    for action in actions:
        for flag in action.option_strings:
            yield f"{flag} takes {1 if action.nargs is None else action.nargs}"
            yield from (f"{flag} {choice}" for choice in action.choices or ())


def parameters(name):
    for index, each in enumerate(inspect.signature(getattr(nanlint_server, name)).parameters.values()):
        if each.kind is each.VAR_KEYWORD:
            continue  # the options are held by calls
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{each.name} is {each.kind.description} {index}"
        if each.kind is not each.VAR_POSITIONAL:
            yield f"{each.name}="
        if each.default is not each.empty:
            yield f"{each.name} may be left out"


def command_run(words):
    ran = nanlint(*words.split())
    yield f"status {ran.status}"
    yield from ran.err.splitlines()
    if ran.out.startswith("{"):
        yield from outline(ran.json)


def function_call(call):
    result = eval(call, {name: getattr(nanlint_server, name) for name in nanlint_server.__all__})
    yield from outline(result) if isinstance(result, dict) else _attributes(result)


def _attributes(result, path=""):
    for name in dir(result):
        if not name.startswith("_"):
            value = getattr(result, name)
            if name == "tolerance":
                yield from _attributes(value, ".tolerance")
            else:
                yield from outline({} if callable(value) else value, f"{path}.{name}")


def findings(path):
    ran = nanlint("check", path, "--format", "json")
    return [
        *ran.err.splitlines(),
        *sorted(f"{f['rule']} {f['severity']} {f['line']}" for f in ran.json["findings"]),
    ]


def server(options, commands):
    """Each answer's outline, under its method. It must take `options` without a word."""
    with Client(options) as client:
        answers = {"initialize": client.capabilities}
        document = client.open(Path("faulty.onnxtxt"))
        answers["diagnostics"] = document.diagnostics()
        assert client.received("window/showMessage") == []
        name, op = document.text.index("root)"), document.text.index("Log(")
        everything = document.range(0, len(document.text))
        for method in ("hover", "definition", "documentHighlight", "prepareRename", "signatureHelp"):
            answers[method] = document.request(method, name)
        for method in ("documentSymbol", "foldingRange", "codeLens"):
            answers[method] = document.request(method)
        answers["references"] = document.request("references", name, context={"includeDeclaration": True})
        answers["rename"] = document.request("rename", name, newName="other")
        answers["inlayHint"] = document.request("inlayHint", range=everything)
        answers["willSaveWaitUntil"] = document.request("willSaveWaitUntil", reason=1)
        answers["completion"] = offered = document.request("completion", op + 1)
        item = next(each for each in offered["items"] if each["label"] == "Log")
        answers["completionItem/resolve"] = client.request("completionItem/resolve", item)
        actions = document.actions(everything, only=["source.fixAll"])
        answers["codeAction"] = document.actions(everything)
        answers["codeAction/resolve"] = document.edit_of(actions[0])
        for command, given in commands.items():
            answers[command] = document.execute(command, given)
    return answers
