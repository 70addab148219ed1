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
  "telemetry.telemetryLevel": "off",
  "workbench.enableExperiments": false,
  "security.workspace.trust.startupPrompt": "never",
};
const PATIENCE = Number(process.env.NANLINT_PATIENCE ?? 150_000);
const BRIEFLY = { timeout: 5000 };
const OFFLINE = ["--disable-telemetry", "--disable-update-check", "--disable-proxy"];

const ACTIVE = ".editor-group-container.active";
const QUICK_INPUT = ".quick-input-box input";

const exactly = (text) => new RegExp(`^${text.replace(/\W/g, "\\$&")}$`);

export class Workbench {
  home = mkdtempSync(path.join(tmpdir(), "nanlint-"));

  constructor(folder = path.join(this.home, "graphs")) {
    this.folder = folder;
  }

  write(name, content, options) {
    const file = path.resolve(this.folder, name);
    mkdirSync(path.dirname(file), { recursive: true });
    writeFileSync(file, content, options);
    return file;
  }

  /** Starts with `first` open, in a workspace that is not trusted yet. */
  async start(first, settings = {}, display = {}) {
    const { home } = this;
    // A remote window takes a setting such as nanlint.path only from the machine's file.
    for (const owner of ["User", "Machine"]) {
      this.write(`${home}/user/${owner}/settings.json`, JSON.stringify({ ...QUIET, ...settings }));
    }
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
    this.page.setDefaultTimeout(PATIENCE);
    url.searchParams.set("folder", this.folder);
    url.searchParams.set("payload", JSON.stringify([["openFile", `vscode-remote://${url.host}${this.folder}/${first}`]]));
    await this.page.goto(url.href);
    await this.shows(".view-line");
  }

  async stop() {
    await this.browser?.close();
    if (this.server?.exitCode === null) {
      process.kill(-this.server.pid, "SIGKILL");
      await once(this.server, "exit");
    }
    rmSync(this.home, { recursive: true, force: true, maxRetries: 5 });
  }

  /** VS Code objects until it has backed up the unsaved texts. */
  async reload() {
    this.page.on("dialog", (dialog) => dialog.dismiss());
    await this.page.evaluate(() => {
      window.isOld = true;
      history.replaceState(null, "", location.href.replace(/&payload=.*/, ""));
    });
    await this.until("the reload", async () => {
      await this.page.waitForTimeout(1000);
      return this.page.evaluate(() => !window.isOld || location.reload());
    });
  }

  /** Waits for an element, and gives it. */
  async shows(selector, hasText) {
    const found = this.page.locator(selector, { hasText }).filter({ visible: true }).first();
    await found.waitFor();
    return found;
  }

  async lacks(selector, hasText) {
    await this.page.locator(selector, { hasText }).first().waitFor({ state: "detached" });
  }

  /** Tries until `attempt` gives something and does not throw. */
  async until(what, attempt) {
    let failure;
    for (const end = Date.now() + PATIENCE; Date.now() < end; await this.page.waitForTimeout(100)) {
      try {
        const found = await attempt();
        if (found) return found;
      } catch (error) {
        failure = error;
      }
    }
    throw new Error(`timed out: ${what}`, { cause: failure });
  }

  /**
   * Sets a field's text in one step. Playwright's `fill` focuses and then types, so an editor that takes the
   * focus in between gets the text.
   */
  fill(selector, text, options) {
    const set = (field, value) => {
      field.value = value;
      field.dispatchEvent(new Event("input", { bubbles: true }));
    };
    return this.page.locator(selector).filter({ visible: true }).first().evaluate(set, text, options);
  }

  /** Whatever takes the focus closes the list, and a list of files is not searched again, so it tries anew. */
  pick(typed, label) {
    return this.until(label, async () => {
      await this.page.keyboard.press("F1");
      await this.fill(QUICK_INPUT, typed, BRIEFLY);
      await this.page.locator(".quick-input-list .monaco-list-row .label-name", { hasText: label }).first().click(BRIEFLY);
      return true;
    });
  }

  command(title) {
    return this.pick(`>${title}`, exactly(title));
  }

  async open(name) {
    await this.pick(name, exactly(path.basename(name)));
    await this.showing(path.basename(name));
  }

  /** Waits until a file's text is the active editor, and no other tab stands for it. */
  async showing(name) {
    await this.shows(`${ACTIVE} .monaco-editor[data-uri$="/${encodeURIComponent(name)}"] .view-line`);
    await this.until(`one tab of ${name}`, async () => (await this.tab(name).count()) === 1);
  }

  tab(name) {
    return this.page.locator(".tab").filter({ has: this.page.locator(".label-name", { hasText: exactly(name) }) });
  }

  edited(name, wanted = true) {
    const isDirty = () => this.tab(name).evaluate((tab) => tab.classList.contains("dirty"), null, BRIEFLY);
    return this.until(`${name} to be ${wanted ? "edited" : "saved"}`, async () => (await isDirty()) === wanted);
  }

  /** Replaces the first match in the active editor. */
  async replace(old, text) {
    await this.page.keyboard.press("Control+f");
    await this.fill(`${ACTIVE} .find-widget.visible .find-part textarea`, old);
    await this.shows(`${ACTIVE} .currentFindMatch`);
    await (await this.shows(`${ACTIVE} .find-widget .codicon-widget-close`)).click();
    await this.lacks(`${ACTIVE} .find-widget.visible`);
    await this.page.keyboard.insertText(text);
  }

  /** Answers the dialog that asks for a file, and agrees to replace it. The dialog rewrites its field as it reads folders. */
  async chooseFile(name) {
    const input = await this.shows(QUICK_INPUT);
    const wanted = path.join(this.folder, name);
    await this.until("the dialog", async () => (await input.inputValue()).startsWith(this.folder));
    await this.until(`the dialog to take ${name}`, async () => {
      await this.page.waitForTimeout(500);
      if (!(await input.isVisible())) {
        return true;
      }
      if ((await input.inputValue()) !== wanted) {
        await this.fill(QUICK_INPUT, wanted, BRIEFLY);
      } else if (!(await this.page.locator(".quick-input-progress.active").count())) {
        await this.page.locator(".quick-input-action .monaco-button", { hasText: /OK|Compare/ }).first().click(BRIEFLY);
      }
      return false;
    });
  }

  /** Waits for a notification, and clears them all. */
  async says(text) {
    await this.shows(".notification-toast", text);
    await this.command("Notifications: Clear All Notifications");
  }

  /** Waits until the report panel holds `text`, and gives its frame. */
  report(text) {
    return this.until(`${text} in the report`, async () => {
      for (const frame of this.page.frames().filter((each) => each.parentFrame()?.parentFrame())) {
        if (text.test(await frame.locator("body").innerText(BRIEFLY))) return frame;
      }
    });
  }

  async trust() {
    await (await this.shows(".statusbar-item", "Restricted Mode")).click();
    await (await this.shows(".workspace-trust-editor .monaco-button", /^Trust/)).click();
    await this.shows(".workspace-trust-header", "You trust this folder");
    await (await this.shows(".modal-editor-part .codicon-close")).click();
    await this.lacks(".workspace-trust-editor");
  }

  /** Rests the mouse on an element until a hover holds `text`. */
  hover(selector, text) {
    return this.until(`a hover with ${text}`, async () => {
      const { x, y, width, height } = await (await this.shows(selector)).boundingBox();
      const point = [x + Math.min(width / 2, 12), y + height / 2];
      await this.page.mouse.move(0, 0);
      await this.page.mouse.move(...point, { steps: 3 });
      await this.page.locator(".monaco-hover", { hasText: text }).filter({ visible: true }).first().waitFor(BRIEFLY);
      return point;
    });
  }
}
