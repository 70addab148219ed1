import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";
import { locate } from "../src/locate.ts";

const root = mkdtempSync(path.join(tmpdir(), "nanlint-"));
const [chosen, inEnvironment, onPath] = ["project/tools", "project/.venv/bin", "bin"].map((folder) => {
  const file = path.join(root, folder, "nanlint");
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, "", { mode: 0o755 });
  return file;
});
const [project, bin] = [`${root}/project`, `${root}/bin`];
after(() => rmSync(root, { recursive: true }));

test("the setting comes first, then the virtual environment, then PATH", () => {
  assert.equal(locate("tools/nanlint", [project], bin), chosen);
  assert.equal(locate("${workspaceFolder}/tools/nanlint", [project], bin), chosen);
  assert.equal(locate("", [project], bin), inEnvironment);
  assert.equal(locate("", [root], bin), onPath);
});

test("a missing program says what to do", () => {
  assert.throws(() => locate("tools", [project], bin), /nanlint\.path is "tools", which is not a program/);
  assert.throws(() => locate("", [root], ""), /pip install/);
});
