// Starts, stops and configures the language server.

import * as vscode from "vscode";
import {
  DidChangeConfigurationNotification,
  ExecuteCommandRequest,
  LanguageClient,
  LSPErrorCodes,
  ResponseError,
} from "vscode-languageclient/node";
import { locate } from "./locate";
import { showError } from "./messages";

export const LANGUAGES = ["onnxtxt", "rlx"];
const CLIENT_SETTINGS = ["path", "trace"];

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

/** Only what the user has set: a default must not override nanlint.toml. */
function settings(): Record<string, unknown> {
  const section = vscode.workspace.getConfiguration("nanlint");
  const keys = Object.keys(vscode.workspace.getConfiguration().get("nanlint", {})).filter((key) => {
    const values = section.inspect(key);
    return !CLIENT_SETTINGS.includes(key) && (values?.workspaceValue ?? values?.globalValue) !== undefined;
  });
  return Object.fromEntries(keys.map((key) => [key, section.get(key)]));
}

export class Server {
  private client?: LanguageClient;
  private starting?: Promise<void>;

  constructor(
    private readonly output: vscode.LogOutputChannel,
    private readonly reports: vscode.OutputChannel,
  ) {}

  /** Tries once; a failure is shown once, and `restart` tries again. */
  start(): Promise<void> {
    return (this.starting ??= this.launch());
  }

  async stop(): Promise<void> {
    await this.starting;
    const client = this.client;
    this.client = this.starting = undefined;
    // A server that has crashed or hangs refuses to stop; the client then kills it.
    await client?.dispose().catch((error) => this.output.warn(String(error)));
  }

  async restart(): Promise<void> {
    await this.stop();
    await this.start();
  }

  async sendSettings(): Promise<void> {
    await this.starting;
    await this.client?.sendNotification(DidChangeConfigurationNotification.type, {
      settings: { nanlint: settings() },
    });
  }

  /** Runs one of the server's commands on a graph and shows its report. */
  async run(command: string, uri: string, options: object = {}): Promise<unknown> {
    await (this.client ? this.start() : this.restart());
    try {
      const result = await this.client?.sendRequest(ExecuteCommandRequest.type, {
        command,
        arguments: [uri, options],
      });
      if (result) {
        this.reports.replace(result.report);
        this.reports.show(true);
      }
      return result;
    } catch (error) {
      if (!(error instanceof ResponseError && error.code === LSPErrorCodes.RequestCancelled)) {
        void showError(error);
      }
      return undefined;
    }
  }

  private async launch(): Promise<void> {
    try {
      const client = new LanguageClient(
        "nanlint",
        "nanlint",
        { command: program(), args: ["--stdio"] },
        {
          documentSelector: LANGUAGES.flatMap((language) =>
            ["file", "untitled"].map((scheme) => ({ language, scheme })),
          ),
          initializationOptions: settings,
          outputChannel: this.output,
          // Code lenses name the server's commands.
          middleware: { executeCommand: (command, [uri, options]) => this.run(command, uri, options) },
        },
      );
      await client.start();
      this.client = client;
    } catch (error) {
      void showError(error, "Open Settings", "Try Again").then((choice) => {
        if (choice === "Try Again") {
          void this.restart();
        } else if (choice) {
          void vscode.commands.executeCommand("workbench.action.openSettings", "nanlint.path");
        }
      });
    }
  }
}
