import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { after, test } from "node:test";
import { locate } from "../src/locate.ts";

const root = mkdtempSync(path.join(tmpdir(), "nanlint-"));
const folders = ["project/tools", "project/.venv/bin", "bin", "home/.local/bin"];
const [chosen, inEnvironment, onPath, asTool] = folders.map((folder) => {
  const file = path.join(root, folder, "nanlint");
  mkdirSync(path.dirname(file), { recursive: true });
  writeFileSync(file, "", { mode: 0o755 });
  return file;
});
const [project, bin] = [`${root}/project`, `${root}/bin`];
after(() => rmSync(root, { recursive: true }));

test("the setting comes first, then the virtual environment, then PATH, then the folder of uv and pipx", () => {
  process.env.HOME = `${root}/home`;
  assert.equal(locate("tools/nanlint", [project], bin), chosen);
  assert.equal(locate("${workspaceFolder}/tools/nanlint", [project], bin), chosen);
  assert.equal(locate("", [project], bin), inEnvironment);
  assert.equal(locate("", [root], bin), onPath);
  assert.equal(locate("", [root], ""), asTool);
});

test("a missing program says what to do", () => {
  process.env.HOME = root;
  assert.throws(() => locate("tools", [project], bin), /nanlint\.path is "tools", which is not a program/);
  assert.throws(() => locate("", [root], ""), /"uv tool install \." or "pipx install \."/);
});
