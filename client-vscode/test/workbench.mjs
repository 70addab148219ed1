// Opens the packaged extension in a real VS Code (code-server) in Chromium, both private to one run.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { chromium } from "playwright-core";

const QUIET = {
  "workbench.startupEditor": "none",
  "workbench.tips.enabled": false,
  "workbench.secondarySideBar.defaultVisibility": "hidden",
  "chat.disableAIFeatures": true,
  "files.autoSave": "off",
  "git.enabled": false,
  "security.workspace.trust.startupPrompt": "never",
};
const OFFLINE = ["--disable-telemetry", "--disable-update-check", "--disable-proxy"];

export class Workbench {
  home = mkdtempSync(path.join(tmpdir(), "nanlint-"));
  folder = path.join(this.home, "graphs");

  write(name, content, options) {
    const file = path.resolve(this.folder, name);
    mkdirSync(path.dirname(file), { recursive: true });
    writeFileSync(file, content, options);
    return file;
  }

  /** Starts with `first` open, in a workspace that is not trusted yet. */
  async start(first, settings = {}, display = {}) {
    const { home } = this;
    this.write(`${home}/user/User/settings.json`, JSON.stringify({ ...QUIET, ...settings }));
    const env = { PATH: process.env.PATH, HOME: home, EXTENSIONS_GALLERY: "{}" };
    const folders = ["--user-data-dir", `${home}/user`, "--extensions-dir", `${home}/extensions`];
    execFileSync("code-server", [...folders, "--install-extension", process.env.NANLINT_VSIX], { env });
    const flags = [...folders, "--bind-addr", "127.0.0.1:0", "--auth", "none", ...OFFLINE];
    this.server = spawn("code-server", flags, { env, detached: true, stdio: ["ignore", "pipe", "ignore"] });
    const url = await new Promise((resolve, reject) => {
      let log = "";
      this.server.on("exit", () => reject(new Error(`code-server ended:\n${log}`)));
      this.server.stdout.on("data", (data) => {
        const found = /listening on (http:\S+)\s/.exec((log += data));
        if (found) resolve(new URL(found[1]));
      });
    });
    const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
    // The page may reach nothing but that server.
    const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
    this.browser = await chromium.launch({ executablePath, args });
    this.page = await this.browser.newPage({ viewport: { width: 1280, height: 720 }, ...display });
    this.page.setDefaultTimeout(90_000);
    url.searchParams.set("folder", this.folder);
    url.searchParams.set("payload", JSON.stringify([["openFile", `vscode-remote://${url.host}${this.folder}/${first}`]]));
    await this.page.goto(url.href);
    await this.shows(".view-line");
    this.page.setDefaultTimeout(45_000);
  }

  async stop() {
    await this.browser?.close();
    if (this.server?.exitCode === null) {
      process.kill(-this.server.pid, "SIGKILL");
      await once(this.server, "exit");
    }
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  /** Waits for an element, and gives it. */
  async shows(selector, hasText) {
    const found = this.page.locator(selector, { hasText }).filter({ visible: true }).first();
    await found.waitFor();
    return found;
  }

  async lacks(selector) {
    await this.page.locator(selector).first().waitFor({ state: "detached" });
  }

  async pick(typed, label) {
    await this.page.keyboard.press("F1");
    await (await this.shows(".quick-input-box input")).fill(typed);
    await (await this.shows(".quick-input-list .monaco-list-row", label)).click();
  }

  command(title) {
    return this.pick(`>${title}`, title);
  }

  async open(name) {
    await this.pick(name, name);
    await this.shows(".tab.active", name);
  }

  async trust() {
    await (await this.shows(".statusbar-item", "Restricted Mode")).click();
    await (await this.shows(".workspace-trust-editor .monaco-button", /^Trust/)).click();
    await this.shows(".workspace-trust-header", "You trust this folder");
    await this.page.keyboard.press("Escape");
  }

  /** Rests the mouse on an element until a hover holds `text`. */
  async hover(selector, text) {
    const { x, y, width, height } = await (await this.shows(selector)).boundingBox();
    const point = [x + Math.min(width / 2, 12), y + height / 2];
    await this.page.mouse.move(...point, { steps: 3 });
    await this.shows(".monaco-hover", text);
    return point;
  }
}
