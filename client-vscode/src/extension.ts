import * as vscode from "vscode";
import { convertToBinary, convertToText } from "./convert";
import { isGraph } from "./documents";
import { showError } from "./messages";
import { registerModels } from "./models/register";
import { Jobs } from "./reports/jobs";
import { ReportPanel } from "./reports/panel";
import { Server } from "./server";

let running: Server | undefined;

function onActiveGraph(action: (uri: vscode.Uri) => Thenable<unknown>): () => Thenable<unknown> {
  return () => {
    const document = vscode.window.activeTextEditor?.document;
    return document && isGraph(document) ? action(document.uri) : showError("Open an ONNX or RLX file first.");
  };
}

export function activate(context: vscode.ExtensionContext): void {
  const output = vscode.window.createOutputChannel("nanlint", { log: true });
  const panel = new ReportPanel();
  const server = (running = new Server(output, (job, uri, options) => jobs.run(job, uri, options)));
  const jobs: Jobs = new Jobs(server, panel);
  const models = registerModels(context);

  const startIfNeeded = () => {
    if (vscode.workspace.isTrusted && vscode.workspace.textDocuments.some(isGraph)) {
      void server.start();
    }
  };
  const findProgramAgain = () => Promise.all([models.refresh(), server.stop().then(startIfNeeded)]);
  // The client library registers the server's own commands, so these have other names.
  const commands = {
    runParity: onActiveGraph((uri) => jobs.run("parity", uri)),
    runParityAgainst: onActiveGraph((uri) => jobs.parityAgainst(uri)),
    runProbe: onActiveGraph((uri) => jobs.run("probe", uri)),
    runHalve: onActiveGraph((uri) => jobs.halve(uri)),
    planHalve: onActiveGraph((uri) => jobs.run("halve", uri, { output: "" })),
    showPicture: onActiveGraph((uri) => jobs.run("picture", uri)),
    fixAll: onActiveGraph((uri) => server.execute("nanlint.applyFixes", [uri.toString()]).catch(showError)),
    convert: convertToText,
    convertToBinary,
    restart: () => Promise.all([models.refresh(), server.restart()]),
  };

  context.subscriptions.push(
    output,
    panel,
    ...Object.entries(commands).map(([name, run]) => vscode.commands.registerCommand(`nanlint.${name}`, run)),
    vscode.workspace.onDidOpenTextDocument(startIfNeeded),
    vscode.workspace.onDidGrantWorkspaceTrust(findProgramAgain),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("nanlint.path")) {
        void findProgramAgain();
      } else if (change.affectsConfiguration("nanlint")) {
        void server.sendSettings();
      }
    }),
  );
  startIfNeeded();
}

export function deactivate(): Promise<void> | undefined {
  return running?.stop();
}
