// VS Code's Save As of a text file writes text under `.onnx`, and cannot be told not to. This makes it a binary.

import * as vscode from "vscode";
import { isBinary, nameOf, replaceText, shownAs, showReplaced } from "../documents";
import { messageOf, showError } from "../messages";
import { saveModel } from "./buffer";
import type { ModelFiles } from "./files";
import type { Origins } from "./origins";

export class SavedTexts {
  private readonly conversions = new Map<string, Promise<unknown>>();

  constructor(
    private readonly files: ModelFiles,
    private readonly origins: Origins,
  ) {}

  notice(document: vscode.TextDocument): void {
    const { uri } = document;
    const origin = uri.scheme === "file" && isBinary(uri) && this.origins.of(uri);
    if (origin) {
      const conversion = this.makeBinary(uri, document.getText(), origin);
      this.conversions.set(uri.toString(), conversion.catch((error) => void showError(error)));
    }
  }

  async converted(uri: vscode.Uri): Promise<void> {
    await this.conversions.get(uri.toString());
  }

  private async makeBinary(file: vscode.Uri, text: string, origin: string): Promise<void> {
    try {
      await saveModel(file, text, { origin });
    } catch (error) {
      void showError(`${nameOf(file)} is not saved: ${messageOf(error)}`);
      return this.keepUnsaved(file, text);
    }
    this.origins.forget(file);
    await showReplaced(file);
  }

  /** The text moves into an edited document, which becomes the binary once it is mended and saved. */
  private async keepUnsaved(file: vscode.Uri, text: string): Promise<void> {
    let kept = false;
    await vscode.workspace.fs.delete(file);
    try {
      await this.files.prepare(shownAs(file));
      kept = await replaceText(await vscode.workspace.openTextDocument(shownAs(file)), text);
    } finally {
      if (!kept) {
        await vscode.workspace.fs.writeFile(file, Buffer.from(text));
      }
    }
  }
}
