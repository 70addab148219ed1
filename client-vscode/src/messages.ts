import * as vscode from "vscode";

/** Notifications turn `[text](command:...)` into a link, and messages quote names from the user's files. */
export function withoutLinks(message: string): string {
  return message.replaceAll("](", "] (");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function showError(error: unknown, ...buttons: string[]): Thenable<string | undefined> {
  return vscode.window.showErrorMessage(withoutLinks(messageOf(error)), ...buttons);
}

export function showWarnings(warnings: string[]): void {
  for (const warning of warnings.filter(Boolean)) {
    void vscode.window.showWarningMessage(withoutLinks(warning));
  }
}
