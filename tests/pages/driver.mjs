// Drives one Chromium for the tests: a request in JSON on each line of stdin, and its answer on stdout.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(new URL("../../client-vscode/", import.meta.url))("playwright-core");
const args = ["--host-resolver-rules=MAP * ~NOTFOUND"];
const browser = await chromium.launch({ executablePath: process.argv[2], args });
let page, trouble;

const commands = {
  async open({ url, width, scheme, inEditor, scripts }) {
    await page?.context().close();
    const options = { viewport: { width, height: 900 }, colorScheme: scheme, javaScriptEnabled: scripts };
    page = await (await browser.newContext({ ...options, offline: true })).newPage();
    page.setDefaultTimeout(60_000);
    trouble = [];
    page.on("request", (request) => request.url() === url || trouble.push(`request for ${request.url()}`));
    page.on("console", (message) => trouble.push(`console: ${message.text()}`));
    page.on("pageerror", (error) => trouble.push(`error: ${error}`));
    page.on("dialog", (dialog) => (trouble.push("a dialog"), dialog.dismiss()));
    if (inEditor) {
      await page.addInitScript(() => {
        window.posted = [];
        window.acquireVsCodeApi = () => ({ postMessage: (message) => window.posted.push(message) });
      });
    }
    await page.goto(url);
  },
  evaluate: ({ source }) => page.evaluate(source),
  texts: ({ selector }) => page.locator(selector).evaluateAll((all) => all.map((e) => e.innerText ?? e.textContent)),
  // With the real pointer, at the element's middle, whatever lies there.
  async click({ selector }) {
    const element = page.locator(selector).first();
    await element.evaluate((each) => {
      if (!each.checkVisibility()) throw new Error(`not in view: ${each.outerHTML}`);
      each.scrollIntoView({ block: "center" });
    });
    const { x, y, width, height } = await element.boundingBox();
    await page.mouse.click(x + width / 2, y + height / 2);
  },
  press: ({ selector, key }) => page.locator(selector).first().press(key),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...given } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ result: await commands[command](given), trouble }));
  } catch (error) {
    console.log(JSON.stringify({ trouble: [String(error)] }));
  }
}
await browser.close();
