// The packaged extension in a real VS Code. The steps share one window, since a start takes most of the time.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { before, test } from "node:test";
import { inOneWindow } from "./steps.mjs";
import { Workbench } from "./workbench.mjs";

const program = process.env.NANLINT_PROGRAM;
const graph = (name) => readFileSync(new URL(`../../tests/cases/${name}`, import.meta.url), "utf8");
const SQUARE = `# nanlint: precision f16
# nanlint: range x -300 300
<ir_version: 10, opset_import: ["" : 18]>
g (float[2,3] x) => (float[2,3] y) {
  square = Mul(x, x)
  t = Tanh(square)
  w = Constant <value = float[3,3] {1, 2, 3, -4, 5, 6, 7, 8, -9}> ()
  y = MatMul(t, w)
}
`;
const BIAS = `rlxmodel 1
opset 1
graph @conv {
  %x = input : f32[1, 2, 3, 3]
  %bias = param : f32[1, 2, 1, 1]
  %sum = Binary(Add) %x, %bias : f32[1, 2, 3, 3]
  return %sum as out
}
`;
const NAME = `"<img src=x onerror='window.planted=1'></script><script>window.planted=1</script><b id=planted>"`;
const HOSTILE = `<ir_version: 10, opset_import: ["" : 18]>
g (float[2] x) => (float[2] y) {
  minus = Constant <value = float {-1}> ()
  ${NAME} = Sqrt(minus)
  sum = Add(x, ${NAME})
  y = Mul(sum, sum)
}
`;
const code = new Workbench();
const starts = () => (existsSync(`${code.home}/starts`) ? readFileSync(`${code.home}/starts`, "utf8") : "");

before(async () => {
  code.write("gate.onnxtxt", graph("gate_over_middle_axis.onnxtxt").replace("  gated =", '  ["😋é"] gated ='));
  code.write("softmax.onnxtxt", graph("log_of_softmax.onnxtxt"));
  code.write("channel.rlx", graph("rlx_broadcast_channel.rlx"));
  code.write("bias.rlxmodel", BIAS);
  code.write("every_form.rlxmodel", readFileSync(new URL("../../tests/editors/every_form.rlxmodel", import.meta.url)));
  code.write("square.onnxtxt", SQUARE);
  code.write(".venv/bin/nanlint", `#!/bin/sh\necho "$1" >> '${code.home}/starts'\nexec '${program}' "$@"\n`, { mode: 0o755 });
  code.write("hostile.onnxtxt", HOSTILE);
  code.write("empty.onnxtxt", "");
  code.write("smollm2.onnxtxt", readFileSync(process.env.NANLINT_LARGE));
  await code.start("gate.onnxtxt", { "nanlint.fixOnSave": true, "nanlint.probeOptions": { budget: 30 } });
});
inOneWindow(code);

test("runs nothing in an untrusted workspace", async () => {
  await code.shows(".statusbar-item", "ONNX text");
  await code.command("nanlint: Run Parity");
  await code.report(/until you trust this workspace/);
  await code.command("View: Close Editors in Other Groups");
  assert.equal(starts(), "");
});

test("finds the server in the virtual environment, and draws the squiggle", async () => {
  await code.trust();
  await code.open("gate.onnxtxt");
  await code.shows(".squiggly-warning");
  assert.equal(starts(), "--stdio\n");
});

test("shows inferred types and the hover", async () => {
  await code.shows(".view-line", /gate:\sfloat\[2,1,4\]/);
  await code.hover(".squiggly-warning", "broadcast-needs-expand");
});

test("applies the quick fix", async () => {
  await code.page.mouse.click(...(await code.hover(".squiggly-warning", "[2,1,4]")));
  await code.page.keyboard.press("Control+.");
  await code.shows(".action-widget .monaco-list-row.focused", "Expand");
  await code.page.keyboard.press("Enter");
  await code.lacks(".squiggly-warning");
  await code.shows(".view-line", /=\sExpand/);
});

test("runs parity from the code lens, and shows its report", async () => {
  await (await code.shows(".codelens-decoration a", /Run\sparity/)).click();
  await code.report(/\bPass\b/);
});

test("takes the old verdict away when a later run is refused", async () => {
  await (await code.shows(".view-line", /=\sExpand/)).click({ position: { x: 4, y: 4 } });
  await code.replace("Sigmoid", "Sigmoid(");
  await code.command("nanlint: Run Parity");
  const page = await code.report(/Parity of gate\.onnxtxt could not be done[^]*syntax/);
  assert.doesNotMatch(await page.locator("body").innerText(), /\bpass\b/i);
  assert.equal(await code.page.locator(".tab", { hasText: "Parity of" }).count(), 1);
  await code.showing("gate.onnxtxt");
  await code.command("File: Revert File");
});

test("keeps hostile names as text, and goes to their line", async () => {
  await code.open("hostile.onnxtxt");
  await code.command("nanlint: Show Picture");
  const page = await code.report(/<img src=x onerror=.*<script>/);
  assert.equal(await page.locator("img, #planted").count(), 0);
  assert.equal(await page.evaluate(() => window.planted), undefined);
  await page.locator("button.source").first().click();
  await code.shows(".statusbar-item", "Ln 4, Col 3");
  await code.showing("hostile.onnxtxt");
  await code.replace("= Sqrt", "Sqrt");
  await code.command("nanlint: Run Parity");
  assert.equal(await (await code.report(/could not be done/)).locator("img, #planted").count(), 0);
  await code.command("File: Revert File");
});

test("shows what probe finds", async () => {
  await code.open("softmax.onnxtxt");
  await code.command("nanlint: Probe for NaN and Inf");
  const first = await code.report(/log_probs/);
  assert.ok(await first.evaluate(() => (scrollTo(0, document.body.scrollHeight), scrollY)));
  await code.command("nanlint: Probe for NaN and Inf");
  await code.until("the old report to go", () => first.isDetached());
  assert.equal(await (await code.report(/log_probs/)).evaluate(() => scrollY), 0);
  await code.command("View: Close Editors in Other Groups");
  await code.hover(".squiggly-warning", "reachable-non-finite");
});

test("opens the page of a rule from its link", async () => {
  await (await code.shows(".monaco-hover a", "reachable-non-finite")).click();
  await code.shows(".tab.active", "reachable-non-finite.md");
  await code.report(/^\s*reachable-non-finite/);
  await code.command("View: Close Editor");
});

test("counts the unproven half ops, gives a bound, and shows the plan", async () => {
  await code.open("square.onnxtxt");
  const lens = await code.shows(".codelens-decoration a", /1\sof\s3\shalf-precision\sops\snot\sproven/);
  await code.hover(".view-line span span:text-is('square')", /not proven to fit float16.*65504/);
  await lens.click();
  await code.report(/2 ops stay in float32[^]*May overflow/);
});

test("goes to the right one of two files of the same name", async () => {
  code.write("other/square.onnxtxt", `\n\n${SQUARE.replace("Tanh", "Cos")}`);
  await code.command("nanlint: Run Parity Against Another File...");
  await code.chooseFile("other/square.onnxtxt");
  const page = await code.report(/Fail\b/);
  await page.locator("button.source", { hasText: "Tanh" }).first().click();
  await code.shows(".statusbar-item", "Ln 6, Col 3");
  await code.showing("square.onnxtxt");
  await code.lacks(".view-line", "Cos(");
});

test("stays at the line when VS Code hears late of the click in the page", async () => {
  const page = await code.report(/Fail\b/);
  await code.page.keyboard.press("Control+Home");
  await code.shows(".statusbar-item", "Ln 1, Col 1");
  await code.page.waitForTimeout(1000);
  // The frame around the page polls its focus. Its first look after the click finds it, wherever it is by then.
  await page.parentFrame().evaluate(() => {
    const answerOnce = () => (document.hasFocus = () => delete document.hasFocus);
    document.querySelector("#active-frame").contentDocument.addEventListener("click", answerOnce, { once: true });
  });
  await page.locator("button.source", { hasText: "Tanh" }).first().click();
  await code.page.waitForTimeout(1000);
  await code.shows(".statusbar-item", "Ln 6, Col 3");
});

test("asks where to save the half-precision model, and writes it", async () => {
  await code.command("nanlint: Save in Half Precision...");
  await code.shows(".quick-input-title", "Save the half-precision model as");
  await code.page.waitForFunction(() => document.querySelector(".quick-input-box input").value.endsWith("/square.f16.onnx"));
  await (await code.shows(".quick-input-action .monaco-button", "OK")).click();
  await code.report(/square\.f16\.onnx/);
  await code.command("View: Close Editors in Other Groups");
  assert.ok(existsSync(`${code.folder}/square.f16.onnx`));
});

test("shows the new file where halve writes over an edited tab", async () => {
  code.write("half.onnxtxt", "# mine\n");
  await code.open("half.onnxtxt");
  await code.replace("mine", "edited");
  await code.tab("square.onnxtxt").click();
  await code.showing("square.onnxtxt");
  await code.command("nanlint: Save in Half Precision...");
  await code.chooseFile("half.onnxtxt");
  await code.showing("half.onnxtxt");
  await code.shows(".view-line", "Cast");
  await code.edited("half.onnxtxt", false);
  await code.command("View: Close Editors in Other Groups");
});

test("fixes RLX on save, after a restart", async () => {
  await code.command("nanlint: Restart Server");
  await code.open("channel.rlx");
  await code.shows(".squiggly-warning");
  await code.page.keyboard.press("Control+s");
  await code.lacks(".squiggly-warning");
  await code.shows(".view-line", '"Expand"');
  assert.equal(starts(), "--stdio\n--stdio\n");
});

test("explains that nothing is left to fix", async () => {
  await code.command("nanlint: Apply All Safe Fixes");
  await code.says("Nothing to fix");
});

test("colours an RLX model", async () => {
  await code.open("every_form.rlxmodel");
  await code.shows(".statusbar-item", "RLX model");
  await code.until("five colours", async () => {
    const colours = ["opset", "a\\sremark", "still\\stext", "%floor", "MatMul"].map((word) =>
      code.page.locator(".view-line span span", { hasText: new RegExp(word) }).first().evaluate((span) => getComputedStyle(span).color),
    );
    return new Set(await Promise.all(colours)).size === 5;
  });
});

test("passes the target on, and fixes an RLX model", async () => {
  await code.open("bias.rlxmodel");
  await code.shows(".squiggly-warning");
  code.write(".vscode/settings.json", JSON.stringify({ "nanlint.target": ["onnxruntime"], "nanlint.accumulate": "f32" }));
  await code.lacks(".squiggly-warning");
  code.write(".vscode/settings.json", "{}");
  await code.page.mouse.click(...(await code.hover(".squiggly-warning", "broadcast-needs-expand")));
  await code.page.keyboard.press("Control+.");
  await code.shows(".action-widget .monaco-list-row.focused", "Expand");
  await code.page.keyboard.press("Enter");
  await code.lacks(".squiggly-warning");
  await code.shows(".view-line", /=\sExpand\{/);
  await code.command("nanlint: Run Parity");
  await code.report(/bias\.rlxmodel[^]*\bPass\b|\bPass\b[^]*bias\.rlxmodel/);
  await code.command("View: Close Editors in Other Groups");
  await code.command("File: Revert File");
});

test("offers a skeleton in an empty file", async () => {
  await code.open("empty.onnxtxt");
  await code.until("the suggestion", async () => {
    await code.page.keyboard.press("Control+Space");
    await code.page.locator(".suggest-widget.visible .monaco-list-row.focused").waitFor({ timeout: 3000 });
    return true;
  });
  await code.page.keyboard.press("Enter");
  await code.shows(".view-line", "opset_import");
  await code.command("File: Revert File");
});

test("lists at most 10 problems for SmolLM2", async () => {
  await code.command("View: Close All Editor Groups");
  await code.open("smollm2.onnxtxt");
  await code.command("Problems: Focus on Problems View");
  await code.shows(".markers-panel .monaco-list-row", "more like it");
  await code.command("View: Toggle Maximized Panel");
  // The list draws only the rows that are in sight, so it needs room for many more than 10.
  const list = code.page.locator(".markers-panel .monaco-list:visible");
  await code.until("a tall list", async () => (await list.boundingBox()).height > 500);
  const rows = await list.locator(".monaco-list-row").allInnerTexts();
  assert.ok(rows.length <= 10, rows.join("\n"));
});
