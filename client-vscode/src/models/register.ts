import * as vscode from "vscode";
import { allTabs, MODEL_SCHEME } from "../documents";
import { showError } from "../messages";
import { ModelFiles } from "./files";
import { ModelOpener, VIEW_TYPE } from "./opening";
import { Origins } from "./origins";
import { SavedTexts } from "./save-as";

/** Makes a `.onnx` open and save as text. */
export function registerModels(context: vscode.ExtensionContext): ModelFiles {
  const origins = new Origins(context.workspaceState);
  const files = new ModelFiles(origins);
  const savedTexts = new SavedTexts(files, origins);
  const opener = new ModelOpener(files, savedTexts);
  const { window, workspace } = vscode;
  context.subscriptions.push(
    workspace.registerFileSystemProvider(MODEL_SCHEME, files, { isCaseSensitive: process.platform === "linux" }),
    window.registerCustomEditorProvider(VIEW_TYPE, opener, { supportsMultipleEditorsPerDocument: true }),
    workspace.onDidChangeTextDocument((change) => origins.notice(change)),
    workspace.onDidSaveTextDocument((saved) =>
      saved.uri.scheme === MODEL_SCHEME ? files.refresh() : savedTexts.notice(saved),
    ),
    workspace.onDidCloseTextDocument(({ uri }) => uri.scheme === MODEL_SCHEME && files.forget(uri)),
    workspace.onDidRenameFiles(async ({ files: moved }) => {
      for (const { oldUri, newUri } of moved) {
        await opener.renamed(oldUri, newUri).catch(showError);
      }
    }),
    window.tabGroups.onDidChangeTabs(({ opened, changed }) =>
      [...opened, ...changed].forEach((tab) => opener.redirect(tab)),
    ),
  );
  allTabs().forEach((tab) => opener.redirect(tab));
  return files;
}
