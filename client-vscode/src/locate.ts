// Finds the nanlint program. Imports nothing from VS Code, so that it can be tested alone.

import { accessSync, constants, statSync } from "node:fs";
import { homedir } from "node:os";
import * as path from "node:path";

const WINDOWS = process.platform === "win32";
const SCRIPTS = WINDOWS ? "Scripts" : "bin";

function isProgram(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return statSync(file).isFile();
  } catch {
    return false;
  }
}

function firstIn(folders: string[], name: string): string | undefined {
  const file = WINDOWS && !path.extname(name) ? `${name}.exe` : name;
  return folders.map((folder) => path.resolve(folder, file)).find(isProgram);
}

/**
 * By the setting, then in a workspace's virtual environment, then on PATH, then where uv and pipx install.
 * Throws what to tell the user.
 */
export function locate(setting: string, workspaces: string[], searchPath: string): string {
  const onPath = searchPath.split(path.delimiter).filter((folder) => path.isAbsolute(folder));
  if (setting) {
    const home = workspaces[0] ?? homedir();
    const name = setting.replace(/^~(?=[\\/])/, homedir).replace("${workspaceFolder}", () => home);
    const found = firstIn(name === path.basename(name) ? onPath : [home], name);
    if (!found) {
      throw new Error(`The setting nanlint.path is "${setting}", which is not a program.`);
    }
    return found;
  }
  const environments = workspaces.flatMap((folder) =>
    [".venv", "venv", "env"].map((name) => path.join(folder, name, SCRIPTS)),
  );
  // An editor that was not started from a shell often lacks this on its PATH.
  const tools = path.join(homedir(), ".local", "bin");
  const found = firstIn([...environments, ...onPath, tools], "nanlint");
  if (!found) {
    throw new Error(
      'The nanlint program was not found. Run "uv tool install ." or "pipx install ." in a clone of its ' +
        "repository, or set nanlint.path.",
    );
  }
  return found;
}
