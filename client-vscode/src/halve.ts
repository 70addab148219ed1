// Asks where the half-precision model should go, and has the server write it.

import * as vscode from "vscode";
import type { Server } from "./server";

const EXTENSION = /\.(onnxte?xt|rlx)$/i;

/** Beside the graph, and named for the type, as `nanlint check` names it. */
function suggestion(graph: vscode.Uri): vscode.Uri | undefined {
  const settings = vscode.workspace.getConfiguration("nanlint");
  const precision = settings.get<{ precision?: string }>("halveOptions")?.precision || settings.get("precision") || "f16";
  const path = `${graph.path.replace(EXTENSION, "")}.${precision}.onnx`;
  return graph.scheme === "file" ? graph.with({ path }) : undefined;
}

export async function halve(server: Server, graph: vscode.Uri): Promise<unknown> {
  const target = await vscode.window.showSaveDialog({
    title: "Save the half-precision model as",
    defaultUri: suggestion(graph),
    filters: { ONNX: ["onnx", "onnxtxt", "onnxtext"] },
  });
  return target && server.run("nanlint.halve", graph.toString(), { output: target.toString() });
}
