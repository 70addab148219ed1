// Puts the text of a model in the place of whatever tab VS Code opened for it.

import * as vscode from "vscode";
import {
  allTabs,
  documentAt,
  isBinary,
  MODEL_SCHEME,
  nameOf,
  openAsText,
  replaceText,
  reveal,
  same,
  shownAs,
} from "../documents";
import { messageOf, showError } from "../messages";
import { noticePage } from "../reports/notice";
import type { ModelFiles } from "./files";
import type { SavedTexts } from "./save-as";
import { keyOf, type Opening, replaceTab } from "./tabs";

export const VIEW_TYPE = "nanlint.model";

const asText =
  (uri: vscode.Uri): Opening =>
  (where) =>
    openAsText(shownAs(uri), where);

const asDiff =
  (sides: vscode.Uri[], label: string): Opening =>
  (where) =>
    vscode.commands.executeCommand("vscode.diff", ...sides.map(shownAs), label, where);

function activeTabOf(uri: vscode.Uri): vscode.Tab | undefined {
  return allTabs().find(
    ({ input, isActive }) =>
      isActive && input instanceof vscode.TabInputCustom && input.viewType === VIEW_TYPE && same(input.uri, uri),
  );
}

export class ModelOpener implements vscode.CustomReadonlyEditorProvider {
  private readonly placeholders = new Map<vscode.WebviewPanel, vscode.Uri>();
  private readonly replacing = new Set<string>();

  constructor(
    private readonly files: ModelFiles,
    private readonly savedTexts: SavedTexts,
  ) {}

  openCustomDocument(uri: vscode.Uri): vscode.CustomDocument {
    return { uri, dispose() {} };
  }

  /** Only a custom editor is asked about a binary. This one shows progress, and then gives way. */
  resolveCustomEditor({ uri }: vscode.CustomDocument, panel: vscode.WebviewPanel): void {
    panel.webview.html = noticePage(`Opening ${nameOf(uri)}…`, "", true);
    this.placeholders.set(panel, uri);
    panel.onDidDispose(() => this.placeholders.delete(panel));
    // The user may have gone on to another tab, and come back later.
    const giveWay = () =>
      this.giveWay(panel, uri).catch((error) => {
        if (this.placeholders.has(panel)) {
          panel.webview.html = noticePage(`${nameOf(uri)} cannot be opened`, messageOf(error));
        }
      });
    panel.onDidChangeViewState(giveWay);
    void giveWay();
  }

  /** For the tabs that no custom editor is asked about. One in the background waits until it is looked at. */
  redirect(tab: vscode.Tab): void {
    const open = tab.isActive && !tab.isDirty && this.replacementOf(tab);
    if (open) {
      this.replace(tab, open).catch(showError);
    }
  }

  /** Follows a model, or a folder of them, to its new name. */
  async renamed(from: vscode.Uri, to: vscode.Uri): Promise<void> {
    for (const tab of allTabs()) {
      const old = tab.input instanceof vscode.TabInputText ? tab.input.uri : undefined;
      if (old?.scheme === MODEL_SCHEME && !old.query && `${old.path}/`.startsWith(`${from.path}/`)) {
        const file = to.with({ path: to.path + old.path.slice(from.path.length) });
        const edited = tab.isDirty && documentAt(old);
        await (edited ? this.moveEdits(tab, edited, file) : this.replace(tab, asText(file)));
      }
    }
  }

  private async moveEdits(tab: vscode.Tab, edited: vscode.TextDocument, file: vscode.Uri): Promise<void> {
    if (!isBinary(file)) {
      return;
    }
    const held = (uri: vscode.Uri) => `"location": ${JSON.stringify(nameOf(uri))}, "digest"`;
    const text = edited.getText().replaceAll(held(edited.uri), () => held(file));
    await asText(file)({ viewColumn: tab.group.viewColumn, preview: false });
    // The old tab goes only once the edits are safe in the new one.
    if (await replaceText(await vscode.workspace.openTextDocument(shownAs(file)), text)) {
      await reveal(edited.uri);
      await vscode.commands.executeCommand("workbench.action.revertAndCloseActiveEditor");
      await reveal(shownAs(file));
    }
  }

  private async giveWay(panel: vscode.WebviewPanel, uri: vscode.Uri): Promise<void> {
    await this.prepare(uri);
    if (!this.placeholders.has(panel) || !panel.visible) {
      return;
    }
    const tab = activeTabOf(uri);
    if (tab) {
      return this.replace(tab, asText(uri));
    }
    // "Compare Selected" puts two of these editors, the left one first, in one tab whose kind is not told.
    const sides = [...this.placeholders].filter(([each, side]) => each.visible && !activeTabOf(side));
    const pair = allTabs().find(({ isActive, input, label }) => isActive && !input && label.includes(nameOf(uri)));
    if (pair && sides.length === 2) {
      await this.replace(pair, asDiff(sides.map(([, side]) => side), pair.label));
    }
  }

  private replacementOf({ input, label }: vscode.Tab): Opening | undefined {
    // A binary that the command line opened before extensions were known, or a text after Save As from a model.
    if (input instanceof vscode.TabInputText && !same(input.uri, shownAs(input.uri))) {
      return (where) => this.prepare(input.uri).then(() => asText(input.uri)(where));
    }
    const sides = input instanceof vscode.TabInputTextDiff ? [input.original, input.modified] : [];
    return sides.some((side) => isBinary(side) && side.scheme !== MODEL_SCHEME) ? asDiff(sides, label) : undefined;
  }

  private async replace(tab: vscode.Tab, open: Opening): Promise<void> {
    const key = keyOf(tab);
    if (!this.replacing.has(key)) {
      this.replacing.add(key);
      await replaceTab(tab, open).finally(() => this.replacing.delete(key));
    }
  }

  private async prepare(uri: vscode.Uri): Promise<void> {
    if (isBinary(uri)) {
      await this.savedTexts.converted(uri);
      await this.files.prepare(shownAs(uri));
    }
  }
}
