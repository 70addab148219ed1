// The panel that shows the newest run: that it is running, its page, or why there is none.

import * as vscode from "vscode";
import { nameOf, reveal, shownAs } from "../documents";
import { showError } from "../messages";
import { noticePage } from "./notice";

const RIGHTS = { enableScripts: true, enableForms: false, enableCommandUris: false, localResourceRoots: [] };
const FOCUS_POLL_MILLISECONDS = 250;

export interface Run {
  job: string;
  /** The graph, then any file that it is compared with. A click leads to no other graph. */
  files: vscode.Uri[];
}

function fileNamed(name: unknown, { files }: Run): vscode.Uri | undefined {
  const ending = `/${String(name).replaceAll("\\", "/")}`;
  return (
    files.find((file) => file.fsPath === name || (name === "untitled" && file.scheme === "untitled")) ??
    files.find((file) => file.path.endsWith(ending))
  );
}

/** The Python that a model was exported from, if it lies in an open folder or beside the model. */
function pythonNamed(name: unknown, { files }: Run): vscode.Uri | undefined {
  const uri = vscode.Uri.joinPath(vscode.Uri.file(String(name)), ".");
  const folders = vscode.workspace.workspaceFolders?.map((folder) => folder.uri);
  const around = folders ?? files.map((file) => vscode.Uri.joinPath(file, ".."));
  const isInside = around.some((folder) => uri.fsPath.startsWith(vscode.Uri.joinPath(folder, "/").fsPath));
  return isInside && /\.py$/i.test(uri.path) ? uri : undefined;
}

/**
 * VS Code polls a page's focus. If it heard of a click only after the editor had taken the focus, it would
 * make the panel active again. It never hears of one that follows the last within a poll, hence the limit.
 */
async function clickNoticed(panel: vscode.WebviewPanel): Promise<void> {
  if (!panel.active) {
    const listeners: vscode.Disposable[] = [];
    await new Promise((resolve) => {
      panel.onDidChangeViewState(resolve, undefined, listeners);
      setTimeout(resolve, 2 * FOCUS_POLL_MILLISECONDS);
    });
    listeners.forEach((listener) => listener.dispose());
  }
}

export class ReportPanel {
  private panel?: vscode.WebviewPanel;
  private newest?: Run;

  /** From here on, what an earlier run has to say is not shown. */
  begin(run: Run): void {
    this.newest = run;
    // One that is hidden may lie behind the graph itself.
    if (!this.panel?.visible) {
      this.dispose();
    }
    // This short page also takes the scroll position back to the top.
    this.show(run, noticePage(`${this.title(run)} is running…`, this.now("Started"), true));
  }

  show(run: Run, page: string): void {
    if (run === this.newest) {
      this.panel ??= this.create();
      this.panel.title = this.title(run);
      this.panel.webview.html = page;
    }
  }

  /** Whether the panel now tells of it. */
  end(run: Run, how: "was cancelled" | "could not be done", cause = ""): boolean {
    if (run !== this.newest || !this.panel) {
      return false;
    }
    this.panel.webview.html = noticePage(`${this.title(run)} ${how}`, `${cause}\n\n${this.now("Ended")}`.trim());
    return this.panel.visible;
  }

  dispose(): void {
    this.panel?.dispose();
  }

  private title({ job, files }: Run): string {
    return `${job[0].toUpperCase()}${job.slice(1)} of ${nameOf(files[0])}`;
  }

  private now(what: string): string {
    return `${what} at ${new Date().toTimeString().slice(0, 8)}.`;
  }

  private create(): vscode.WebviewPanel {
    const panel = vscode.window.createWebviewPanel(
      "nanlint.report",
      "nanlint",
      { viewColumn: vscode.ViewColumn.Beside, preserveFocus: true },
      { ...RIGHTS, enableFindWidget: true, retainContextWhenHidden: true },
    );
    panel.webview.onDidReceiveMessage((message) => {
      const run = message?.type === "goto" && this.newest;
      const file = run && (fileNamed(message.file, run) ?? pythonNamed(message.file, run));
      if (file && Number.isInteger(message.line) && message.line > 0) {
        this.goTo(shownAs(file), message.line - 1, panel).catch(showError);
      }
    });
    panel.onDidDispose(() => {
      this.panel = this.panel === panel ? undefined : this.panel;
    });
    return panel;
  }

  private async goTo(uri: vscode.Uri, line: number, panel: vscode.WebviewPanel): Promise<void> {
    const other = vscode.window.tabGroups.all.find((group) => group.viewColumn !== panel.viewColumn);
    await clickNoticed(panel);
    const editor = await reveal(uri, { viewColumn: other?.viewColumn ?? vscode.ViewColumn.Beside });
    const found = editor.document.lineAt(Math.min(line, editor.document.lineCount - 1));
    const start = found.range.start.with({ character: found.firstNonWhitespaceCharacterIndex });
    editor.selection = new vscode.Selection(start, start);
    editor.revealRange(editor.selection, vscode.TextEditorRevealType.InCenterIfOutsideViewport);
  }
}
