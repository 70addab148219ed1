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

async function check(language, line, expected) {
  const { tokens } = (await registry.loadGrammar(`source.${language}`)).tokenizeLine(line, textmate.INITIAL);
  for (const [word, scope] of Object.entries(expected)) {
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
