import * as vscode from "vscode";

/**
 * Notifications show backticks as they are. They also turn `[text](command:...)` into a link,
 * and messages quote names from the user's files.
 */
export function asNotice(message: string): string {
  return message.replace(/`([^`]*)`/g, "'$1'").replaceAll("](", "] (");
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export function showError(error: unknown, ...buttons: string[]): Thenable<string | undefined> {
  return vscode.window.showErrorMessage(asNotice(messageOf(error)), ...buttons);
}

export function showWarnings(warnings: string[]): void {
  for (const warning of warnings.filter(Boolean)) {
    void vscode.window.showWarningMessage(asNotice(warning));
  }
}
