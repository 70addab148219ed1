import * as vscode from "vscode";

/** Notifications turn `[text](command:...)` into a link, and messages quote names from the user's files. */
export function withoutLinks(message: string): string {
  return message.replaceAll("](", "] (");
}

export function showError(error: unknown, ...buttons: string[]): Thenable<string | undefined> {
  const message = error instanceof Error ? error.message : String(error);
  return vscode.window.showErrorMessage(withoutLinks(message), ...buttons);
}
