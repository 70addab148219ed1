// Turns a binary model into text that can be edited.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import * as path from "node:path";
import * as vscode from "vscode";
import { showError, withoutLinks } from "./messages";
import { program } from "./server";

const BINARY = /\.onnx$/i;
const offered = new Set<string>();

function binaryIn(tab: vscode.Tab | undefined): vscode.Uri | undefined {
  const input = tab?.input;
  const isFile = input instanceof vscode.TabInputText || input instanceof vscode.TabInputCustom;
  return isFile && BINARY.test(input.uri.path) ? input.uri : undefined;
}

async function chooseSource(): Promise<vscode.Uri | undefined> {
  const active = binaryIn(vscode.window.tabGroups.activeTabGroup.activeTab);
  return active ?? (await vscode.window.showOpenDialog({ filters: { ONNX: ["onnx"] } }))?.[0];
}

/** The text may hold edits, so an existing file is replaced only through the save dialog. */
async function chooseTarget(source: vscode.Uri): Promise<vscode.Uri | undefined> {
  const beside = vscode.Uri.file(`${source.fsPath.replace(BINARY, "")}.onnxtxt`);
  return existsSync(beside.fsPath)
    ? vscode.window.showSaveDialog({ defaultUri: beside, filters: { "ONNX text": ["onnxtxt"] } })
    : beside;
}

/** Resolves to the program's warnings, or to nothing when cancelled. */
function runConvert(source: string, target: string, token: vscode.CancellationToken) {
  return new Promise<string | undefined>((resolve, reject) => {
    const child = execFile(program(), ["convert", source, target], (error, _stdout, stderr) => {
      if (error && !token.isCancellationRequested) {
        reject(new Error(stderr.trim() || error.message));
      } else {
        resolve(error ? undefined : stderr.trim());
      }
    });
    token.onCancellationRequested(() => child.kill("SIGINT"));
  });
}

export async function convert(given?: vscode.Uri): Promise<void> {
  const source = given ?? (await chooseSource());
  const target = source && (await chooseTarget(source));
  if (!source || !target) {
    return;
  }
  try {
    const title = withoutLinks(`Converting ${path.basename(source.fsPath)}`);
    const warnings = await vscode.window.withProgress(
      { location: vscode.ProgressLocation.Notification, title, cancellable: true },
      (_progress, token) => runConvert(source.fsPath, target.fsPath, token),
    );
    if (warnings) {
      void vscode.window.showWarningMessage(withoutLinks(warnings));
    }
    if (warnings !== undefined) {
      await vscode.window.showTextDocument(target);
    }
  } catch (error) {
    void showError(error);
  }
}

/** Offers to convert the model in the active tab, once for each file. */
export async function offerToConvert(): Promise<void> {
  const source = binaryIn(vscode.window.tabGroups.activeTabGroup.activeTab);
  if (!source || !vscode.workspace.isTrusted || offered.has(source.toString())) {
    return;
  }
  offered.add(source.toString());
  const message = `${path.basename(source.fsPath)} is a binary model. As text, it can be read, checked and edited.`;
  if (await vscode.window.showInformationMessage(withoutLinks(message), "Convert to ONNX Text")) {
    await convert(source);
  }
}
