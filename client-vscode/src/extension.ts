import * as vscode from "vscode";
import { convert, offerToConvert } from "./convert";
import { halve } from "./halve";
import { showError } from "./messages";
import { LANGUAGES, Server } from "./server";

let running: Server | undefined;

function isGraph(document: vscode.TextDocument): boolean {
  return LANGUAGES.includes(document.languageId);
}

function onActiveGraph(action: (uri: vscode.Uri) => Thenable<unknown>): () => Thenable<unknown> {
  return () => {
    const document = vscode.window.activeTextEditor?.document;
    return document && isGraph(document) ? action(document.uri) : showError("Open an ONNX text or RLX file first.");
  };
}

async function parityAgainst(server: Server, uri: vscode.Uri): Promise<unknown> {
  const chosen = await vscode.window.showOpenDialog({
    title: "Compare with",
    openLabel: "Compare",
    defaultUri: uri.scheme === "file" ? vscode.Uri.joinPath(uri, "..") : undefined,
    filters: { Graphs: ["onnx", "onnxtxt", "onnxtext", "rlx"], Tensors: ["npz"] },
  });
  return chosen && server.run("nanlint.parity", uri.toString(), { other: chosen[0].toString() });
}

export function activate(context: vscode.ExtensionContext): void {
  const output = vscode.window.createOutputChannel("nanlint", { log: true });
  // The panel is as wide as the reports' tables, and makes links of their file names.
  const reports = vscode.window.createOutputChannel("nanlint report");
  const server = (running = new Server(output, reports));

  const startIfNeeded = () => {
    if (vscode.workspace.isTrusted && vscode.workspace.textDocuments.some(isGraph)) {
      void server.start();
    }
  };
  // The client library registers nanlint.parity, nanlint.probe and nanlint.halve itself.
  const commands = {
    runParity: onActiveGraph((uri) => server.run("nanlint.parity", uri.toString())),
    runParityAgainst: onActiveGraph((uri) => parityAgainst(server, uri)),
    runProbe: onActiveGraph((uri) => server.run("nanlint.probe", uri.toString())),
    runHalve: onActiveGraph((uri) => halve(server, uri)),
    planHalve: onActiveGraph((uri) => server.run("nanlint.halve", uri.toString(), { output: "" })),
    fixAll: onActiveGraph(() =>
      vscode.commands.executeCommand("editor.action.sourceAction", { kind: "source.fixAll.nanlint", apply: "first" }),
    ),
    convert,
    restart: () => server.restart(),
  };

  context.subscriptions.push(
    output,
    reports,
    ...Object.entries(commands).map(([name, run]) => vscode.commands.registerCommand(`nanlint.${name}`, run)),
    vscode.workspace.onDidOpenTextDocument(startIfNeeded),
    vscode.workspace.onDidGrantWorkspaceTrust(() => server.stop().then(startIfNeeded)),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("nanlint.path")) {
        void server.stop().then(startIfNeeded);
      } else if (change.affectsConfiguration("nanlint")) {
        void server.sendSettings();
      }
    }),
    vscode.window.tabGroups.onDidChangeTabs(offerToConvert),
  );
  startIfNeeded();
  void offerToConvert();
}

export function deactivate(): Promise<void> | undefined {
  return running?.stop();
}
