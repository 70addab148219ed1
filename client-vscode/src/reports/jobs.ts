// The server's commands, as the user starts them.

import * as path from "node:path";
import * as vscode from "vscode";
import { LSPErrorCodes, type ResponseError } from "vscode-languageclient/node";
import { beside, fileOf, showReplaced } from "../documents";
import { messageOf, showError } from "../messages";
import type { Server } from "../server";
import type { ReportPanel, Run } from "./panel";

export type Options = Record<string, unknown>;

const settings = () => vscode.workspace.getConfiguration("nanlint");

/** As the server reads it: a URI, or a path that counts from the graph's folder. */
function fileIn(option: unknown, graph: vscode.Uri): vscode.Uri | undefined {
  if (typeof option !== "string" || !option) {
    return undefined;
  }
  return option.startsWith("file:") ? vscode.Uri.parse(option) : vscode.Uri.file(path.resolve(graph.fsPath, "..", option));
}

export class Jobs {
  constructor(
    private readonly server: Server,
    private readonly panel: ReportPanel,
  ) {}

  async run(job: string, graph: vscode.Uri, options: Options = {}): Promise<unknown> {
    const given = { ...settings().get<Options>(`${job}Options`), ...options };
    const [other, output] = [fileIn(given.other, graph), fileIn(given.output, graph)];
    const run: Run = { job, files: other ? [graph, other] : [graph] };
    this.panel.begin(run);
    try {
      const result = await this.server.execute(`nanlint.${job}`, [graph.toString(), { ...options, page: true }]);
      this.panel.show(run, result.page);
      if (output && result.output) {
        await showReplaced(output);
      }
      return result;
    } catch (error) {
      if (error instanceof vscode.CancellationError || (error as ResponseError).code === LSPErrorCodes.RequestCancelled) {
        this.panel.end(run, "was cancelled");
      } else if (!this.panel.end(run, "could not be done", messageOf(error))) {
        void showError(error);
      }
      return undefined;
    }
  }

  async parityAgainst(graph: vscode.Uri): Promise<unknown> {
    const chosen = await vscode.window.showOpenDialog({
      title: "Compare with",
      openLabel: "Compare",
      defaultUri: graph.scheme === "untitled" ? undefined : vscode.Uri.joinPath(fileOf(graph), ".."),
      filters: { Graphs: ["onnx", "onnxtxt", "onnxtext", "rlx", "rlxmodel"], Tensors: ["npz"] },
    });
    return chosen && this.run("parity", graph, { other: chosen[0].toString() });
  }

  async halve(graph: vscode.Uri): Promise<unknown> {
    const precision = settings().get<Options>("halveOptions")?.precision || settings().get("precision") || "f16";
    const target = await vscode.window.showSaveDialog({
      title: "Save the half-precision model as",
      // As `nanlint check` names it.
      defaultUri: beside(graph, `.${precision}.onnx`),
      filters: { ONNX: ["onnx", "onnxtxt", "onnxtext"] },
    });
    return target && this.run("halve", graph, { output: target.toString() });
  }
}
