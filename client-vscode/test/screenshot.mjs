// Takes the manual's screenshot: node test/screenshot.mjs GRAPH OUT.png
// NANLINT_PROGRAM and NANLINT_VSIX name the server and the extension.

import { readFileSync } from "node:fs";
import path from "node:path";
import { Workbench } from "./workbench.mjs";

const [graph, out] = process.argv.slice(2);
const name = path.basename(graph);
const code = new Workbench();
code.write(name, readFileSync(graph));
code.write(".vscode/settings.json", JSON.stringify({ "nanlint.path": process.env.NANLINT_PROGRAM }));
try {
  const settings = {
    "workbench.colorTheme": "Default Dark Modern",
    "editor.minimap.enabled": false,
  };
  await code.start(name, settings, { viewport: { width: 1300, height: 690 }, deviceScaleFactor: 1.5 });
  await code.trust();
  await code.open(name);
  await code.command("View: Toggle Primary Side Bar Visibility");
  await code.shows(".codelens-decoration a");
  await code.command("Go to Next Problem (Error, Warning, Info)");
  await code.shows(".marker-widget");
  await code.page.mouse.move(900, 160);
  for (let turn = 0; turn < 8; turn++) {
    await code.page.mouse.wheel(0, -500);
  }
  await code.page.mouse.move(200, 10);
  await code.page.waitForTimeout(4000); // inlay hints come a moment later
  await code.page.screenshot({ path: out });
} finally {
  await code.stop();
}
