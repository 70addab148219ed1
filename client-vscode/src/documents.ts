// Which documents are graphs, and how a file and the document that shows it name each other.

import * as path from "node:path";
import * as vscode from "vscode";

/** A binary is shown as text under this scheme, with its own path. */
export const MODEL_SCHEME = "nanlint-onnx";
/** The same syntax as `onnxtxt`. A language of its own lets a model have its own settings, auto save above all. */
export const MODEL_LANGUAGE = "onnx";
export const TEXT_LANGUAGES = ["onnxtxt", "rlx", "rlxmodel"];

export const isBinary = (uri: vscode.Uri) => /\.onnx$/i.test(uri.path);
export const isOnnxText = (uri: vscode.Uri) => /\.onnxte?xt$/i.test(uri.path);
export const nameOf = (uri: vscode.Uri) => path.posix.basename(uri.path);
export const same = (one: vscode.Uri, other: vscode.Uri) => one.toString() === other.toString();

export function isGraph({ languageId, uri }: vscode.TextDocument): boolean {
  return uri.scheme === MODEL_SCHEME ? isBinary(uri) && !uri.query : TEXT_LANGUAGES.includes(languageId);
}

export function fileOf(uri: vscode.Uri): vscode.Uri {
  return uri.scheme === MODEL_SCHEME ? uri.with({ scheme: "file", query: "" }) : uri;
}

/** The URI under which a file is edited. A binary that is on no disk, such as a git revision, rides in the query. */
export function shownAs(uri: vscode.Uri): vscode.Uri {
  if (!isBinary(uri)) {
    return fileOf(uri);
  }
  const onDisk = ["file", "untitled", MODEL_SCHEME].includes(uri.scheme);
  return uri.with({ scheme: MODEL_SCHEME, query: onDisk ? uri.query : uri.toString() });
}

/** A file beside a graph, with another ending in the place of its extension. */
export function beside(graph: vscode.Uri, ending: string): vscode.Uri | undefined {
  const file = fileOf(graph);
  const stem = file.path.replace(/\.(onnx(te?xt)?|rlx(model)?)$/i, "");
  return file.scheme === "file" ? file.with({ path: stem + ending }) : undefined;
}

export function documentAt(uri: vscode.Uri): vscode.TextDocument | undefined {
  return vscode.workspace.textDocuments.find((document) => same(document.uri, uri));
}

export function allTabs(): vscode.Tab[] {
  return vscode.window.tabGroups.all.flatMap((group) => group.tabs);
}

export function tabsOf(uri: vscode.Uri): vscode.Tab[] {
  return allTabs().filter(({ input }) => input instanceof vscode.TabInputText && same(input.uri, uri));
}

/** A document that `showTextDocument` opens stays open, with its jobs running, for minutes after its tab is closed. */
export function openAsText(uri: vscode.Uri, where: vscode.TextDocumentShowOptions): Thenable<unknown> {
  return vscode.commands.executeCommand("vscode.openWith", uri, "default", where);
}

/** Brings a document to the front in the group that has it already. */
export async function reveal(uri: vscode.Uri, options: vscode.TextDocumentShowOptions = {}): Promise<vscode.TextEditor> {
  const where = () => {
    const tabs = tabsOf(uri);
    const tab = tabs.find((each) => each.isActive) ?? tabs[0];
    return tab ? { ...options, viewColumn: tab.group.viewColumn } : options;
  };
  if (!documentAt(uri)) {
    await openAsText(uri, where());
  }
  return vscode.window.showTextDocument(uri, where());
}

export function replaceText(document: vscode.TextDocument, text: string): Thenable<boolean> {
  const edit = new vscode.WorkspaceEdit();
  edit.replace(document.uri, new vscode.Range(0, 0, document.lineCount, 0), text);
  return vscode.workspace.applyEdit(edit);
}

/** For a file that the user had replaced. VS Code would go on showing an edited document's old text. */
export async function showReplaced(file: vscode.Uri): Promise<void> {
  const uri = shownAs(file);
  if (documentAt(uri)?.isDirty) {
    // The command takes no URI. Undo brings the edits back.
    await reveal(uri);
    await vscode.commands.executeCommand("workbench.action.files.revert");
  }
}
