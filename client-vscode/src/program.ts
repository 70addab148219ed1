// Runs the nanlint program.

import { spawn } from "node:child_process";
import * as vscode from "vscode";
import { locate } from "./locate";

/** The one way to the program, so that nothing runs in an untrusted workspace. */
export function program(): string {
  if (!vscode.workspace.isTrusted) {
    throw new Error("nanlint does not run until you trust this workspace.");
  }
  return locate(
    vscode.workspace.getConfiguration("nanlint").get("path", ""),
    (vscode.workspace.workspaceFolders ?? []).map((folder) => folder.uri.fsPath),
    process.env.PATH ?? "",
  );
}

/** Rejects with an error that holds the program's own words, or with a `CancellationError`. */
export function runProgram(args: string[], input: Uint8Array | string = "", token?: vscode.CancellationToken) {
  return new Promise<{ stdout: string; stderr: string }>((resolve, reject) => {
    const child = spawn(program(), args);
    let [stdout, stderr] = ["", ""];
    child.stdout.setEncoding("utf8").on("data", (text) => (stdout += text));
    child.stderr.setEncoding("utf8").on("data", (text) => (stderr += text));
    // A program that refuses early does not read its input. Its status tells the story.
    child.stdin.on("error", () => {}).end(input);
    token?.onCancellationRequested(() => child.kill("SIGINT"));
    child.on("error", reject).on("close", (status, signal) => {
      stderr = stderr.trim();
      if (status === 0) {
        resolve({ stdout, stderr });
      } else if (token?.isCancellationRequested) {
        reject(new vscode.CancellationError());
      } else {
        const cause = stderr.replace(/^(nanlint: )?(error: )?/, "");
        reject(new Error(cause || `nanlint ended with ${signal ?? `status ${status}`}`));
      }
    });
  });
}
