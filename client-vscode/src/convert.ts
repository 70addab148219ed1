// Writes a model as text, or a text as a model, with its unsaved edits.

import { existsSync } from "node:fs";
import * as vscode from "vscode";
import { beside, documentAt, fileOf, isBinary, nameOf, reveal, shownAs, showReplaced } from "./documents";
import { showError, showWarnings, asNotice } from "./messages";
import { saveModel } from "./models/buffer";
import { runProgram } from "./program";

const TEXT = { "ONNX text": ["onnxtxt", "onnxtext"] };
const BINARY = { ONNX: ["onnx"] };
type Filters = Record<string, string[]>;

async function chooseSource(suits: (document: vscode.TextDocument) => boolean, filters: Filters) {
  const active = vscode.window.activeTextEditor?.document;
  return active && suits(active) ? active.uri : (await vscode.window.showOpenDialog({ filters }))?.[0];
}

/** A file that exists, or is being edited, is replaced only through the save dialog. */
async function chooseTarget(source: vscode.Uri, filters: Filters): Promise<vscode.Uri | undefined> {
  const defaultUri = beside(source, `.${Object.values(filters)[0][0]}`);
  const free = defaultUri && !existsSync(defaultUri.fsPath) && !documentAt(shownAs(defaultUri))?.isDirty;
  return free ? defaultUri : vscode.window.showSaveDialog({ defaultUri, filters });
}

async function write(source: vscode.Uri, target: vscode.Uri, token: vscode.CancellationToken): Promise<void> {
  const document = documentAt(shownAs(source));
  if (document && (document.isDirty || document.isUntitled || !isBinary(source))) {
    await saveModel(target, document.getText(), { origin: document.isUntitled ? undefined : source.fsPath });
  } else {
    const flags = isBinary(target) ? [] : ["--short-names"];
    showWarnings([(await runProgram(["convert", ...flags, source.fsPath, target.fsPath], "", token)).stderr]);
  }
}

async function convert(source: vscode.Uri | undefined, filters: Filters): Promise<void> {
  const target = source && (await chooseTarget(fileOf(source), filters));
  if (!source || !target) {
    return;
  }
  try {
    const title = asNotice(`Converting ${nameOf(source)}`);
    await vscode.window.withProgress(
      { location: vscode.ProgressLocation.Notification, title, cancellable: true },
      (_progress, token) => write(source, target, token),
    );
    await showReplaced(target);
    await reveal(shownAs(target), { preview: false });
  } catch (error) {
    if (!(error instanceof vscode.CancellationError)) {
      void showError(error);
    }
  }
}

export async function convertToText(given?: vscode.Uri): Promise<void> {
  await convert(given ?? (await chooseSource(({ uri }) => isBinary(uri), BINARY)), TEXT);
}

export async function convertToBinary(given?: vscode.Uri): Promise<void> {
  await convert(given ?? (await chooseSource(({ languageId }) => languageId === "onnxtxt", TEXT)), BINARY);
}
