// Which file a Save As took its text from. VS Code does not tell, and the weights are there.

import * as vscode from "vscode";
import { fileOf, isBinary, MODEL_SCHEME } from "../documents";

const key = (uri: vscode.Uri) => `origin of ${fileOf(uri).fsPath}`;

export class Origins {
  /** Stored, since the edited copy that a refused Save As leaves outlives the window. */
  constructor(private readonly store: vscode.Memento) {}

  /** Save As fills the target's document with the source's text before any fix on save changes it. */
  notice({ document, reason, contentChanges }: vscode.TextDocumentChangeEvent): void {
    const { uri } = document;
    // After a revert the text is the model's own again, and so are its weights.
    if (uri.scheme === MODEL_SCHEME && !document.isDirty && !contentChanges.length) {
      return this.forget(uri);
    }
    const active = vscode.window.activeTextEditor?.document;
    const concerned = uri.scheme === MODEL_SCHEME || (uri.scheme === "file" && isBinary(uri));
    // Neither a reload from disk, nor an undo, nor typing.
    if (!concerned || !document.isDirty || reason || document === active) {
      return;
    }
    const source = [...(active ? [active] : []), ...vscode.workspace.textDocuments].find(
      (each) => each !== document && each.lineCount === document.lineCount && each.getText() === document.getText(),
    );
    if (source) {
      const file = fileOf(source.uri);
      void this.store.update(key(uri), (file.scheme === "file" ? file : uri).fsPath);
    }
  }

  of(target: vscode.Uri): string | undefined {
    return this.store.get(key(target));
  }

  forget(target: vscode.Uri): void {
    if (this.of(target)) {
      void this.store.update(key(target), undefined);
    }
  }
}
