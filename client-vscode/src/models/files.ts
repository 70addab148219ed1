// The disk as the scheme `nanlint-onnx` shows it: a `.onnx` reads and writes as text.
// Other files and folders are passed through, since Save As browses and writes under the scheme of its source.

import { createHash } from "node:crypto";
import { unwatchFile, watchFile } from "node:fs";
import { lstat, stat } from "node:fs/promises";
import * as vscode from "vscode";
import { documentAt, fileOf, isBinary, isOnnxText, nameOf, tabsOf } from "../documents";
import { messageOf, showWarnings, asNotice } from "../messages";
import { type Opened, openCopy, openModel, saveModel } from "./buffer";
import type { Origins } from "./origins";

const WATCH_MILLISECONDS = 500;
const disk = vscode.workspace.fs;

interface Revision {
  id: string;
  time: number;
}
const NOT_ON_DISK: Revision = { id: "", time: 0 };

interface Shown extends Opened {
  /** The same file will later read differently: this tells of a failure, or was copied from another file. */
  provisional?: boolean;
}

async function revisionOf(uri: vscode.Uri): Promise<Revision | undefined> {
  try {
    const [file, link] = await Promise.all([stat(uri.fsPath), lstat(uri.fsPath)]);
    // An older file that is moved into place has an older mtime, which VS Code takes for no change.
    const time = Math.ceil(Math.max(file.ctimeMs, link.ctimeMs, process.platform === "win32" ? file.mtimeMs : 0));
    return file.isFile() ? { id: `${file.ino} ${file.size} ${file.mtimeMs}`, time } : undefined;
  } catch {
    return undefined;
  }
}

/**
 * VS Code sees a conflict only if the size has changed too, and a new export often has the old size.
 * So this stands in for the size. It is small, or VS Code would refuse the file as too large.
 */
function sizeFor(revision: Revision, shown?: Shown): number {
  const digest = createHash("sha256").update(`${revision.id} ${shown?.provisional ? shown.text : ""}`).digest();
  return 1 + (digest.readUInt32BE() >>> 12);
}

function failure(uri: vscode.Uri, error: unknown): Shown {
  const lines = `${nameOf(uri)} cannot be shown as text.\n${messageOf(error)}`.split(/\r\n?|\n|(?<=\.) (?=[A-Z])/);
  return { text: lines.map((line) => `# ${line}\n`).join(""), writable: false, provisional: true };
}

export class ModelFiles implements vscode.FileSystemProvider {
  private readonly changes = new vscode.EventEmitter<vscode.FileChangeEvent[]>();
  readonly onDidChangeFile = this.changes.event;
  private readonly texts = new Map<string, { id: string; shown: Promise<Shown> }>();
  private readonly saves = new Map<string, Promise<unknown>>();
  /** Files that were created empty. No empty model is valid, so they reach the disk with their first text. */
  private readonly drafts = new Set<string>();

  constructor(private readonly origins: Origins) {}

  async stat(uri: vscode.Uri): Promise<vscode.FileStat> {
    const revision = await this.revision(uri);
    if (!revision) {
      return disk.stat(fileOf(uri));
    }
    // Whether it is read-only is known only once it is read. A dialog's look at a name must not cost that.
    const wanted = this.texts.has(uri.toString()) || tabsOf(uri).length > 0;
    const shown = wanted ? await this.shown(uri, revision) : undefined;
    return {
      type: vscode.FileType.File,
      ctime: 0,
      mtime: revision.time,
      size: sizeFor(revision, shown),
      permissions: uri.query || shown?.writable === false ? vscode.FilePermission.Readonly : undefined,
    };
  }

  async readFile(uri: vscode.Uri): Promise<Uint8Array> {
    const revision = await this.revision(uri);
    return revision ? Buffer.from((await this.shown(uri, revision)).text) : disk.readFile(fileOf(uri));
  }

  async writeFile(uri: vscode.Uri, content: Uint8Array): Promise<void> {
    const revision = await this.revision(uri);
    if (!isBinary(uri)) {
      return this.writeText(uri, content);
    }
    if (!revision && !content.length) {
      return this.draft(uri);
    }
    const saving = this.writeBinary(uri, content, revision);
    this.saves.set(uri.toString(), saving.catch(() => {}));
    await saving.catch((error) => {
      throw new Error(asNotice(messageOf(error)));
    });
  }

  watch(uri: vscode.Uri): vscode.Disposable {
    // Polling follows links, files that are replaced by a rename, and network drives.
    const tell = (now: { nlink: number }) => {
      const gone = !now.nlink && !this.drafts.has(uri.toString());
      this.changes.fire([{ type: gone ? vscode.FileChangeType.Deleted : vscode.FileChangeType.Changed, uri }]);
    };
    watchFile(uri.fsPath, { interval: WATCH_MILLISECONDS, persistent: false }, tell);
    return new vscode.Disposable(() => unwatchFile(uri.fsPath, tell));
  }

  readDirectory(uri: vscode.Uri): Thenable<[string, vscode.FileType][]> {
    return disk.readDirectory(fileOf(uri));
  }

  createDirectory(uri: vscode.Uri): Thenable<void> {
    return disk.createDirectory(fileOf(uri));
  }

  delete(uri: vscode.Uri): never {
    throw vscode.FileSystemError.NoPermissions(`Delete ${asNotice(nameOf(uri))} in the explorer.`);
  }

  rename(uri: vscode.Uri): never {
    throw vscode.FileSystemError.NoPermissions(`Rename ${asNotice(nameOf(uri))} in the explorer.`);
  }

  /** Reads a model ahead of its editor. One that does not exist starts empty. */
  async prepare(uri: vscode.Uri): Promise<void> {
    const revision = await this.revision(uri);
    await (revision ? this.shown(uri, revision) : this.draft(uri));
  }

  /** Reads the open models again whose text was not the file's own: the cause may be gone, or the save over. */
  async refresh(): Promise<void> {
    for (const [key, entry] of this.texts) {
      if ((await entry.shown).provisional && this.texts.get(key) === entry) {
        this.texts.delete(key);
        this.changes.fire([{ type: vscode.FileChangeType.Changed, uri: vscode.Uri.parse(key) }]);
      }
    }
  }

  forget(uri: vscode.Uri): void {
    // A change of language closes a document and opens it again.
    if (!documentAt(uri) && !tabsOf(uri).length) {
      for (const each of [this.texts, this.drafts, this.saves]) {
        each.delete(uri.toString());
      }
      this.origins.forget(uri);
    }
  }

  private draft(uri: vscode.Uri): void {
    this.drafts.add(uri.toString());
  }

  /** Nothing for what is not a model. */
  private async revision(uri: vscode.Uri): Promise<Revision | undefined> {
    if (!isBinary(uri) || uri.query) {
      return uri.query ? NOT_ON_DISK : undefined;
    }
    // Our own write must not be taken for somebody else's.
    await this.saves.get(uri.toString());
    return (await revisionOf(uri)) ?? (this.drafts.has(uri.toString()) ? NOT_ON_DISK : undefined);
  }

  private shown(uri: vscode.Uri, revision: Revision): Promise<Shown> {
    let entry = this.texts.get(uri.toString());
    if (entry?.id !== revision.id) {
      entry = { id: revision.id, shown: this.read(uri, revision).catch((error) => failure(uri, error)) };
      this.texts.set(uri.toString(), entry);
    }
    return entry.shown;
  }

  private async read(uri: vscode.Uri, revision: Revision): Promise<Shown> {
    if (uri.query) {
      return openCopy(vscode.Uri.parse(uri.query));
    }
    return revision === NOT_ON_DISK ? { text: "", writable: true } : openModel(uri);
  }

  /** VS Code has compared `stat` by now, and asked the user. The stamp guards the time that the program takes. */
  private async writeBinary(uri: vscode.Uri, content: Uint8Array, revision?: Revision): Promise<void> {
    const entry = this.texts.get(uri.toString());
    const before = entry?.id === revision?.id ? await entry?.shown : undefined;
    if (uri.query) {
      throw new Error("a past revision cannot be changed");
    }
    const origin = this.origins.of(uri);
    const stamp = await saveModel(uri, content, { origin, stamp: before?.stamp });
    this.origins.forget(uri);
    this.drafts.delete(uri.toString());
    const text = Buffer.from(content).toString();
    const shown: Shown = { text, stamp, writable: true, provisional: Boolean(origin) };
    this.texts.set(uri.toString(), { id: (await revisionOf(uri))?.id ?? "", shown: Promise.resolve(shown) });
  }

  /** The way to keep a text that cannot be a model, so it is written even if the program fails. */
  private async writeText(uri: vscode.Uri, content: Uint8Array): Promise<void> {
    const origin = this.origins.of(uri);
    this.origins.forget(uri);
    if (origin && isOnnxText(uri)) {
      try {
        await saveModel(uri, content, { origin });
        return;
      } catch (error) {
        showWarnings([`${nameOf(uri)} holds the text as it is, with no copy of the weights: ${messageOf(error)}`]);
      }
    }
    await disk.writeFile(fileOf(uri), content);
  }
}
