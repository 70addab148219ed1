import * as vscode from "vscode";
import { allTabs } from "../documents";

export type Opening = (where: vscode.TextDocumentShowOptions) => Thenable<unknown>;

/** VS Code makes its tab objects anew from time to time, so they cannot be compared. */
export function keyOf({ group, input, label }: vscode.Tab): string {
  return [group.viewColumn, ...Object.values(input ?? [label])].join("\n");
}

export async function replaceTab(tab: vscode.Tab, open: Opening): Promise<void> {
  const { viewColumn, isActive } = tab.group;
  const key = keyOf(tab);
  await open({ viewColumn, preview: tab.isPreview, preserveFocus: !isActive });
  const left = allTabs().filter((each) => keyOf(each) === key); // a preview is gone by now
  await vscode.window.tabGroups.close(left, true);
}
