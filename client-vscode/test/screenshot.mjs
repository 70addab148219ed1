// Takes the manual's screenshot: node test/screenshot.mjs MINILM.onnx OUT.png [THEME]
// It plants a mask of -Inf in a copy of the model. NANLINT_PROGRAM and NANLINT_VSIX name the server and the extension.

import { readFileSync } from "node:fs";
import { Workbench } from "./workbench.mjs";

const [model, out, theme = "Default Dark Modern"] = process.argv.slice(2);
const code = new Workbench();
code.write("minilm.onnx", readFileSync(model));
try {
  const settings = {
    "nanlint.path": process.env.NANLINT_PROGRAM,
    "workbench.colorTheme": theme,
    "editor.minimap.enabled": false,
    "breadcrumbs.filePath": "last",
  };
  await code.start("minilm.onnx", settings, { viewport: { width: 1400, height: 900 }, deviceScaleFactor: 1.5 });
  await code.trust();
  await code.showing("minilm.onnx");
  await code.shows(".codelens-decoration a");
  await code.command("View: Toggle Primary Side Bar Visibility");
  await code.replace("-3.4028235e+38", "-inf");
  await code.shows(".squiggly-error");
  await code.command("nanlint: Show Picture");
  const picture = await code.report(/always-non-finite/);
  // The temporary folder means nothing to a reader.
  await picture.evaluate((folder) => {
    for (const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT); texts.nextNode(); ) {
      texts.currentNode.data = texts.currentNode.data.replace(`${folder}/`, "");
    }
  }, code.folder);
  await code.command("Problems: Focus on Problems View");
  await code.shows(".markers-panel .monaco-list-row", "always-non-finite");
  await code.page.mouse.move(200, 10);
  await code.page.waitForTimeout(3000); // for the progress and the fonts to settle
  await code.page.screenshot({ path: out });
} finally {
  await code.stop();
}
