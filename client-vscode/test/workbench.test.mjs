// The packaged extension in a real VS Code. The steps share one window, since a start takes most of the time.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { after, afterEach, before, beforeEach, test } from "node:test";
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
const code = new Workbench();
const starts = () => (existsSync(`${code.home}/starts`) ? readFileSync(`${code.home}/starts`, "utf8") : "");

before(async () => {
  const gate = code.write("gate.onnxtxt", graph("gate_over_middle_axis.onnxtxt").replace("  gated =", '  ["😋é"] gated ='));
  code.write("softmax.onnxtxt", graph("log_of_softmax.onnxtxt"));
  code.write("channel.rlx", graph("rlx_broadcast_channel.rlx"));
  code.write("square.onnxtxt", SQUARE);
  code.write(".venv/bin/nanlint", `#!/bin/sh\necho "$1" >> '${code.home}/starts'\nexec '${program}' "$@"\n`, { mode: 0o755 });
  execFileSync(program, ["convert", gate, `${code.folder}/model.onnx`]);
  await code.start("gate.onnxtxt", { "nanlint.fixOnSave": true, "nanlint.probeOptions": { budget: 30 } });
});
after(() => code.stop());
// Each step builds on the last, so after one failure the others would only time out.
let failed = false;
beforeEach(() => assert.ok(!failed, "an earlier step failed"));
afterEach(async (step) => {
  failed ||= !step.passed;
  if (process.env.NANLINT_SHOTS) {
    await code.page.screenshot({ path: `${process.env.NANLINT_SHOTS}/${step.name}.png` });
  }
});

test("runs nothing in an untrusted workspace", async () => {
  await code.shows(".statusbar-item", "ONNX text");
  await code.command("nanlint: Run Parity");
  await code.shows(".notification-toast", "until you trust this workspace");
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
  await code.shows(".panel .view-line", /pass/i);
});

test("shows what probe finds", async () => {
  await code.open("softmax.onnxtxt");
  await code.command("nanlint: Probe for NaN and Inf");
  await code.shows(".panel .view-line", "log_probs");
  await code.hover(".squiggly-warning", "reachable-non-finite");
});

test("counts the unproven half ops, gives a bound, and shows the plan", async () => {
  await code.open("square.onnxtxt");
  const lens = await code.shows(".codelens-decoration a", /1\sof\s3\shalf-precision\sops\snot\sproven/);
  await code.hover(".view-line span span:text-is('square')", /not proven to fit float16.*65504/);
  await lens.click();
  await code.shows(".panel .view-line", "square");
});

test("asks where to save the half-precision model, and writes it", async () => {
  await code.open("square.onnxtxt");
  await code.command("nanlint: Save in Half Precision");
  await code.shows(".quick-input-title", "Save the half-precision model as");
  await code.page.waitForFunction(() => document.querySelector(".quick-input-box input").value.endsWith("/square.f16.onnx"));
  await (await code.shows(".quick-input-action .monaco-button", "OK")).click();
  await code.shows(".panel .view-line", "square.f16.onnx");
  assert.ok(existsSync(`${code.folder}/square.f16.onnx`));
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

test("offers to convert a binary model", async () => {
  await code.open("model.onnx");
  await (await code.shows(".notification-toast .monaco-button", "Convert to ONNX Text")).click();
  await code.shows(".tab.active", "model.onnxtxt");
  await code.shows(".squiggly-warning");
});
