// `nanlint buffer`: the text of a binary model, and the way back.

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import * as path from "node:path";
import * as vscode from "vscode";
import { nameOf } from "../documents";
import { showWarnings, asNotice } from "../messages";
import { runProgram } from "../program";

export interface Opened {
  text: string;
  stamp?: string;
  writable: boolean;
}

async function buffer(title: string, args: string[], input?: Uint8Array | string) {
  const { stdout } = await vscode.window.withProgress(
    { location: vscode.ProgressLocation.Window, title: asNotice(title) },
    () => runProgram(["buffer", ...args], input),
  );
  const answer = JSON.parse(stdout);
  if (answer.version !== 1) {
    throw new Error("The nanlint program is newer than this extension. Install both from the same release.");
  }
  return answer;
}

export async function openModel(file: vscode.Uri): Promise<Opened> {
  const opened = await buffer(`Opening ${nameOf(file)}`, ["open", file.fsPath]);
  showWarnings(opened.warnings);
  return opened;
}

/** For a model that only another extension can read, such as a git revision. */
export async function openCopy(uri: vscode.Uri): Promise<Opened> {
  const folder = await mkdtemp(path.join(tmpdir(), "nanlint-"));
  try {
    const copy = path.join(folder, path.basename(uri.fsPath));
    await writeFile(copy, await vscode.workspace.fs.readFile(uri));
    return { text: (await buffer(`Opening ${nameOf(uri)}`, ["open", copy])).text, writable: false };
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Resolves to the new stamp. `origin` is the file that the text came from, where its weights are sought. */
export async function saveModel(
  target: vscode.Uri,
  text: Uint8Array | string,
  { origin, stamp }: { origin?: string; stamp?: string },
): Promise<string> {
  const flags = [...(origin ? [`--origin=${origin}`] : []), ...(stamp ? [`--stamp=${stamp}`] : [])];
  const saved = await buffer(`Saving ${nameOf(target)}`, ["save", target.fsPath, ...flags], text);
  showWarnings(saved.warnings);
  return saved.stamp;
}
