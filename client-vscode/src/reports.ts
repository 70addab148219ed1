// Shows the reports of parity and probe as read-only documents.

import * as path from "node:path";
import * as vscode from "vscode";

export const SCHEME = "nanlint-report";

export class Reports implements vscode.TextDocumentContentProvider {
  private readonly texts = new Map<string, string>();
  private readonly changed = new vscode.EventEmitter<vscode.Uri>();
  readonly onDidChange = this.changed.event;

  provideTextDocumentContent(uri: vscode.Uri): string {
    return this.texts.get(uri.toString()) ?? "Run the command again to see its report.";
  }

  async show(job: string, graph: vscode.Uri, text: string): Promise<void> {
    const name = `${job} of ${path.posix.basename(graph.path)}.txt`;
    const uri = vscode.Uri.from({ scheme: SCHEME, path: name, query: graph.toString() });
    this.texts.set(uri.toString(), text);
    this.changed.fire(uri);
    await vscode.window.showTextDocument(uri, {
      viewColumn: vscode.ViewColumn.Beside,
      preserveFocus: true,
      preview: true,
    });
  }
}
