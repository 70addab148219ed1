// Puts the text of a model in the place of whatever tab VS Code opened for it.

import { rm } from "node:fs/promises";
import * as vscode from "vscode";
import { allTabs, isBinary, MODEL_SCHEME, nameOf, same, shownAs, tabsOf } from "../documents";
import { messageOf, showError } from "../messages";
import { noticePage } from "../reports/notice";
import { saveModel } from "./buffer";
import { ModelFiles } from "./files";
import { Origins } from "./origins";

const VIEW_TYPE = "nanlint.model";

type Opening = (where: vscode.TextDocumentShowOptions) => Thenable<unknown>;

/** VS Code makes its tab objects anew from time to time, so they cannot be compared. */
function keyOf({ group, input }: vscode.Tab): string {
  return [group.viewColumn, ...Object.values(input ?? {})].join("\n");
}

async function replaceTab(tab: vscode.Tab, open: Opening): Promise<void> {
  const { viewColumn, isActive } = tab.group;
  const key = keyOf(tab);
  await open({ viewColumn, preview: tab.isPreview, preserveFocus: !isActive });
  const left = allTabs().filter((each) => keyOf(each) === key); // a preview is gone by now
  await vscode.window.tabGroups.close(left, true);
}

class ModelOpener implements vscode.CustomReadonlyEditorProvider {
  private readonly conversions = new Map<string, Promise<void>>();
  private readonly redirecting = new Set<string>();

  constructor(
    private readonly files: ModelFiles,
    private readonly origins: Origins,
  ) {}

  openCustomDocument(uri: vscode.Uri): vscode.CustomDocument {
    return { uri, dispose() {} };
  }

  /** Only a custom editor is asked about a binary. This one shows progress, and then gives way. */
  resolveCustomEditor({ uri }: vscode.CustomDocument, panel: vscode.WebviewPanel): void {
    panel.webview.html = noticePage(`Opening ${nameOf(uri)}…`, "", true);
    let open = true;
    panel.onDidDispose(() => (open = false));
    const handOver = async () => {
      await this.prepare(uri);
      // The user may have gone on to another tab.
      while (open && !panel.visible) {
        await new Promise((resolve) => panel.onDidChangeViewState(resolve));
      }
      const tab = allTabs().find(
        ({ input, isActive }) =>
          isActive && input instanceof vscode.TabInputCustom && input.viewType === VIEW_TYPE && same(input.uri, uri),
      );
      if (open && tab) {
        await replaceTab(tab, (where) => vscode.window.showTextDocument(shownAs(uri), where));
      }
    };
    handOver().catch((error) => {
      if (open) {
        panel.webview.html = noticePage(`${nameOf(uri)} cannot be opened`, messageOf(error));
      }
    });
  }

  /** VS Code's Save As of a text file has written text under `.onnx`, and cannot be told not to. */
  saved(document: vscode.TextDocument): void {
    const { uri } = document;
    const origin = uri.scheme === "file" && isBinary(uri) && this.origins.of(uri);
    if (origin) {
      this.conversions.set(uri.toString(), this.makeBinary(uri, document.getText(), origin).catch(showError).then());
    }
  }

  /** For the tabs that no custom editor is asked about. One in the background waits until it is looked at. */
  async redirect(tab: vscode.Tab): Promise<void> {
    const key = keyOf(tab);
    const open = tab.isActive && !tab.isDirty && !this.redirecting.has(key) && this.replacementOf(tab);
    if (open) {
      this.redirecting.add(key);
      await replaceTab(tab, open).catch(showError);
      this.redirecting.delete(key);
    }
  }

  async renamed(from: vscode.Uri, to: vscode.Uri): Promise<void> {
    for (const tab of isBinary(from) ? tabsOf(shownAs(from)).filter((each) => !each.isDirty) : []) {
      await replaceTab(tab, (where) => vscode.window.showTextDocument(shownAs(to), where));
    }
  }

  private replacementOf({ input, label }: vscode.Tab): Opening | undefined {
    // A binary that the command line opened before extensions were known, or a text after Save As from a model.
    if (input instanceof vscode.TabInputText && !same(input.uri, shownAs(input.uri))) {
      return async (where) => {
        await this.prepare(input.uri);
        return vscode.window.showTextDocument(shownAs(input.uri), where);
      };
    }
    const sides = input instanceof vscode.TabInputTextDiff ? [input.original, input.modified] : [];
    if (sides.some((side) => isBinary(side) && side.scheme !== MODEL_SCHEME)) {
      return (where) => vscode.commands.executeCommand("vscode.diff", ...sides.map(shownAs), label, where);
    }
    return undefined;
  }

  private async prepare(uri: vscode.Uri): Promise<void> {
    if (isBinary(uri)) {
      await this.conversions.get(uri.toString());
      await this.files.prepare(shownAs(uri));
    }
  }

  private async makeBinary(file: vscode.Uri, text: string, origin: string): Promise<void> {
    try {
      await saveModel(file, text, { origin });
      this.origins.forget(file);
    } catch (error) {
      void showError(`${nameOf(file)} is not saved: ${messageOf(error)}`);
      // The text moves into an unsaved document, which becomes the binary once it is mended and saved.
      const document = await vscode.workspace.openTextDocument(await this.asDraft(file));
      const edit = new vscode.WorkspaceEdit();
      edit.replace(document.uri, new vscode.Range(0, 0, document.lineCount, 0), text);
      if (!(await vscode.workspace.applyEdit(edit))) {
        await vscode.workspace.fs.writeFile(file, Buffer.from(text));
      }
    }
  }

  private async asDraft(file: vscode.Uri): Promise<vscode.Uri> {
    await rm(file.fsPath);
    await this.files.prepare(shownAs(file));
    return shownAs(file);
  }
}

export function registerModels(context: vscode.ExtensionContext): ModelFiles {
  const origins = new Origins(context.workspaceState);
  const files = new ModelFiles(origins);
  const opener = new ModelOpener(files, origins);
  context.subscriptions.push(
    vscode.workspace.registerFileSystemProvider(MODEL_SCHEME, files, { isCaseSensitive: process.platform === "linux" }),
    vscode.window.registerCustomEditorProvider(VIEW_TYPE, opener, { supportsMultipleEditorsPerDocument: true }),
    vscode.workspace.onDidChangeTextDocument((change) => origins.notice(change)),
    vscode.workspace.onDidSaveTextDocument((document) => {
      opener.saved(document);
      if (document.uri.scheme === MODEL_SCHEME) {
        void files.refresh();
      }
    }),
    vscode.workspace.onDidCloseTextDocument(({ uri }) => uri.scheme === MODEL_SCHEME && files.forget(uri)),
    vscode.workspace.onDidRenameFiles((event) => event.files.map((each) => opener.renamed(each.oldUri, each.newUri))),
    vscode.window.tabGroups.onDidChangeTabs(({ opened, changed }) => [...opened, ...changed].map((tab) => opener.redirect(tab))),
  );
  allTabs().forEach((tab) => void opener.redirect(tab));
  return files;
}
