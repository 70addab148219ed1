// Binaries in a real VS Code, in a folder with MiniLM and two small models. The caller judges the files that
// are left there, and the copies in NANLINT_KEPT.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, mkdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { basename } from "node:path";
import { before, test } from "node:test";
import { inOneWindow } from "./steps.mjs";
import { Workbench } from "./workbench.mjs";

const program = process.env.NANLINT_PROGRAM;
const code = new Workbench(process.env.NANLINT_MODELS);
const file = (name) => `${code.folder}/${name}`;
const bytes = (name) => readFileSync(file(name));
const keep = (name) => copyFileSync(file("minilm.onnx"), `${process.env.NANLINT_KEPT}/${name}`);
const press = (keys) => code.page.keyboard.press(keys);
/** Another export of the same size. */
const withOp = (model, old, op) => Buffer.from(model.toString("latin1").replaceAll(old, op), "latin1");

function textOf(name) {
  const { text, warnings } = JSON.parse(execFileSync(program, ["buffer", "open", file(name)]));
  assert.deepEqual(warnings, []);
  return text;
}

async function save(name) {
  const inode = () => statSync(file(name), { throwIfNoEntry: false })?.ino;
  const old = inode();
  await press("Control+s");
  await code.until(`${name} to be written`, () => inode() !== old);
  await code.edited(basename(name), false);
}

async function saveAs(name) {
  await code.command("File: Save As...");
  await code.chooseFile(name);
}

before(async () => {
  mkdirSync(file("out"));
  // Auto save is on, as it is by default in a browser. It must leave models alone.
  const settings = { "nanlint.path": program, "git.enabled": true, "[onnxtxt]": { "files.autoSave": "off" } };
  await code.start("minilm.onnx", { ...settings, "files.autoSave": "afterDelay", "files.autoSaveDelay": 100 });
});
inOneWindow(code);

test("says why a model is not shown until the workspace is trusted", async () => {
  await code.shows(".view-line", /until\syou\strust/);
  await code.trust();
  await code.showing("minilm.onnx");
  await code.shows(".codelens-decoration a");
});

test("folds the weights and the details", async () => {
  await press("Control+Home");
  await code.shows(".view-line", /##\sembeddings|=\sUnsqueeze/);
  await press("Control+End");
  await code.shows(".view-line", "nanlint-details");
});

test("saves an untouched model", async () => {
  await save("minilm.onnx");
  keep("untouched.onnx");
});

test("shows a planted fault, and compares it with the saved file", async () => {
  await code.replace("-3.4028235e+38", "-inf");
  await code.hover(".squiggly-error", "always-non-finite");
  await code.command("nanlint: Run Parity");
  await code.report(/Fail\b[^]*const_1/);
  await code.edited("minilm.onnx");
  await save("minilm.onnx");
  keep("faulty.onnx");
});

test("goes from the picture to the line", async () => {
  await press("Control+Home");
  await code.command("nanlint: Show Picture");
  const page = await code.report(/always-non-finite/);
  const line = textOf("minilm.onnx").split("\n").findIndex((each) => each.includes(" mul = Mul")) + 1;
  await page.locator("button.source", { hasText: "mul = Mul" }).first().click();
  await code.shows(".statusbar-item", `Ln ${line}, Col 3`);
  await code.showing("minilm.onnx");
});

test("fixes the fault and saves", async () => {
  await code.command("View: Close Editors in Other Groups");
  await code.page.mouse.click(...(await code.hover(".squiggly-error", "always-non-finite")));
  await press("Control+.");
  await code.shows(".action-widget .monaco-list-row.focused", "finite mask value");
  await press("Enter");
  await code.lacks(".squiggly-error");
  await save("minilm.onnx");
  keep("mended.onnx");
  await code.command("View: Close All Editor Groups");
});

test("goes to the Python line from a problem and from the picture", async () => {
  await code.open("exported.onnx");
  await code.shows(".squiggly-error");
  await code.command("Problems: Focus on Problems View");
  await (await code.shows(".markers-panel .monaco-list-row", /net\.py\[Ln 7.*source: weights/)).click();
  await code.showing("net.py");
  await code.shows(".statusbar-item", "Ln 7, Col 9");
  await code.command("View: Toggle Panel Visibility");
  await code.command("View: Close All Editor Groups");
  await code.open("exported.onnx");
  await code.shows(".squiggly-error");
  await code.command("nanlint: Show Picture");
  const page = await code.report(/net\.py:7/);
  await page.locator("button.source", { hasText: "future = torch.ones" }).first().click();
  await code.shows(".statusbar-item", "Ln 4, Col 9");
  await code.showing("net.py");
  await code.command("View: Close All Editor Groups");
});

test("opens any letter case from the explorer, and follows the file on disk", async () => {
  await (await code.shows(".explorer-item", "GATE.ONNX")).click();
  await code.showing("GATE.ONNX");
  await code.shows(".squiggly-warning");
  code.write("GATE.ONNX", withOp(bytes("GATE.ONNX"), "Relu", "Tanh"));
  await code.shows(".view-line", /=\sTanh/);
});

test("asks before it writes over a file that has changed, though not in size", async () => {
  await (await code.shows(".view-line", /=\sTanh/)).click();
  await code.replace("Tanh", "Abs");
  await code.edited("GATE.ONNX");
  const exported = withOp(bytes("GATE.ONNX"), "Tanh", "Relu");
  code.write("GATE.ONNX", exported);
  await press("Control+s");
  const overwrite = await code.shows(".notification-toast .monaco-button", "Overwrite");
  assert.deepEqual(bytes("GATE.ONNX"), exported);
  await overwrite.click();
  await code.edited("GATE.ONNX", false);
  assert.match(textOf("GATE.ONNX"), /= Abs/);
});

test("refuses a syntax error, and keeps the text through a reload and in Save As", async () => {
  const saved = bytes("GATE.ONNX");
  await (await code.shows(".view-line", /=\sAbs/)).click();
  await code.replace("= Abs", "= = Abs");
  await press("Control+s");
  await code.says(/Failed to save.*GATE\.ONNX:\d+/);
  await code.edited("GATE.ONNX");
  await code.reload();
  await code.shows(".view-line", /=\s=\sAbs/);
  await code.edited("GATE.ONNX");
  await code.shows(".squiggly-error");
  await saveAs("unfinished.onnxtxt");
  await code.says("holds the text as it is");
  await code.showing("unfinished.onnxtxt");
  assert.match(bytes("unfinished.onnxtxt").toString(), /= = Abs/);
  assert.deepEqual(bytes("GATE.ONNX"), saved);
});

test("leaves no text under .onnx when Save As is refused", async () => {
  await code.shows(".squiggly-error");
  await saveAs("new.onnx");
  await code.says(/new\.onnx is not saved/);
  await code.showing("new.onnx");
  await code.edited("new.onnx");
  assert.ok(!existsSync(file("new.onnx")));
  await code.replace("= = Abs", "= Abs");
  await save("new.onnx");
  assert.match(textOf("new.onnx"), /= Abs/);
});

test("saves under other names, with the weights", async () => {
  await code.open("dense.onnx");
  await saveAs("out/copy.onnx");
  await code.showing("copy.onnx");
  await code.shows(".view-line", '"copy.onnx"');
  await saveAs("out/text.onnxtxt");
  await code.showing("text.onnxtxt");
  await code.shows(".view-line", '"text.onnxtxt.data"');
  await code.shows(".codelens-decoration a");
  await saveAs("from_text.onnx");
  await code.showing("from_text.onnx");
  await code.shows(".view-line", '"from_text.onnx"');
});

test("converts an unsaved text, and converts over an edited tab", async () => {
  await code.open("out/text.onnxtxt");
  await code.replace("Relu", "Neg");
  await code.command("nanlint: Convert to ONNX Binary");
  await code.showing("text.onnx");
  await code.shows(".view-line", /=\sNeg/);
  await code.replace("Neg", "Relu");
  await save("out/text.onnx");
  await code.command("nanlint: Convert to ONNX Text");
  await code.chooseFile("out/text.onnxtxt");
  await code.showing("text.onnxtxt");
  await code.edited("text.onnxtxt", false);
  await code.shows(".view-line", /=\sRelu/);
});

test("keeps a model's own weights once a refused Save As over it is reverted", async () => {
  await code.command("View: Close All Editor Groups");
  code.write("out/other.onnx", bytes("GATE.ONNX"));
  await code.open("out/other.onnx");
  await code.replace("= Abs", "= = Abs");
  await saveAs("from_text.onnx");
  await code.says(/Failed to save.*from_text\.onnx|other\.onnx:\d+/);
  await code.tab("from_text.onnx").click();
  await code.command("File: Revert File");
  await code.edited("from_text.onnx", false);
  // With the other model as its origin, this save would not find the weights.
  await save("from_text.onnx");
  await code.tab("other.onnx").click();
  await code.command("View: Revert and Close Editor");
  rmSync(file("out/other.onnx"));
});

test("takes the edits along when a model is renamed, and closes its document with its tab", async () => {
  await code.command("View: Close All Editor Groups");
  code.write("before.onnx", bytes("dense.onnx"));
  await code.open("before.onnx");
  await code.replace("= Relu", "= Rulu");
  await code.until("the menu's command", async () => {
    await (await code.shows(".explorer-item", "before.onnx")).click({ button: "right" });
    await code.page.getByText("Rename...").click({ delay: 300, timeout: 5000 });
    return true;
  });
  await code.fill(".explorer-item input", "after.onnx");
  await press("Enter");
  await code.edited("after.onnx");
  await code.lacks(".tab", "before.onnx");
  await code.shows(".view-line", /=\sRulu/);
  await save("after.onnx");
  assert.match(textOf("after.onnx"), /= Rulu/);
  await code.command("Problems: Focus on Problems View");
  await code.shows(".markers-panel .monaco-list-row", "Rulu");
  await code.command("View: Close All Editor Groups");
  await code.lacks(".markers-panel .monaco-list-row", "Rulu");
  await code.command("View: Toggle Panel Visibility");
  rmSync(file("after.onnx"));
});

test("closes a converted document with its tab", async () => {
  code.write("typo.onnxtxt", '<ir_version: 10, opset_import: ["": 18]>\ng (float[2] x) => (float[2] y) { y = Rulu(x) }\n');
  await code.open("typo.onnxtxt");
  await code.command("nanlint: Convert to ONNX Binary");
  await code.showing("typo.onnx");
  await code.command("View: Close Other Editors in Group");
  await code.command("Problems: Focus on Problems View");
  await code.lacks(".markers-panel .monaco-list-row", "typo.onnxtxt");
  await code.shows(".markers-panel .monaco-list-row", "Rulu");
  await code.command("View: Close All Editor Groups");
  await code.lacks(".markers-panel .monaco-list-row", "Rulu");
  await code.command("View: Toggle Panel Visibility");
  rmSync(file("typo.onnx"));
  rmSync(file("typo.onnxtxt"));
});

test("shows a truncated binary's message, and does not write over it", async () => {
  const cut = bytes("dense.onnx").subarray(0, 5000);
  code.write("cut.onnx", cut);
  await code.open("cut.onnx");
  await code.shows(".view-line", /cannot\sbe\ssaved\sover/);
  await code.page.keyboard.type("x");
  await code.shows(".monaco-editor-overlaymessage", /read-only/);
  await code.command("File: Set Active Editor Writeable in Session");
  await code.page.keyboard.type("x");
  await press("Control+s");
  await code.says("Failed to save 'cut.onnx'");
  assert.deepEqual(bytes("cut.onnx"), cut);
});

test("compares two models as text", async () => {
  await code.command("File: Revert File");
  await (await code.shows(".explorer-item", "dense.onnx")).click();
  await code.showing("dense.onnx");
  const other = await code.shows(".explorer-item", "GATE.ONNX");
  await other.click({ modifiers: ["Control"] });
  await code.until("the menu's command", async () => {
    await other.click({ button: "right" });
    await code.page.getByText("Compare Selected").click({ delay: 300, timeout: 5000 });
    return true;
  });
  await code.shows(".monaco-diff-editor .original .view-line, .monaco-diff-editor .line-delete .view-line", "MatMul");
  await code.shows(".monaco-diff-editor .modified .view-line", "Sigmoid");
  await code.command("View: Close All Editor Groups");
});

test("shows a change since the last commit as text", async () => {
  const git = (...words) => execFileSync("git", ["-c", "user.name=n", "-c", "user.email=n@example.org", ...words], { cwd: code.folder });
  git("init");
  git("add", "GATE.ONNX");
  git("commit", "-m", "Add a model");
  code.write("GATE.ONNX", withOp(bytes("GATE.ONNX"), "Abs", "Neg"));
  await code.command("Source Control: Focus on Changes View");
  await (await code.shows(".scm-view .resource", "GATE.ONNX")).click();
  await code.shows(".monaco-diff-editor .view-line", /=\sAbs/);
  await code.shows(".monaco-diff-editor .view-line", /=\sNeg/);
  rmSync(file(".git"), { recursive: true, maxRetries: 5 });
});
