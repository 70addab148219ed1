// Takes the manual's screenshot: node test/screenshot.mjs GRAPH OUT.png [LINE]

import { readFileSync } from "node:fs";
import path from "node:path";
import { Workbench } from "./workbench.mjs";

const [graph, out, line] = process.argv.slice(2);
const name = path.basename(graph);
const code = new Workbench();
code.write(name, readFileSync(graph));
try {
  const settings = {
    "nanlint.path": process.env.NANLINT_PROGRAM,
    "security.workspace.trust.enabled": false,
    "workbench.colorTheme": "Default Dark Modern",
    "editor.minimap.enabled": false,
  };
  await code.start(name, settings, { viewport: { width: 1100, height: 640 }, deviceScaleFactor: 1.5 });
  await code.command("View: Toggle Primary Side Bar Visibility");
  if (line) {
    await code.pick(`:${line}`, line);
  }
  await code.shows(".squiggly-error, .squiggly-warning");
  await code.page.waitForTimeout(3000); // hints and lenses come a moment later
  await code.hover(line ? ".squiggly-error, .squiggly-warning" : ".squiggly-error", "nanlint");
  await code.page.waitForTimeout(3000);
  await code.page.screenshot({ path: out });
} finally {
  await code.stop();
}
