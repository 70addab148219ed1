// The grammars, run by the engine that VS Code uses.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import oniguruma from "vscode-oniguruma";
import textmate from "vscode-textmate";

const read = (file) => readFileSync(new URL(file, import.meta.url));
await oniguruma.loadWASM(read("../node_modules/vscode-oniguruma/release/onig.wasm"));
const registry = new textmate.Registry({
  onigLib: Promise.resolve(oniguruma),
  loadGrammar: async (scope) => JSON.parse(read(`../syntaxes/${scope.replace("source.", "")}.tmLanguage.json`)),
});

/** Each key of `expected` is looked for in the text, and the token where it starts must have that scope. */
async function check(language, text, expected) {
  const grammar = await registry.loadGrammar(`source.${language}`);
  let ruleStack = textmate.INITIAL;
  const lines = text.split("\n").map((line) => {
    const result = grammar.tokenizeLine(line, ruleStack);
    ruleStack = result.ruleStack;
    return { line, tokens: result.tokens };
  });
  for (const [word, scope] of Object.entries(expected)) {
    const { line, tokens } = lines.find((each) => each.line.includes(word));
    const { scopes } = tokens.findLast((token) => token.startIndex <= line.indexOf(word));
    assert.ok(scopes.at(-1).startsWith(scope), `${word} is ${scopes.at(-1)}, not ${scope}`);
  }
}

test("ONNX text", async () => {
  await check("onnxtxt", 'y = Elu <alpha: float = -inf> ("a#b")  # nanlint: ignore syntax', {
    Elu: "entity.name.function",
    alpha: "entity.other.attribute-name",
    float: "storage.type",
    "-inf": "constant.numeric",
    "#b": "string",
    "# n": "comment",
    "nanlint:": "keyword",
  });
  await check("onnxtxt", "  ## encoder.layer.0", { encoder: "markup.heading" });
  await check("onnx", "y = Elu (x)  ## a remark", { Elu: "entity.name.function", remark: "comment" });
});

test("RLX", async () => {
  await check("rlx", '%2 = MatMul(%0, %1) : [?0, 2] f32 #"a // b"', {
    "%2": "variable",
    MatMul: "entity.name.function",
    f32: "support.type",
    "// b": "string",
  });
  await check("rlx", "  // a remark", { remark: "comment" });
});

const SCOPES = {
  Keyword: "keyword",
  Comment: "comment",
  PreProc: "keyword.control.directive",
  String: "string",
  SpecialChar: "constant.character.escape",
  Label: "support.type.property-name",
  Number: "constant.numeric",
  Constant: "constant.language",
  Identifier: "variable.other.rlxmodel",
  Function: "entity.name.function",
  StorageClass: "storage.type",
  Type: "support.type.rlxmodel",
  Special: "variable.parameter",
  Operator: "keyword.operator",
  Structure: "variable.other.enummember",
};

test("an RLX model, as Neovim colours it", async () => {
  const colours = Object.entries(JSON.parse(read("../../tests/editors/every_form.json")));
  const expected = colours.flatMap(([group, words]) => words.map((word) => [word, SCOPES[group]]));
  await check("rlxmodel", read("../../tests/editors/every_form.rlxmodel").toString(), Object.fromEntries(expected));
});

test("an unfinished line of an RLX model leaves the next alone", async () => {
  for (const unfinished of ["%a = input : f32[2, ", '%a = Input{name: "x', "%a ="]) {
    await check("rlxmodel", `${unfinished}\n%b = MatMul %c`, { "%b": "variable.other", MatMul: "entity.name.function" });
  }
});
