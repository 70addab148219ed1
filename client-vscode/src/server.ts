// Starts, stops and configures the language server.

import * as vscode from "vscode";
import {
  DidChangeConfigurationNotification,
  DidOpenTextDocumentNotification,
  type DidOpenTextDocumentParams,
  ExecuteCommandRequest,
  LanguageClient,
  type Middleware,
} from "vscode-languageclient/node";
import { MODEL_LANGUAGE, MODEL_SCHEME, TEXT_LANGUAGES } from "./documents";
import { showError } from "./messages";
import { program } from "./program";

const CLIENT_SETTINGS = ["path", "trace"];
const JOBS = ["parity", "probe", "halve", "picture"];

/** Only what the user has set: a default must not override nanlint.toml. */
function settings(): Record<string, unknown> {
  const section = vscode.workspace.getConfiguration("nanlint");
  const keys = Object.keys(vscode.workspace.getConfiguration().get("nanlint", {})).filter((key) => {
    const values = section.inspect(key);
    return !CLIENT_SETTINGS.includes(key) && (values?.workspaceValue ?? values?.globalValue) !== undefined;
  });
  return Object.fromEntries(keys.map((key) => [key, section.get(key)]));
}

const MIDDLEWARE: Middleware = {
  workspace: { configuration: ({ items }) => items.map(({ section }) => (section === "nanlint" ? settings() : null)) },
  sendNotification(type, next, params) {
    if ((typeof type === "string" ? type : type.method) === DidOpenTextDocumentNotification.method) {
      const { textDocument } = params as DidOpenTextDocumentParams;
      textDocument.languageId = textDocument.languageId === MODEL_LANGUAGE ? "onnxtxt" : textDocument.languageId;
    }
    return next(type, params);
  },
  // The left side of a git diff would list each problem a second time.
  handleDiagnostics: (uri, diagnostics, next) => next(uri, uri.scheme === MODEL_SCHEME && uri.query ? [] : diagnostics),
};

export class Server {
  private client?: LanguageClient;
  private starting?: Promise<void>;

  /** `runJob` gets the commands that have a report, when a code lens names one. */
  constructor(
    private readonly output: vscode.LogOutputChannel,
    private readonly runJob: (job: string, graph: vscode.Uri, options?: Record<string, unknown>) => Promise<unknown>,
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

  async execute(command: string, args: unknown[]): Promise<any> {
    await this.starting;
    if (!this.client) {
      program(); // throws the cause, if that still holds
      await this.restart();
    }
    if (!this.client) {
      throw new Error("The nanlint server did not start.");
    }
    return this.client.sendRequest(ExecuteCommandRequest.type, { command, arguments: args });
  }

  private async launch(): Promise<void> {
    try {
      const client = new LanguageClient(
        "nanlint",
        "nanlint",
        { command: program(), args: ["--stdio"] },
        {
          documentSelector: [
            ...TEXT_LANGUAGES.flatMap((language) => ["file", "untitled"].map((scheme) => ({ language, scheme }))),
            { language: MODEL_LANGUAGE, scheme: MODEL_SCHEME },
          ],
          initializationOptions: settings,
          outputChannel: this.output,
          middleware: {
            ...MIDDLEWARE,
            executeCommand: (command, args, next) => {
              const job = JOBS.find((each) => command === `nanlint.${each}`);
              return job ? this.runJob(job, vscode.Uri.parse(args[0]), args[1]) : next(command, args);
            },
          },
        },
      );
      await client.start();
      this.client = client;
    } catch (error) {
      void showError(error, "Open Settings", "Try Again").then((choice) => {
        if (choice === "Try Again") {
          void vscode.commands.executeCommand("nanlint.restart");
        } else if (choice) {
          void vscode.commands.executeCommand("workbench.action.openSettings", "nanlint.path");
        }
      });
    }
  }
}
